"""Read text however an editor saved it, and write files so that a crash leaves either the old or the new version."""

import contextlib
import errno
import itertools
import json
import math
import os
import re
import shutil
import sys
import uuid
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from tuner.errors import InputError

_UNICODE = ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-8"]
# Excel's plain CSV on Western Windows. Given more code pages, the detector misreads languages that it does not know.
_WESTERN = "cp1252"
_FICLONE = 0x40049409  # Linux's, which `fcntl` names from Python 3.12 on


def read_text(path: Path, limit: int | None = None, is_log: bool = False, notes: list[str] | None = None) -> str:
    """Read a UTF-8, UTF-16 or UTF-32 file as text with `\\n` line ends. Only a log may hold undecodable bytes.

    A caller that takes `notes` also gets Excel's Western encoding, with a note, unless the file is damaged UTF-8.
    """
    import chardet

    try:
        with path.open("rb") as file:
            data = file.read(-1 if limit is None else limit + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    if limit is not None and len(data) > limit:
        raise InputError(f"{path}: larger than {limit // 2**20} MB, too large for a settings file.")
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: a Git LFS pointer, not the file itself. Fetch it with `git lfs pull`.")
    if data.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        raise InputError(f"{path}: a compressed file or a workbook, not text. Unpack it, or save it as UTF-8 text.")
    known = _UNICODE if notes is None or _is_mostly_utf8(data) else [*_UNICODE, _WESTERN]
    detected = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=known, no_match_encoding=known[-1])
    encoding = detected["encoding"]
    try:
        text = data.decode(encoding or "utf-8", "replace" if is_log else "strict")
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding)
        line = _with_line_feeds(before).count("\n") + 1
        raise InputError(f"{path}:{line}: not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None
    if notes is not None and "1252" in str(encoding) and (word := re.search(r"\w{0,20}[^\x00-\x7f]\S{0,20}", text)):
        notes.append(
            f"{path} is not Unicode, and is read as {encoding}, as in '{word[0]}'. If that is wrong, save it as UTF-8."
        )
    return _with_line_feeds(text)


def _is_mostly_utf8(data: bytes) -> bool:
    """Return whether the bytes hold at least as many UTF-8 characters beyond ASCII as faults.

    One such character is not enough, since Western text has a few by chance, as in `Gruß“`.
    """
    characters = len(data.decode("utf-8", "ignore"))
    beyond_ascii = characters - len(data.decode("ascii", "ignore"))
    faults = len(data.decode("utf-8", "replace")) - characters
    return beyond_ascii >= faults


def _with_line_feeds(text: str) -> str:
    # A lone CR ends lines only in a file without LF: elsewhere it would shift parallel text out of line.
    return re.sub(r"\r+\n", "\n", text) if "\n" in text else text.replace("\r", "\n")


def read_lines(path: Path, notes: list[str] | None = None) -> list[str]:
    """Read a file's lines, without trailing blank ones. Unlike in `splitlines`, a form feed or U+2028 ends no line."""
    lines = read_text(path, notes=notes).split("\n")
    while lines and not lines[-1].strip():
        lines.pop()
    return lines


def write_atomic(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Flush a file's bytes, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def sync_tree(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        if not path.is_symlink():
            sync(path)


def refuse_existing(paths: Iterable[Path]) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path} exists, and was left as it is. Move it away first.")


def write_new(files: dict[Path, str]) -> None:
    """Write files for the user to edit: all of them, or none if one is there already."""
    refuse_existing(files)
    for path, text in files.items():
        write_atomic(path, text)


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a draft folder that takes the place of `path` once it is whole. An interruption leaves one of the two."""
    draft, old = _draft_and_old(path)
    restore_folder(path)
    draft.mkdir(parents=True)
    try:
        yield draft
        sync_tree(draft)
        if path.exists():
            path.rename(old)
        draft.rename(path)
        sync(path.parent)
    finally:
        restore_folder(path)


def restore_folder(path: Path) -> None:
    """Clear up after `atomic_folder`. If it was cut off between its two renames, the old folder comes back."""
    draft, old = _draft_and_old(path)
    if old.exists() and draft.exists() and not path.exists():
        old.rename(path)
    for leftover in (old, draft):
        shutil.rmtree(leftover, ignore_errors=True)


def _draft_and_old(path: Path) -> tuple[Path, Path]:
    return path.with_name(f".{path.name}.new"), path.with_name(f".{path.name}.old")


def set_aside(path: Path) -> Path | None:
    """Rename a file or a non-empty folder to a unique name. Return the new path, or None if there was neither."""
    if not (path.is_file() or any(path.glob("*"))):
        return None
    return path.rename(path.with_name(f"{path.stem}-earlier-{uuid.uuid4().hex[:8]}{path.suffix}"))


def link_tree(source: Path, target: Path, without: Collection[str] = ()) -> None:
    """Copy a folder as hard links, which take no space, where the file system has them.

    `without` has patterns for entries of the folder itself that are left out.
    """

    def left_out(folder: str, names: list[str]) -> Collection[str]:
        return shutil.ignore_patterns(*without)(folder, names) if Path(folder) == source else ()

    def link(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:
            shutil.copy2(old, new)

    shutil.copytree(source, target, ignore=left_out, copy_function=link, dirs_exist_ok=True)


def clone_file(source: str, target: str) -> None:
    """Copy a file. On XFS, Btrfs and the like, the two share their bytes on disk until either is changed."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError), open(source, "rb") as old, open(target, "wb") as new:
            fcntl.ioctl(new, _FICLONE, old.fileno())
            shutil.copystat(source, target)
            return
    shutil.copy2(source, target)


def bytes_in(*folders: Path) -> int:
    """Return the size of the files in these folders, which may come and go meanwhile. Hard links count once."""
    sizes = {}
    for parent, _, names in itertools.chain.from_iterable(map(os.walk, folders)):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = Path(parent, name).lstat()
                sizes[status.st_dev, status.st_ino] = status.st_size
    return sum(sizes.values())


def strict_json(value: Any, indent: int | None = 1) -> str:
    """Return JSON that any parser reads, with null in place of NaN and infinity."""

    def clean(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: clean(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [clean(inner) for inner in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(clean(value), indent=indent, ensure_ascii=False, allow_nan=False) + "\n"
