"""Give the `best_checkpoint/` of 1.x a manifest. It began as hard links to a checkpoint, or as a copy of one."""

import filecmp
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from tuner.fingerprints import all_files
from tuner.published import Published, fingerprints_of
from tuner.record.migrations import stored
from tuner.record.record import Record


def adopt_in_search(published: Published, record: Record, fetch: Callable[[str, Path], None]) -> None:
    """Adopt a search's model if it has no manifest. `fetch` puts a checkpoint into a folder, if it is still stored."""
    if published.lacks_manifest:
        folder = published.path.parent
        name = stored.published_checkpoint(folder, record)
        with tempfile.TemporaryDirectory(prefix=".tune-", dir=folder) as scratch:
            original = Path(scratch, "original")
            if name:
                fetch(name, original)
            _adopt(published, name, original)


def adopt_in_training(published: Published) -> None:
    """Adopt the model of `tuner train` if it has no manifest."""
    if published.lacks_manifest:
        folder = published.path.parent
        name = f"epoch_{stored.read_json(folder / 'scores.json').get('best_epoch', 0):04d}"
        _adopt(published, name, folder / "checkpoints" / name)


def _adopt(published: Published, source: str | None, original: Path) -> None:
    """Undo the hard links, and note the original's files, so that whatever differs from them counts as an edit."""
    for path in all_files(published.path).values():
        if path.stat().st_nlink > 1:
            draft = published.path.with_name(f".{published.path.name}.file")
            shutil.copy2(path, draft)
            draft.replace(path)
    files = fingerprints_of(original)
    for name, own in fingerprints_of(published.path).items():
        if name in files and filecmp.cmp(original / name, published.path / name):
            files[name] = own  # a large file is known by its time, and a fetched one has another
    published.note(source=source, files=files)
