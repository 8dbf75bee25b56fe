"""Lock a folder so that it has only one writer."""

import contextlib
import errno
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from tuner.errors import InputError, TunerError, is_disk_full

_LOCK = ".lock"
_LEASE = ".lease"
_LEASE_SECONDS = 20
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, as its only writer. The operating system frees the lock when its holder dies.

    Where the file system has no `flock`, as on some Lustre mounts, the lock is a lease that its holder keeps renewing.
    """
    import filelock

    lock: filelock.BaseFileLock = filelock.FileLock(folder / _LOCK, timeout=0.5)  # waits out the glance of `is_locked`
    try:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _LOCK).touch()
            if _glance(folder) in _NO_FLOCK:
                lock = filelock.SoftFileLease(
                    folder / _LEASE,
                    lease_duration=_LEASE_SECONDS,
                    timeout=_LEASE_SECONDS + 5,
                    on_compromise=lambda loss: os.kill(os.getpid(), signal.SIGTERM),  # another has taken over
                )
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
    """Whether a live run holds the folder's lock, without writing anything."""
    error = _glance(folder)
    if error not in _NO_FLOCK:
        return error == errno.EWOULDBLOCK
    try:
        return time.time() - (folder / _LEASE).stat().st_mtime < _LEASE_SECONDS
    except OSError:
        return False


def _glance(folder: Path) -> int | None:
    """Take a shared lock for a moment. Return the code of the error, if that fails."""
    import fcntl

    try:
        with (folder / _LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno
    return None
