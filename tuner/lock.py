"""Locks a folder so that it has only one writer."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from tuner.errors import InputError, TunerError, is_disk_full


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, as its only writer. The operating system frees the lock when its holder dies."""
    import filelock

    lock = filelock.FileLock(folder / ".lock", timeout=0.5)  # waits out the glance of `is_locked`
    try:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"{folder} is in use: another run is live there. Wait, or give another --out.") from None
        except OSError as error:
            if is_disk_full(error):
                raise
            raise InputError(f"Cannot write to {folder}: {error.strerror}. Give another --out.") from None
        yield
    except Exception as error:
        if is_disk_full(error):
            raise TunerError(
                f"The disk is full ({error}). What {folder} holds is safe: free some space, "
                "and the same command goes on."
            ) from error
        raise
    finally:
        lock.release()


def is_locked(folder: Path) -> bool:
    """Say whether a live run holds the folder's lock, without writing anything."""
    import fcntl

    try:
        with (folder / ".lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
