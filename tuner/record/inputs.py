"""Whether the user's code or data has changed since the last driver began."""

import ast
import contextlib
import hashlib
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path

from tuner.files import strict_json, write_atomic
from tuner.record.folder import INPUTS_FILE, RunFolder
from tuner.space import dotted
from tuner.space.paths import paths_in
from tuner.space.spec import Spec

_PART_BYTES = 2**24  # of a larger file, this much of each end is read
_MOST_ENTRIES = 20_000  # of a folder


def changed_inputs(run: RunFolder, folder: Path) -> list[str]:
    """Their names, from the space file's `folder`. What they are now is kept for the next call."""
    file = run.path / INPUTS_FILE
    earlier = json.loads(file.read_bytes()) if file.exists() else {}
    has_searched = earlier and run.events.exists()
    # The last search ran from the writing of this file to its last event.
    last_search = (file.stat().st_mtime, run.events.stat().st_mtime) if has_searched else (0, 0)
    now = {}
    for name in _inputs(run.spec, folder):
        with contextlib.suppress(OSError):
            now[name] = _digest(folder / os.path.expanduser(name))
    write_atomic(file, strict_json(earlier | now))
    changed = [name for name, digest in now.items() if earlier.get(name, digest) != digest]
    return sorted(name for name in changed if run.spec.task or not _is_an_output(folder / name, *last_search))


def _is_an_output(path: Path, began: float, ended: float) -> bool:
    """A config names the files that its trials write, too. Those last changed while the search ran."""
    return path.suffix != ".py" and began < path.expanduser().stat().st_mtime <= ended


def _inputs(spec: Spec, folder: Path) -> set[str]:
    if spec.task:
        return set(paths_in(spec.config, folder))
    module = (spec.train or "").rpartition(":")[0]
    words = [word.rpartition("=")[2] for word in spec.command or []]
    values = [value for value in dotted.flatten(spec.config).values() if isinstance(value, str)]
    # Of a function or a program only files count: a folder that it is given is often for its output.
    named = {name for name in (module, *words, *values) if os.path.isfile(folder / name)} - {spec.output.file}
    sources = {folder / name for name in named if name.endswith(".py")}
    sources.update(source for name in (module, *words) for source in _sources_of(name, folder))
    return named | {os.path.relpath(source, folder) for source in _with_imports(sources, folder)}


def _sources_of(module: str, root: Path) -> Iterator[Path]:
    """The files below `root` that importing this module would run."""
    parts = module.split(".")
    if not all(part.isidentifier() for part in parts):
        return
    for depth in range(1, len(parts) + 1):
        path = root.joinpath(*parts[:depth])
        yield from filter(os.path.isfile, (path.with_suffix(".py"), path / "__init__.py", path / "__main__.py"))


def _with_imports(sources: set[Path], folder: Path) -> set[Path]:
    found = set(sources)
    waiting = list(sources)
    while waiting:
        new = set(_imported_by(waiting.pop(), folder)) - found
        found |= new
        waiting += new
    return found


def _imported_by(source: Path, folder: Path) -> Iterator[Path]:
    with contextlib.suppress(OSError, SyntaxError, ValueError):  # a program may be for another Python
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                dots = getattr(node, "level", 0)  # of a relative import
                roots = source.parents[dots - 1 : dots] if dots else (folder, source.parent)
                for module, root in itertools.product(_modules_in(node), roots):
                    yield from _sources_of(module, root)


def _modules_in(node: ast.Import | ast.ImportFrom) -> list[str]:
    """In `from a import b`, b may be a module too."""
    names = [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module:
        return [node.module, *(f"{node.module}.{name}" for name in names)]
    return names


def _digest(path: Path) -> str:
    """Not by its time, which a copy changes. A folder goes by the names and sizes of its files."""
    digest = hashlib.sha256()
    if path.is_dir():
        digest.update(repr(sorted(_listing(path))).encode(errors="replace"))
        return digest.hexdigest()
    size = path.stat().st_size
    digest.update(str(size).encode())
    with path.open("rb") as file:
        digest.update(file.read(_PART_BYTES))
        file.seek(max(_PART_BYTES, size - _PART_BYTES))
        digest.update(file.read())
    return digest.hexdigest()


def _listing(folder: Path) -> Iterator[tuple[str, int]]:
    count = 0
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files)[: _MOST_ENTRIES - count]:
            count += 1
            if not name.startswith((".", "cache-")):  # `datasets` writes its caches beside the data
                path = Path(parent, name)
                yield os.path.relpath(path, folder), path.stat().st_size
        if count >= _MOST_ENTRIES:
            return
