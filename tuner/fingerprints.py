"""Detect changed files: by their bytes where there is time to read them, and else by size and time."""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

_READ_BYTES = 2**31  # at most, in one call
_OPENING_BYTES = 2**16  # what opening a file costs, as if it were reading
_MOST_FILES = 200_000  # of a folder


class Fingerprint(NamedTuple):
    size: int
    modified: int
    digest: str | None = None

    def matches(self, other: "Fingerprint") -> bool:
        """A copy has another time and the same bytes, so the time counts only where the bytes were not read."""
        if self.digest and other.digest:
            return self.digest == other.digest
        return (self.size, self.modified) == (other.size, other.modified)


Fingerprints = dict[str, Fingerprint]


def take(files: Mapping[str, Path], read_bytes: int = _READ_BYTES) -> Fingerprints:
    """Return a fingerprint of each file that is there. The smallest files are read, up to `read_bytes` in all."""
    found = {}
    for name, path in files.items():
        with contextlib.suppress(OSError):
            status = path.stat()
            found[name] = Fingerprint(status.st_size, status.st_mtime_ns)
    for name in sorted(found, key=lambda name: (found[name].size, name)):
        read_bytes -= found[name].size + _OPENING_BYTES
        if read_bytes < 0:
            break
        with contextlib.suppress(OSError), files[name].open("rb") as file:
            found[name] = found[name]._replace(digest=hashlib.file_digest(file, "sha256").hexdigest()[:24])
    return found


def differing(before: Fingerprints, now: Fingerprints) -> list[str]:
    """Return the names of the files that have changed, come or gone."""
    same = {name for name in before.keys() & now.keys() if before[name].matches(now[name])}
    return sorted((before.keys() | now.keys()) - same)


def from_json(stored: Mapping[str, list[Any]]) -> Fingerprints:
    return {name: Fingerprint(*fields) for name, fields in stored.items()}


def all_files(folder: Path) -> dict[str, Path]:
    """Return every file below a folder, by its path from there."""
    return {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}


def data_files(path: Path) -> dict[str, Path]:
    """Return a file under the name "", or a folder's files without the hidden ones, caches and tuner's own."""
    if not path.is_dir():
        return {"": path} if path.is_file() else {}
    return {os.path.relpath(file, path): file for file in itertools.islice(_walk(path), _MOST_FILES)}


def _walk(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen or {"run.json", "events.jsonl"} <= set(files) or "pyvenv.cfg" in files:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        # `datasets` writes its caches beside the data.
        paths = (Path(parent, name) for name in sorted(files) if not name.startswith((".", "cache-")))
        yield from filter(Path.is_file, paths)
