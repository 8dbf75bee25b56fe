"""Write the files that a user takes away, without deleting or overwriting what the user has changed in them."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tuner import fingerprints
from tuner.files import atomic_folder, restore_folder, set_aside, strict_json, write_atomic

BEST_CHECKPOINT = "best_checkpoint"
SOUP = "soup"
OWNER_ONLY = 0o600
_MANIFESTS = {BEST_CHECKPOINT: ".published.json", SOUP: ".published-soup.json"}
_READ_BYTES = 2**28  # an edit changes a file's time, so reading serves only to recognise a copy


class Published:
    """A model's folder and the configs beside it, with a manifest of what tuner put into them."""

    def __init__(self, folder: Path, say: Callable[[str], None], name: str = BEST_CHECKPOINT) -> None:
        self.path = folder / name
        self._manifest_path = folder / _MANIFESTS[name]
        self._say = say
        self._manifest: dict[str, Any] = {"source": None, "files": {}, "texts": []}
        if self._manifest_path.exists():
            self._manifest |= json.loads(self._manifest_path.read_bytes())
        restore_folder(self.path)
        shutil.rmtree(self._trash, ignore_errors=True)

    @property
    def source(self) -> str | None:
        """The name of the checkpoint that the model was copied from, if the folder is there."""
        return self._manifest["source"] if self.path.exists() else None

    @property
    def lacks_manifest(self) -> bool:
        return self.path.exists() and not self._manifest_path.exists()

    @property
    def _trash(self) -> Path:
        return self.path.with_name(f".{self.path.name}.deleted")

    def is_edited(self) -> bool:
        written = fingerprints.from_json(self._manifest["files"])
        return self.path.exists() and bool(fingerprints.differing(written, fingerprints_of(self.path)))

    def withdraw(self, is_of_value: bool = False) -> None:
        """Take the model away. It is only renamed if it was edited, or if the caller says it `is_of_value`."""
        if not self.path.exists():
            return
        is_edited = self.is_edited()
        if (is_edited or is_of_value) and (aside := set_aside(self.path)):
            why = "it may hold changes of yours" if is_edited else "the new best has no checkpoint"
            self._say(f"{self.path} is no longer the best model. It is now {aside.name}, as {why}.")
            return
        if self.path.is_symlink():  # the user has moved the model, and left a link to it
            self.path.unlink()
            return
        self.path.rename(self._trash)  # so that it is never seen half deleted
        shutil.rmtree(self._trash, ignore_errors=True)

    def put(self, source: str, copy_to: Callable[[Path], object]) -> None:
        """Make the model a copy of this checkpoint, unless it began as one. It shares no file with it."""
        if source == self.source:
            return
        self.withdraw()
        with atomic_folder(self.path) as draft:
            copy_to(draft)
            self.note(source=source, files=fingerprints_of(draft))

    def transform(self, change: Callable[[Path], None]) -> None:
        """Let tuner's own code change an unedited model, without that counting as an edit."""
        change(self.path)
        self.note(files=fingerprints_of(self.path))

    def put_text(self, name: str, text: str | None, is_private: bool = False) -> None:
        """Write a file beside it, or remove it if `text` is None. What tuner did not write is first set aside."""
        path = self.path.with_name(name)
        wanted = None if text is None else text.encode(errors="backslashreplace")
        found = path.read_bytes() if os.path.isfile(path) else None
        if wanted is not None and _digest(wanted) not in self._manifest["texts"]:
            self.note(texts=[*self._manifest["texts"], _digest(wanted)])
        if found and is_private:
            path.chmod(OWNER_ONLY)
        if found == wanted:
            return
        if found and _digest(found) not in self._manifest["texts"] and (aside := set_aside(path)):
            self._say(f"{path} is written anew. The old one is now {aside.name}, as it may hold changes of yours.")
        if wanted is None:
            path.unlink(missing_ok=True)
        elif is_private:
            _write_private(path, wanted)
        else:
            write_atomic(path, wanted)

    def note(self, **facts: Any) -> None:
        """Write these facts into the manifest."""
        self._manifest |= facts
        write_atomic(self._manifest_path, strict_json(self._manifest, indent=None))


def _write_private(path: Path, content: bytes) -> None:
    """Write a file that nobody else can read at any time, by way of a folder that nobody else can enter."""
    with tempfile.TemporaryDirectory(prefix=".tune-", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        write_atomic(draft, content)
        draft.chmod(OWNER_ONLY)
        draft.replace(path)


def fingerprints_of(folder: Path) -> fingerprints.Fingerprints:
    return fingerprints.take(fingerprints.all_files(folder), _READ_BYTES)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
