"""Process-wide state, changed for a while and then put back."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping

from tuner.errors import Interrupted


@contextlib.contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _interrupt(number: int) -> None:
    raise Interrupted(number)


@contextlib.contextmanager
def on_signals(handle: Callable[[int], None] = _interrupt) -> Iterator[None]:
    """Call `handle` on SIGINT and SIGTERM. Python allows that in the main thread only."""
    received: list[int] = []

    def on_signal(number: int, frame: object) -> None:
        received.append(number)
        handle(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if _is_main_thread() else ()
    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield
    except KeyboardInterrupt as error:
        if received and not isinstance(error, Interrupted):  # Ray's waits raise a plain one in its place
            raise Interrupted(received[0]) from None
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def outliving_the_terminal() -> Iterator[None]:
    """Ignore the SIGHUP of a terminal that drops, as `nohup` would. Processes that start meanwhile inherit that."""
    if not _is_main_thread() or signal.getsignal(signal.SIGHUP) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
