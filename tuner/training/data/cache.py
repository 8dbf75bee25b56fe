"""Cache what is slow to compute from the data in files, so that each machine computes it once."""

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
    """Return the scratch folder. It is deleted when this process ends or, in a local search, when the search does."""
    return Path(os.environ.get(SCRATCH_VARIABLE) or _own_scratch().name)


@functools.cache
def _own_scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tuner-")


def search_id() -> str:
    """Return the id that keeps this search's cache apart, as another's may be of other files or versions.

    The driver passes its own id to the workers.
    """
    return os.environ.get(SEARCH_VARIABLE, _OWN_ID)


def folder_of(key: object) -> Path:
    return scratch_folder() / hashlib.sha256(repr((search_id(), key)).encode()).hexdigest()[:24]


def cached(key: object, fill: Callable[[Path], None], wait: bool = True) -> Path:
    """Return the cached folder for `key`, and have `fill` write it first if it is missing.

    The repr of `key` must cover all that the contents depend on. Without `wait`, this raises `filelock.Timeout` if
    another process is filling the folder.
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
    """Create and fill the folder atomically."""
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
    """Hard-link the folder from another scratch folder on this machine, and return whether that worked.

    The driver and a cluster's workers have scratch folders side by side. Hard links share both disk and memory.
    """
    for other in folder.parent.parent.glob(f"tuner-*/{folder.name}"):
        with contextlib.suppress(OSError, ValueError):
            if other.parent.stat().st_uid == os.getuid():
                _make(folder, functools.partial(_link_all, other))
                return True
    return False


def _link_all(other: Path, draft: Path) -> None:
    """Link all files of `other`, and raise if some are missing: its owner may be exiting and deleting them."""
    count = int((other / _COUNT_FILE).read_text())
    link_tree(other, draft)
    (draft / _COUNT_FILE).unlink()
    if len(os.listdir(draft)) != count:
        raise FileNotFoundError(other)
