"""What is slow to compute from the data is computed once on a machine, kept in files, and mapped from there."""

import contextlib
import functools
import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path

import filelock

from tuner.files import link_tree

SCRATCH_VARIABLE = "TUNER_SCRATCH"
SEARCH_VARIABLE = "TUNER_CACHE_ID"
_OWN_ID = uuid.uuid4().hex
_COUNT_FILE = ".count"


def scratch_folder() -> Path:
    """It goes when this process ends, or in a local search when that does."""
    return Path(os.environ.get(SCRATCH_VARIABLE) or _own_scratch().name)


@functools.cache
def _own_scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tuner-")


def search_id() -> str:
    """The driver hands its own to the workers. What another search has cached may be of other files or versions."""
    return os.environ.get(SEARCH_VARIABLE, _OWN_ID)


def folder_of(key: object) -> Path:
    return scratch_folder() / hashlib.sha256(repr((search_id(), key)).encode()).hexdigest()[:24]


def cached(key: object, fill: Callable[[Path], None], wait: bool = True) -> Path:
    """The folder that `fill` writes. The repr of `key` must tell apart all that its contents depend on.

    Without `wait`, raises `filelock.Timeout` if another process is at it.
    """
    folder = folder_of(key)
    if folder.exists():
        return folder
    lock = folder.parent.parent / f"tuner-{os.getuid()}-{folder.name}.lock"
    with filelock.FileLock(lock, blocking=wait):
        try:
            if not folder.exists() and not _link_from_neighbour(folder):
                _make(folder, fill)
        finally:
            lock.unlink(missing_ok=True)
    return folder


def _make(folder: Path, fill: Callable[[Path], None]) -> None:
    """Whole or not at all."""
    draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder.parent))
    try:
        fill(draft)
        (draft / _COUNT_FILE).write_text(str(len(os.listdir(draft))))
        draft.rename(folder)
    except OSError:
        if not folder.exists():  # as the lock's file is removed, two processes may get here at once
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _link_from_neighbour(folder: Path) -> bool:
    """The driver and a cluster's workers have scratch folders side by side. Hard links share both disk and memory."""
    for other in folder.parent.parent.glob(f"tuner-*/{folder.name}"):
        with contextlib.suppress(OSError, ValueError):
            if other.parent.stat().st_uid == os.getuid():
                _make(folder, functools.partial(_link_all, other))
                return True
    return False


def _link_all(other: Path, draft: Path) -> None:
    """Its owner may be ending, and have deleted some of the files."""
    count = int((other / _COUNT_FILE).read_text())
    link_tree(other, draft)
    (draft / _COUNT_FILE).unlink()
    if len(os.listdir(draft)) != count:
        raise FileNotFoundError(other)
