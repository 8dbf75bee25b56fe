"""A store holds checkpoints in a folder, or at a URI on any file system that Ray's storage can use."""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import IO, Any, Concatenate, ParamSpec, TypeVar

import tenacity

from tuner.errors import StorageError, is_disk_full
from tuner.files import clone_file, link_tree, sync, sync_tree
from tuner.parts import only_to_resume
from tuner.session import DRAFT_PREFIX, NO_RESUME_FILE

_UNRECORDED = ".unrecorded-"  # an empty file, beside a checkpoint that no record has named yet
_RETRY_SECONDS = 120
_BLOCK_BYTES = 2**23
_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")


def _retried(
    method: Callable[Concatenate["Store", _Arguments], _Value],
) -> Callable[Concatenate["Store", _Arguments], _Value]:
    """Call the method again, with ever longer waits, while shared storage gives errors that may pass."""

    @functools.wraps(method)
    def call(store: "Store", /, *arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Value:
        if not store.retries:
            return method(store, *arguments, **keywords)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, OSError) and not is_disk_full(error)),
            wait=tenacity.wait_exponential(multiplier=0.5, max=15),
            stop=tenacity.stop_after_delay(_RETRY_SECONDS),
        )
        try:
            return retrying(method, store, *arguments, **keywords)
        except tenacity.RetryError as error:
            raise StorageError(f"{store.location}: {error.last_attempt.exception()}") from error

    return call


class Store:
    def __init__(self, location: str) -> None:
        self.location = location
        self.retries = False
        """Whether a call that fails is retried for a while, and then raises a `StorageError`."""
        self.folder = None if "://" in location else Path(location)
        """The store's folder, or None if it is at a URI."""

    def _remote(self, name: str = "") -> tuple[Any, str]:
        """Return the file system, and the path in it of the named entry, or of the store if there is no name."""
        from pyarrow import fs

        system, root = fs.FileSystem.from_uri(self.location)
        return system, f"{root.rstrip('/')}/{name}".rstrip("/")

    @_retried
    def _entries(self) -> set[str]:
        if self.folder:
            return {entry.name for entry in self.folder.glob("*")}
        from pyarrow import fs

        system, root = self._remote()
        return {info.base_name for info in system.get_file_info(fs.FileSelector(root, allow_not_found=True))}

    def names(self) -> set[str]:
        return {name for name in self._entries() if not name.startswith(".")}

    def unrecorded(self) -> set[str]:
        """Return the drafts, and what was `put` but not yet marked as recorded. Any of them may be incomplete."""
        entries = self._entries()
        marked = {name.removeprefix(_UNRECORDED) for name in entries if name.startswith(_UNRECORDED)}
        return marked | {name for name in entries if name.startswith(DRAFT_PREFIX)}

    def mark_recorded(self, name: str) -> None:
        self._unlink(f"{_UNRECORDED}{name}")

    @_retried
    def _unlink(self, entry: str) -> None:
        if self.folder:
            (self.folder / entry).unlink(missing_ok=True)
        else:
            system, path = self._remote(entry)
            with contextlib.suppress(FileNotFoundError):
                system.delete_file(path)

    @_retried
    def drafts_folder(self) -> Path | None:
        """Return the folder from which `put` moves a draft instead of copying it, or None for a remote store."""
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(prefix=DRAFT_PREFIX, dir=self.folder).close()  # so that an outage is waited out
        return self.folder

    def put(self, folder: Path, name: str) -> None:
        """Store a folder as a checkpoint. When this returns, the checkpoint would survive a power cut."""
        for path in folder.rglob("*"):
            if not os.access(path, os.R_OK):  # that is no fault of the storage, and would not pass
                raise OSError(f"the checkpoint holds {path}, which cannot be read")
        self._put(folder, name)

    @_retried
    def _put(self, folder: Path, name: str) -> None:
        if self.folder:
            self._put_locally(self.folder, folder, name)
        else:
            self._put_remotely(folder, name)

    def _put_remotely(self, folder: Path, name: str) -> None:
        from pyarrow import fs

        system, root = self._remote()
        _, mark = self._remote(f"{_UNRECORDED}{name}")
        _, target = self._remote(name)
        system.create_dir(root)
        system.open_output_stream(mark).close()
        for inner in (folder, *filter(Path.is_dir, folder.rglob("*"))):
            system.create_dir(str(Path(target) / inner.relative_to(folder)))
        fs.copy_files(str(folder), target, destination_filesystem=system)
        if isinstance(system, fs.LocalFileSystem):  # a file:// URI
            _sync_with_its_name(Path(target))

    @staticmethod
    def _put_locally(root: Path, folder: Path, name: str) -> None:
        if root.resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"the checkpoint {folder} contains the run folder. Save into a folder of its own")
        root.mkdir(parents=True, exist_ok=True)
        (root / f"{_UNRECORDED}{name}").touch()
        if folder.parent == root and folder.name.startswith(DRAFT_PREFIX):
            if not (root / name).exists():  # as it does if only the sync failed
                shutil.copymode(root, folder)  # a temporary folder is its owner's alone
                folder.rename(root / name)
        else:
            shutil.copytree(folder, root / name, dirs_exist_ok=True)
        _sync_with_its_name(root / name)

    @_retried
    def get(self, name: str, folder: Path, link: bool = False) -> None:
        """Copy a checkpoint into the folder. With `link`, the copy may share its bytes with the stored one."""
        if self.folder and link:
            link_tree(self.folder / name, folder)
        elif self.folder:
            shutil.copytree(self.folder / name, folder, copy_function=clone_file, dirs_exist_ok=True)
        else:
            self._get_remote(name, folder)

    def _get_remote(self, name: str, folder: Path) -> None:
        from pyarrow import fs

        system, root = self._remote(name)
        folder.mkdir(parents=True, exist_ok=True)
        for info in system.get_file_info(fs.FileSelector(root, recursive=True)):
            if info.is_file:
                target = folder / Path(info.path).relative_to(root)
                target.parent.mkdir(parents=True, exist_ok=True)
                fs.copy_files(info.path, str(target), source_filesystem=system)

    @_retried
    def sizes(self, name: str) -> dict[str, int]:
        """Return the size of each of a checkpoint's files, by its path in the checkpoint."""
        if self.folder:
            folder = self.folder / name
            return {str(path.relative_to(folder)): path.stat().st_size for path in folder.rglob("*") if path.is_file()}
        from pyarrow import fs

        system, root = self._remote(name)
        found = system.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True))
        return {str(Path(info.path).relative_to(root)): info.size for info in found if info.is_file}

    def holds_copies(self, name: str, files: Collection[Path]) -> bool:
        """Whether the checkpoint has each of these files, under its name and byte for byte."""
        sizes = self.sizes(name)
        if any(sizes.get(file.name) != file.stat().st_size for file in files):
            return False
        return all(self._equals(f"{name}/{file.name}", file) for file in files)

    @_retried
    def _equals(self, entry: str, file: Path) -> bool:
        with self._open(entry) as stored, file.open("rb") as other:
            while block := stored.read(_BLOCK_BYTES):
                if block != other.read(len(block)):
                    return False
        return True

    def _open(self, entry: str) -> IO[bytes]:
        if self.folder:
            return (self.folder / entry).open("rb")
        system, path = self._remote(entry)
        stream: IO[bytes] = system.open_input_file(path)
        return stream

    def keep_only_model(self, name: str) -> None:
        """Delete the checkpoint's files that only serve to resume, after marking it as one that cannot be resumed."""
        if files := only_to_resume(self.sizes(name)):
            self._touch(f"{name}/{NO_RESUME_FILE}")
        for file in files:
            self._unlink(f"{name}/{file}")

    @_retried
    def _touch(self, entry: str) -> None:
        if self.folder:
            (self.folder / entry).touch()
            sync((self.folder / entry).parent)
        else:
            system, path = self._remote(entry)
            system.open_output_stream(path).close()

    @_retried
    def delete(self, name: str) -> None:
        if self.folder:
            shutil.rmtree(self.folder / name, ignore_errors=True)
        else:
            system, root = self._remote(name)
            with contextlib.suppress(FileNotFoundError):
                system.delete_dir(root)
        self._unlink(f"{_UNRECORDED}{name}")


def _sync_with_its_name(folder: Path) -> None:
    sync_tree(folder)
    sync(folder.parent)
    sync(folder.parent.parent)  # the store itself may be new
