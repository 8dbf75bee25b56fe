"""This module holds what it takes to go on with a run folder that began in format 1 or 2."""

import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tuner.record.events import EndCause, Ended
from tuner.space import yaml_io
from tuner.space.spec import Spec

_MOST_FILES = 20_000  # of a folder
_END_BYTES = 2**24
_CAUSES: dict[str, EndCause] = {"crashed ": "crashed", "ran out of GPU memory": "out of GPU memory"}


def cause_of(event: Ended) -> EndCause | None:
    """Return the cause of a failure, which these formats told only by the first words of its reason."""
    return next((cause for words, cause in _CAUSES.items() if event.reason.startswith(words)), None)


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


def with_one_reading(stored: Spec, now: Spec) -> tuple[Spec, Spec]:
    """Return both specs with one reading of the user's config file, in which format 2 took `no` and `None` otherwise.

    A program that read the file itself did so as we do now. Any other got the stored values, and goes on getting them.
    """
    if now.hydra or any("${config}" in word for word in now.command or []):
        return stored.model_copy(update={"config": _as_in(stored.config, now.config, keeps_stored=False)}), now
    return stored, now.model_copy(update={"config": _as_in(stored.config, now.config, keeps_stored=True)})


def _as_in(stored: Any, now: Any, keeps_stored: bool) -> Any:
    """Return the side that is not kept, with the kept side's value wherever the two are readings of one word."""
    kept, other = (stored, now) if keeps_stored else (now, stored)
    if isinstance(stored, dict) and isinstance(now, dict):
        return other | {key: _as_in(stored[key], now[key], keeps_stored) for key in stored.keys() & now.keys()}
    if isinstance(stored, list) and isinstance(now, list) and len(stored) == len(now):
        return [_as_in(*pair, keeps_stored) for pair in zip(stored, now, strict=True)]
    was_text = isinstance(stored, str) and yaml_io.pyyaml_scalar(stored) == now
    is_text = isinstance(now, str) and yaml_io.scalar(now) == stored
    return kept if was_text or is_text else other
