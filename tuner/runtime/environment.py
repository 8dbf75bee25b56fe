"""Change the process's variables and signal handlers for a while, and find a temp folder for Ray."""

import contextlib
import math
import os
import re
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping

from tuner.errors import Interrupted, TunerError

_USUAL = ("/tmp", "/var/tmp", "/dev/shm")
_LEAST_FREE_BYTES = 100 * 2**20
_SAME_MOMENT_SECONDS = 0.1
# A Unix socket's whole path has 103 bytes, of which our folder and Ray's leave 20. Ray gives it to a shell unquoted.
_SHORT_AND_PLAIN = re.compile(r"[\w/.+-]{1,20}", re.ASCII)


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
    handled_at = -math.inf

    def on_signal(number: int, frame: object) -> None:
        nonlocal handled_at
        # Two signals that waited for one call into Ray are handled back to back.
        # The second would be raised at the start of the first one's clean-up, and so skip all of it.
        if time.monotonic() - handled_at > _SAME_MOMENT_SECONDS:
            handled_at = time.monotonic()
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


def is_slurm_job_without_gpus() -> bool:
    """Whether this is a job that was given no GPU. It may still see those of other jobs on its node."""
    given = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "SLURM_GPUS_ON_NODE")
    return "SLURM_JOB_ID" in os.environ and not any(name in os.environ for name in given)


def temp_root() -> str:
    return _first_with_room([os.environ.get("TMPDIR"), *_USUAL])


def short_temp_root() -> str:
    """Return a temp folder whose path is short enough to leave room for sockets."""
    wanted = [os.path.abspath(root) for name in ("RAY_TMPDIR", "TMPDIR") if (root := os.environ.get(name))]
    return _first_with_room([*filter(_SHORT_AND_PLAIN.fullmatch, wanted), *_USUAL])


def _first_with_room(roots: list[str | None]) -> str:
    for root in filter(None, roots):
        if os.path.isdir(root) and os.access(root, os.W_OK) and shutil.disk_usage(root).free >= _LEAST_FREE_BYTES:
            return os.path.abspath(root)
    raise TunerError(
        f"No temp folder has {_LEAST_FREE_BYTES // 2**20} MB free: {', '.join(filter(None, roots))}. "
        "Free some space, or set TMPDIR to a short path that has it."
    )
