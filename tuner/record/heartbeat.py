"""The heartbeat is a file that says what the driver is doing. Its age shows a driver that holds the lock but hangs."""

import contextlib
import math
import os
import time
from pathlib import Path
from typing import Literal, NamedTuple, Self

from tuner.files import write_atomic
from tuner.lock import is_locked

Activity = Literal["starting", "searching", "copying", "scoring", "saving"]

_FILE = ".heartbeat"
_PERIOD_SECONDS = 2


class Heartbeat:
    def __init__(self, run_path: Path) -> None:
        self._file = run_path.absolute() / _FILE
        self._activity: Activity | None = None
        self._touched_at = -math.inf

    def __enter__(self) -> Self:
        self.beat("starting")
        return self

    def __exit__(self, *error: object) -> None:
        with contextlib.suppress(OSError):
            self._file.unlink()

    def beat(self, activity: Activity) -> None:
        with contextlib.suppress(OSError):  # a full disk is reported where something could be lost
            if activity != self._activity:
                self._activity = activity
                write_atomic(self._file, activity)
            elif time.monotonic() - self._touched_at > _PERIOD_SECONDS:
                self._touched_at = time.monotonic()
                os.utime(self._file)


class Beat(NamedTuple):
    activity: str
    seconds_ago: float


def last_beat(run_path: Path) -> Beat:
    """Return the latest beat. A driver that has left none is taken to be searching."""
    try:
        return Beat((run_path / _FILE).read_text(), time.time() - (run_path / _FILE).stat().st_mtime)
    except OSError:
        return Beat("searching", 0)


def takes_requests(run_path: Path) -> bool:
    """Whether a driver is there, and still has its trials ahead of it or under way."""
    return is_locked(run_path) and last_beat(run_path).activity not in ("scoring", "saving")
