"""Where checkpoints live: a folder, or a URI on the file systems that Ray's storage uses."""

import shutil
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from tuner.files import link_tree
from tuner.record.folder import RunFolder
from tuner.session import DRAFT_PREFIX


class Store:
    def __init__(self, location: str) -> None:
        self.location = location
        self._local = None if "://" in location else Path(location)

    def _remote(self, name: str = "") -> tuple[Any, str]:
        from pyarrow import fs

        system, root = fs.FileSystem.from_uri(self.location)
        return system, f"{root.rstrip('/')}/{name}".rstrip("/")

    def names(self) -> set[str]:
        if self._local:
            return {entry.name for entry in self._local.glob("*")}
        from pyarrow import fs

        system, root = self._remote()
        return {info.base_name for info in system.get_file_info(fs.FileSelector(root, allow_not_found=True))}

    def drafts_folder(self) -> Path | None:
        """A draft in here is moved by `put`, not copied. One that a crash leaves is swept like any unknown name."""
        if self._local:
            self._local.mkdir(parents=True, exist_ok=True)
        return self._local

    def put(self, folder: Path, name: str) -> None:
        if self._local and folder.parent == self._local and folder.name.startswith(DRAFT_PREFIX):
            shutil.copymode(self._local, folder)  # a temporary folder is its owner's alone
            folder.rename(self._local / name)
            return
        if self._local:
            if self._local.resolve().is_relative_to(folder.resolve()):
                raise ValueError(f"the checkpoint {folder} contains the run folder. Save into a folder of its own")
            shutil.copytree(folder, self._local / name)
            return
        from pyarrow import fs

        system, root = self._remote(name)
        for inner in (folder, *filter(Path.is_dir, folder.rglob("*"))):
            system.create_dir(str(Path(root) / inner.relative_to(folder)))
        fs.copy_files(str(folder), root, destination_filesystem=system)

    def get(self, name: str, folder: Path, link: bool = False) -> None:
        """With `link`, the copy may share its bytes with the stored one."""
        if self._local and link:
            link_tree(self._local / name, folder)
        elif self._local:
            shutil.copytree(self._local / name, folder, dirs_exist_ok=True)
        else:
            from pyarrow import fs

            system, root = self._remote(name)
            folder.mkdir(parents=True, exist_ok=True)
            for info in system.get_file_info(fs.FileSelector(root, recursive=True)):
                if info.is_file:
                    target = folder / Path(info.path).relative_to(root)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    fs.copy_files(info.path, str(target), source_filesystem=system)

    def delete(self, name: str) -> None:
        if self._local:
            shutil.rmtree(self._local / name, ignore_errors=True)
        else:
            system, root = self._remote(name)
            system.delete_dir(root)


def store_of(run: RunFolder) -> Store:
    storage = run.spec.search.storage
    if storage is None:
        return Store(str(run.path.absolute() / "checkpoints"))
    own_folder = f"tuner-{run.id}"  # other searches may share the storage
    if "://" not in storage:
        return Store(str(run.origin / Path(storage).expanduser() / own_folder))
    parts = urlsplit(storage)
    return Store(urlunsplit(parts._replace(path=f"{parts.path.rstrip('/')}/{own_folder}")))
