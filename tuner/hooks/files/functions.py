"""Stand-ins for Python's own file functions, which go through the trial's overlay."""

from __future__ import annotations

import builtins
import errno
import functools
import glob
import importlib.machinery
import io
import os
import pathlib
import shutil
import stat
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from .. import program
from . import commands, paths
from .overlay import is_within


def _open(original: Any, file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
    if options.get("opener"):  # which is the program's code, and calls `os.open`
        with paths.unhooked(False):
            return original(file, mode, *rest, **options)
    return original(paths.to_open(file, mode, may_link="+" not in mode), mode, *rest, **options)


def _os_open(original: Any, path: Any, flags: int, *rest: Any, dir_fd: int | None = None, **options: Any) -> Any:
    mode = "r"
    if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
        mode = "w" if flags & os.O_TRUNC and not flags & os.O_EXCL else "a"
    return original(paths.to_open(path, mode, dir_fd), flags, *rest, dir_fd=dir_fd, **options)


def _look(original: Any, path: Any, *rest: Any, **options: Any) -> Any:
    follows = options.get("follow_symlinks", original.__name__ not in ("lstat", "readlink"))
    return original(paths.to_read(path, options.get("dir_fd"), follows), *rest, **options)


def _change(original: Any, path: Any, *rest: Any, **options: Any) -> Any:
    """Change a file's mode, times or length, which on one of the user's takes a copy."""
    name = paths.in_view(path, options.get("dir_fd"), options.get("follow_symlinks", True))
    if name is None or not paths.may_redirect():
        return original(path, *rest, **options)
    target = paths.view.for_update(name)
    return None if paths.view.is_users(target) and target == name else original(target, *rest, **options)


def _names(path: Any) -> list[str] | None:
    name = paths.in_view(path)
    if name and paths.is_the_programs_own_listing():
        paths.list_use("pattern", os.path.join(glob.escape(name), "*"))
    if name is None and isinstance(path, (str, os.PathLike)) and os.path.realpath(path) == paths.view.trial_dir:
        name = paths.view.trial_dir
    if name is None or isinstance(path, bytes) or program.writes_freely():
        return None
    if paths.view.is_unchanged(name) and name == os.path.realpath(path):
        return None
    return paths.view.names(name)


def _listdir(original: Any, path: Any = None) -> Any:
    names = _names("." if path is None else path)
    return original(path) if names is None else names


def _scandir(original: Any, path: Any = None) -> Any:
    folder = "." if path is None else path
    names = _names(folder)
    return original(path) if names is None else _Entries(os.fspath(folder), names)


class _Entries:
    """What `os.scandir` returns."""

    def __init__(self, folder: str, names: list[str]) -> None:
        self._entries = (_Entry(name, os.path.join(folder, name)) for name in names)

    def __iter__(self) -> _Entries:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def close(self, *_: Any) -> None:
        self._entries.close()

    __enter__ = __iter__
    __exit__ = close


class _Entry:
    """An `os.DirEntry`, whose own class cannot be given another path."""

    def __init__(self, name: str, path: str) -> None:
        self.name = name
        self.path = path

    def __fspath__(self) -> str:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def _is(self, test: Callable[[int], bool], follow_symlinks: bool) -> bool:
        try:
            return test(self.stat(follow_symlinks=follow_symlinks).st_mode)
        except OSError:
            return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(stat.S_ISLNK, False)

    def is_junction(self) -> bool:
        return False


def _mkdir(original: Any, path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
    if name := paths.to_change(path, dir_fd):
        paths.view.make_folder(name, mode, paths.is_saving_a_model())
        return
    name = paths.in_view(path, dir_fd, follows=False)
    # A tracker may make its folder inside one that is the trial's alone.
    if name and os.path.isdir(paths.view.find(os.path.dirname(name))):
        os.makedirs(os.path.dirname(name), exist_ok=True)
    original(path, mode, dir_fd=dir_fd)


def _unlink(original: Any, path: Any, *, dir_fd: int | None = None) -> None:
    if name := paths.to_change(path, dir_fd):
        paths.view.remove(name)
        paths.note_change(name, path)
    else:
        original(path, dir_fd=dir_fd)


def _rmdir(original: Any, path: Any, *, dir_fd: int | None = None) -> None:
    if name := paths.to_change(path, dir_fd):
        paths.view.remove_folder(name)
    else:
        original(path, dir_fd=dir_fd)


def _rename(original: Any, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None) -> None:
    source, target = paths.to_change(src, src_dir_fd), paths.to_change(dst, dst_dir_fd)
    if not (source or target):
        original(src, dst, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)
        return
    with paths.unhooked(False):
        is_a_folder = stat.S_ISDIR(os.lstat(source or src).st_mode)
        if source == target:
            return
        if is_a_folder:
            _move_folder(source or os.path.abspath(src), target or os.path.abspath(dst))
            return
    if target:
        paths.view.check_room_for_a_file(target)
    is_model = paths.is_saving_a_model() or bool(source and not os.path.lexists(source))
    taken = paths.view.take(source) if source else src
    if target:
        paths.view.move_in(taken, target, is_model)
        paths.note_change(target, dst)
    else:
        shutil.move(taken, dst)


def _move_folder(source: str, target: str) -> None:
    """Move a folder entry by entry, as some may be the user's and some the trial's."""
    if is_within(target, source):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), source)
    if os.path.lexists(target):
        os.rmdir(target)
    os.mkdir(target)
    for name in os.listdir(source):
        os.rename(os.path.join(source, name), os.path.join(target, name))
    os.rmdir(source)


def _link(original: Any, src: Any, dst: Any, *rest: Any, **options: Any) -> None:
    is_hard = original.__name__ == "link"
    source = paths.in_view(src) if is_hard else None
    target = paths.to_change(dst, options.get("dir_fd", options.get("dst_dir_fd")))
    if target and os.path.lexists(paths.view.find(target)):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fsdecode(dst))
    if target and not is_hard:
        meant = os.path.join(os.path.dirname(target), os.fsdecode(src))
        dst = paths.view.for_writing(target)
        src = src if dst == target and paths.to_read(meant) == meant else paths.to_read(meant)
    elif target:
        dst = paths.view.for_writing(target)
    if source and paths.view.is_users(source) and paths.may_redirect():  # a link would let the trial write to it
        shutil.copy(paths.view.find(source), dst)
    else:
        original(paths.to_read(src) if is_hard else src, dst, *rest, **options)


def _glob(original: Any, pattern: Any, *rest: Any, **options: Any) -> Any:
    paths.list_pattern(os.path.join(options.get("root_dir") or "", os.fsdecode(pattern)))
    with paths.unhooked(False):
        return original(pattern, *rest, **options)


# Installing


class _Function:
    """A stand-in for a built-in function. Like that, it is no method when a class holds it, and pickles by name."""

    def __init__(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        self._original = getattr(owner, name)
        self._wrapper = wrapper
        functools.update_wrapper(self, self._original, updated=())
        self.__module__ = owner.__name__

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if paths.is_unhooked():
            return self._original(*arguments, **options)
        with paths.unhooked():
            return self._wrapper(self._original, *arguments, **options)

    def __reduce__(self) -> str:
        return self._original.__name__


def install() -> None:
    """Replace Python's file functions, wherever they have been bound so far."""
    paths.begin()
    wrappers: dict[str, Callable[..., Any]] = {"open": _os_open, "listdir": _listdir, "scandir": _scandir}
    wrappers |= {"mkdir": _mkdir, "rmdir": _rmdir, "unlink": _unlink, "remove": _unlink}
    wrappers |= {"rename": _rename, "replace": _rename, "link": _link, "symlink": _link}
    wrappers |= dict.fromkeys(
        ("stat", "lstat", "statvfs", "access", "readlink", "chdir", "listxattr", "getxattr"), _look
    )
    wrappers |= dict.fromkeys(("chmod", "chown", "utime", "truncate", "setxattr"), _change)
    wrappers["system"] = lambda original, command: original(commands.for_the_trial(command))
    functions = [_Function(os, name, wrapper) for name, wrapper in wrappers.items() if hasattr(os, name)]
    functions += [_Function(io, "open", _open), _Function(glob, "iglob", _glob)]
    _replace_everywhere({id(function._original): function for function in functions})
    os.supports_follow_symlinks.update(one for one in functions if one._original in os.supports_follow_symlinks)

    vars(shutil).update(_use_fd_functions=False, _rmtree_impl=vars(shutil)["_rmtree_unsafe"])  # so it goes by paths
    program.wrap(subprocess.Popen, "__init__", commands.start)
    program.wrap(pathlib.Path, "glob", functools.partial(_path_glob, ""))
    program.wrap(pathlib.Path, "rglob", functools.partial(_path_glob, "**"))
    program.wrap(importlib.machinery.SourceFileLoader, "get_code", _get_code)


def _replace_everywhere(by_id: dict[int, _Function]) -> None:
    holders: list[Any] = [
        module for name, module in sys.modules.items() if name not in ("posix", "_io") and module is not None
    ]
    holders += [value for module in (pathlib, glob) for value in vars(module).values() if isinstance(value, type)]
    for holder in [*holders, builtins]:
        for name, value in list(vars(holder).items()):
            if function := by_id.get(id(value.__func__ if isinstance(value, staticmethod) else value)):
                setattr(holder, name, function)


def _path_glob(depth: str, original: Any, folder: Any, pattern: Any, **options: Any) -> Any:
    with paths.unhooked():
        paths.list_pattern(os.path.join(folder, depth, pattern))
    return original(folder, pattern, **options)


def _get_code(original: Any, loader: Any, module: str) -> Any:
    with paths.unhooked():
        if name := paths.in_view(loader.path):
            paths.list_use("file", name)
    return original(loader, module)
