"""Read `inputs.json`. Format 1 has none, format 2 has one digest for each path, and format 3 lacks `written`."""

import hashlib
import itertools
import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from tuner.fingerprints import Fingerprint
from tuner.space.load import Space

_MOST_FILES = 20_000  # of a folder
_END_BYTES = 2**24


def read_inputs(file: Path, space: Space, names: Collection[str] = ()) -> dict[str, Any]:
    """Return the file's facts as they are kept today.

    A digest of format 2 cannot be turned into a fingerprint. So each of `names` that has changed gets one that
    matches nothing, and the others get none.
    """
    stored = json.loads(file.read_bytes()) if file.exists() else {}
    facts: dict[str, Any] = {"code": {}, "function": {}, "data": {}, "outputs": {}}
    facts |= {"settled": [], "written": [], "is_running": False}
    if "is_running" in stored:
        return facts | stored
    for name in stored.keys() & names:
        if not _has_changed(space.folder / os.path.expanduser(name), stored[name], file, space):
            continue
        if name.endswith(".py"):
            facts["code"][name] = ""
        else:
            facts["data"][name] = {"": Fingerprint(size=-1, modified=0)}
    return facts


def _has_changed(path: Path, earlier: str, file: Path, space: Space) -> bool:
    """Whether an input has changed. Format 2 took what changed during its last run for the trials' output."""
    events = file.with_name("events.jsonl")
    if not events.exists() or digest(path) == earlier:
        return False
    may_be_output = not space.spec.task and path.suffix != ".py"
    return not (may_be_output and file.stat().st_mtime < path.stat().st_mtime <= events.stat().st_mtime)


def digest(path: Path) -> str:
    """Digest as format 2 did: a folder by its files' names and sizes, a file by its size and its two ends."""
    if path.is_dir():
        files = itertools.islice(_files_in(path), _MOST_FILES)
        counted = (file for file in files if not file.name.startswith((".", "cache-")))
        sizes = sorted((os.path.relpath(file, path), file.stat().st_size) for file in counted)
        return hashlib.sha256(repr(sizes).encode(errors="replace")).hexdigest()
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(_END_BYTES)
        file.seek(max(_END_BYTES, size - _END_BYTES))
        return hashlib.sha256(str(size).encode() + start + file.read()).hexdigest()


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(files))
