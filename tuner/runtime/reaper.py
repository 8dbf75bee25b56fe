"""End the processes that another process started, even after that one was killed.

Run as a script it watches its parent. It imports nothing of tuner, so that it stays small.
"""

import contextlib
import os
import select
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Iterable, Iterator

import psutil

GRACE_SECONDS = 5
_POLL_SECONDS = 0.02


def marked(variable: str, value: str = "1") -> list[psutil.Process]:
    """Return the other processes with this in their environment, including daemons, which have left the tree."""
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid != os.getpid() and process.environ().get(variable) == value:
                found.append(process)
    return found


def end(processes: Iterable[psutil.Process], grace: float = GRACE_SECONDS) -> bool:
    """Send SIGTERM, and then SIGKILL to those that are left after `grace` seconds. Return whether all are gone."""
    left = list(processes)
    for stop, seconds in ((psutil.Process.terminate, grace), (psutil.Process.kill, 1)):
        for process in left:
            with contextlib.suppress(psutil.Error):
                stop(process)
        for _ in range(round(seconds / _POLL_SECONDS)):
            left = list(filter(_is_alive, left))
            if not left:
                return True
            time.sleep(_POLL_SECONDS)
    return False


def kill_marked(marker: str) -> None:
    end(marked(marker), grace=0)


def _is_reaper(process: psutil.Process) -> bool:
    return __file__ in process.cmdline()


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


@contextlib.contextmanager
def watching(folders: list[str], grace: float, owns_children: bool = False) -> Iterator[str]:
    """Start a reaper, and yield the name of the variable that marks the processes that it is to end.

    Once this block or process ends, so do all processes that have the variable set to 1, with their descendants, and
    the folders are deleted. With `owns_children`, all children of this process end too.
    """
    marker = f"TUNER_OWNER_{uuid.uuid4().hex}"
    # Without the markers of those above it, it is not ended before its own work is done.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("TUNER_OWNER_")}
    scope = "children" if owns_children else "marked"
    watcher = subprocess.Popen(
        [sys.executable, "-P", __file__, str(os.getpid()), marker, str(grace), scope, *folders],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=environment,
        start_new_session=True,
    )
    try:
        yield marker
    finally:
        watcher.communicate(b"end")


def _has_a_child_among(pids: set[int], parents: set[int]) -> bool:
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            if psutil.Process(pid).ppid() in parents:
                return True
    return False


def _end_all(family: set[psutil.Process], marker: str, grace: float) -> None:
    """End these processes, the marked ones and their descendants. A service ends after the process that started it."""
    while found := set(filter(_is_alive, family)) | set(marked(marker)):
        for process in list(found):
            with contextlib.suppress(psutil.Error):
                found.update(child for child in process.children(recursive=True) if not _is_reaper(child))
        family = found
        pids = {process.pid for process in found}
        first = [process for process in found if not _is_a_service_of(process, pids)]
        if not end(first, grace):
            end(found, grace=0)
            return


def _is_a_service_of(process: psutil.Process, owners: set[int]) -> bool:
    """Whether one of the owners gave the process a session of its own. A program needs W&B's to close its run."""
    try:
        return psutil.Process(os.getsid(process.pid)).ppid() in owners
    except (psutil.Error, OSError):
        return False


def _watch(parent: int, marker: str, grace: float, owns_children: bool, folders: list[str]) -> None:
    family: set[psutil.Process] = set()
    seen: set[int] = set()
    # A forked child keeps the pipe open, so the parent is polled as well.
    while os.getppid() == parent and not select.select([sys.stdin], [], [], 0.5)[0]:
        if not owns_children:
            continue
        # Forked children show no marker, and cannot be traced once the parent is gone.
        earlier, seen = seen, set(psutil.pids())
        if _has_a_child_among(seen - earlier, {parent, *(process.pid for process in family)}):
            with contextlib.suppress(psutil.Error):  # this reads a file of every process on the machine
                family = set(psutil.Process(parent).children(recursive=True)) - {psutil.Process()}
    _end_all(family, marker, grace)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    parent, marker, grace, scope, *folders = sys.argv[1:]
    _watch(int(parent), marker, float(grace), scope == "children", folders)
