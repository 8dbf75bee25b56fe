"""Where temporary files go when TMPDIR is full, missing, or has a name that Ray cannot take."""

import os
import re
import shutil

from tuner.errors import TunerError

_USUAL = ("/tmp", "/var/tmp", "/dev/shm")
_LEAST_FREE_BYTES = 100 * 2**20
# A Unix socket's whole path has 103 bytes, of which our folder and Ray's leave 20. Ray gives it to a shell unquoted.
_SHORT_AND_PLAIN = re.compile(r"[\w/.+-]{1,20}", re.ASCII)


def temp_root() -> str:
    return _first_with_room([os.environ.get("TMPDIR"), *_USUAL])


def short_temp_root() -> str:
    """One whose path leaves room for sockets."""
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
