"""The job: what every worker needs to know of a search, and the user's files for nodes that lack them."""

import functools
import io
import os
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.checkpoints.store import Store
from tuner.masking import Masker
from tuner.record.folder import RUN_FILE, TRIAL_FILES
from tuner.space.secrets import found_in_code, found_in_file
from tuner.space.spec import Spec

_FILE_BYTES = 20 * 2**20
_TOTAL_BYTES = 200 * 2**20


@dataclass
class Job:
    spec: Spec
    """The spec as it was at the start. Nothing that a worker reads of it can change."""
    folder: Path
    run_path: Path
    store: Store
    config_text: str | None = None
    """The text of the user's own config file, whose suffix is `config_suffix`."""
    config_suffix: str = ".yaml"
    function: bytes | None = None
    """The pickled function, which is loaded only once the worker has its home folder back."""
    variables: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """The variables that `env` lists, with their values."""
    import_paths: list[str] = field(default_factory=list)
    files: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The size and the modification time of each file in `archive`."""
    archive: bytes = b""
    began: float = field(default_factory=time.time)
    are_setups_overruled: bool = False
    may_choose_dev_set: bool = True
    """Whether the hooks may replace a program's dev set, which they may not once trials have been scored on it."""

    @functools.cached_property
    def masker(self) -> Masker:
        found = self.spec.find_secrets() | found_in_file(self.config_text or "")
        for word in self.spec.command or []:
            if word.endswith(".py") and (self.folder / word).is_file():  # whose lines a traceback shows
                found |= found_in_code((self.folder / word).read_text(errors="replace"))
        return Masker(self.secrets, found)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the masker out, as each process has secrets of its own in its environment."""
        return {name: value for name, value in vars(self).items() if name != "masker"}

    @property
    def is_packed(self) -> bool:
        return bool(self.archive)

    def pack(self) -> None:
        """Pack the space file's folder, for nodes that do not share it. Code goes in first, and then small files."""
        buffer = io.BytesIO()
        total = 0
        found = sorted(_walk(self.folder), key=lambda path: (path.suffix != ".py", path.stat().st_size))
        with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
            for path in found:
                size = path.stat().st_size
                name = str(path.relative_to(self.folder))
                if size <= _FILE_BYTES and total + size <= _TOTAL_BYTES:
                    total += size
                    archive.write(path, name)
                    self.files[name] = _stamp(path)
        self.archive = buffer.getvalue()

    def enter(self, scratch: Path) -> None:
        """Move a worker into the space file's folder, or into a copy where its node lacks the folder."""
        os.environ.update(self.variables | self.secrets)
        tempfile.tempdir = None  # so that TMPDIR is read again
        if not self._is_folder_shared():
            self.folder = scratch / "files"
            self._unpack()
        os.chdir(self.folder)
        sys.path += [path for path in self.import_paths if path not in sys.path]

    def _is_folder_shared(self) -> bool:
        def is_here(name: str, stamp: tuple[int, int]) -> bool:
            path = self.folder / name
            # Only code must be the same. Other files may change while the search runs, as a batch job's own log does.
            return _stamp(path) == stamp if name.endswith((".py", ".sh")) else path.exists()

        return self.folder.is_dir() and all(is_here(name, stamp) for name, stamp in self.files.items())

    def _unpack(self) -> None:
        self.folder.mkdir(exist_ok=True)
        with zipfile.ZipFile(io.BytesIO(self.archive)) as archive:
            for member in archive.infolist():
                mode = member.external_attr >> 16 & 0o777  # the Unix permissions, which `extract` ignores
                os.chmod(archive.extract(member, self.folder), mode)

    def sees_run_folder(self) -> bool:
        return (self.run_path / RUN_FILE).exists()

    def trial_dir(self, name: str, scratch: Path) -> Path:
        """Return where the trial's own files belong: in the run folder if this node reaches it."""
        return (self.run_path if self.sees_run_folder() else scratch) / TRIAL_FILES / name


def _stamp(path: Path) -> tuple[int, int]:
    return (path.stat().st_size, int(path.stat().st_mtime)) if path.exists() else (-1, -1)


def _walk(folder: Path) -> Iterator[Path]:
    """Yield the readable files below the folder, without hidden ones, run folders and Python environments."""
    for parent, folders, files in os.walk(folder):
        if parent != str(folder) and {RUN_FILE, "pyvenv.cfg", "conda-meta"} & {*files, *folders}:
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        paths = (Path(parent, name) for name in files if not name.startswith("."))
        yield from (path for path in paths if path.is_file() and os.access(path, os.R_OK))
