"""Process-wide state, changed for a while and then put back."""

import contextlib
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from tuner.errors import Interrupted

_ROOT_BYTES = 20  # a Unix socket's whole path has 103, and our folder and Ray's take the rest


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


def _interrupt(number: int) -> None:
    raise Interrupted(number)


@contextlib.contextmanager
def on_signals(handle: Callable[[int], None] = _interrupt) -> Iterator[None]:
    """Call `handle` on SIGINT and SIGTERM. Python allows that in the main thread only."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda received, _: handle(received)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def short_temp_root() -> str:
    """A temp folder whose path leaves room for sockets."""
    root = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    return root if len(os.fsencode(root)) <= _ROOT_BYTES and Path(root).is_dir() else "/tmp"
