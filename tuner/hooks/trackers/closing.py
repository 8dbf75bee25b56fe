"""Close a process's runs when its trial is stopped. SIGTERM would end it without the trackers' exit handlers."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import select
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from ... import session

_HOLD_LOCKS = ("wandb.sdk.", "mlflow.tracking.", "mlflow.store.")  # the modules that must not be entered twice
_OWN_HANDLER_SECONDS = 3  # of the five that a stopped program has


class OpenRuns:
    def __init__(self) -> None:
        self.closers: dict[str, Callable[[bool], None]] = {}
        """For each run's id, what closes it. That is told whether the training has failed."""
        self._has_had_sigterm = False
        self._pid: int | None = None

    def add(self, run_id: str, close: Callable[[bool], None]) -> None:
        if self._pid != os.getpid():  # a forked process has its parent's
            self._pid = os.getpid()
            self.closers.clear()
        self.closers[run_id] = close
        handler = signal.getsignal(signal.SIGTERM)
        is_ours = isinstance(handler, functools.partial) and handler.func == self._on_sigterm
        if threading.current_thread() is threading.main_thread() and not is_ours:
            signal.signal(signal.SIGTERM, functools.partial(self._on_sigterm, handler))

    def close(self, has_failed: bool = False) -> None:
        while self.closers and self._pid == os.getpid():
            with contextlib.suppress(Exception):
                _, close = self.closers.popitem()
                close(has_failed)

    def is_stopping(self) -> bool:
        # By name, since a program that imports tuner has a second copy of the class.
        return self._has_had_sigterm or type(sys.exc_info()[1]).__name__ == session.TrialStopped.__name__

    def _on_sigterm(self, earlier_handler: Any, number: int, frame: FrameType | None) -> None:
        is_first = not self._has_had_sigterm
        self._has_had_sigterm = True
        _discard_unread_output()
        if earlier_handler == signal.SIG_DFL:
            _outside_the_trackers(frame, self._close_and_die)
            return
        if is_first:  # the program ends in its own way, and may log until then
            atexit.register(self.close)
            timer = threading.Timer(_OWN_HANDLER_SECONDS, self.close)
            timer.daemon = True
            timer.start()
        if callable(earlier_handler):
            earlier_handler(number, frame)

    def _close_and_die(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a launcher passes it on a second time
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # torch would raise here, as its loaders' workers die
        self.close()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTERM)


def _discard_unread_output() -> None:
    """Point output at the null device if the worker that read it is gone. MLflow prints before it closes a run."""
    poller = select.poll()
    for descriptor in (1, 2):
        poller.register(descriptor, select.POLLERR)
    for descriptor, _ in poller.poll(0):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _outside_the_trackers(frame: FrameType | None, act: Callable[[], None]) -> None:
    """Act now, or as soon as the tracker's call that a signal has interrupted returns, since that may hold a lock."""
    outermost = None
    while frame:
        if frame.f_globals.get("__name__", "").startswith(_HOLD_LOCKS):
            outermost = frame
        frame = frame.f_back

    def on_event(current: FrameType, event: str, _: Any) -> None:
        if current is outermost and event == "return":
            act()

    if outermost is None:
        act()
    else:
        sys.setprofile(on_event)


open_runs = OpenRuns()
