"""Send a Python program's file operations through the trial's `Overlay`, and list what it reads of the user's."""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import glob
import importlib.machinery
import io
import os
import pathlib
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from .. import session
from . import program
from .overlay import Overlay, is_within

READS_JOURNAL = "reads"
_MOST_READS = 20_000  # that one process lists
_SYSTEM = ("/dev", "/etc", "/proc", "/sys", "/usr")
_CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "XDG_CACHE_HOME", "TRITON_CACHE_DIR")
# What these packages write is meant to be shared.
_SHARERS = {"filelock", "wandb", "mlflow", "comet_ml", "clearml", "aim", "neptune", "swanlab", "trackio", "optuna"}
_SAVERS = {"save_pretrained", "save_checkpoint"}
_PYTHON = os.path.dirname(os.__file__)
_HOOKS = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_WORD = re.compile(r"""[^\s"'<>|;&=]+""")
# These open files from native code. Each has the position and the name of its path argument, and what it does there.
NATIVE = {
    "torch.serialization": [("save", 1, "f", "save"), ("load", 0, "f", "r")],
    "torch.jit._script": [("RecursiveScriptModule.save", 1, "f", "save")],
    "torch.jit._serialization": [("load", 0, "f", "r")],
    "safetensors": [("serialize_file", 1, "filename", "save"), ("safe_open", 0, "filename", "r")],
    "tokenizers": [("Tokenizer.save", 1, "path", "w"), ("Tokenizer.from_file", 0, "path", "r")],
    "sentencepiece": [("SentencePieceProcessor.LoadFromFile", 1, "arg", "r")],
    "pyarrow": [("memory_map", 0, "path", "r")],
    "pyarrow.parquet.core": [("ParquetWriter.__init__", 1, "where", "w"), ("read_table", 0, "source", "r")],
    "h5py._hl.files": [("File.__init__", 1, "name", "mode")],
    "soundfile": [("SoundFile.__init__", 1, "file", "mode")],
    "sqlite3.dbapi2": [("connect", 0, "database", "a")],
}
_HUB_FILE = re.compile(r"/models--([^/]+)/snapshots/([0-9a-f]{40})/")

hub_commits: dict[str, str] = {}
"""The commit of each model that this process has read from the Hub's cache."""
earlier_outputs: list[str] = []
"""The folders in which the user's own runs leave their checkpoints."""
_view: Overlay
_state = threading.local()
_listed: set[tuple[str, str]] = set()
_has_an_optimizer = False


@contextlib.contextmanager
def unhooked() -> Iterator[None]:
    """Let this thread see the disk as it is."""
    before = getattr(_state, "is_unhooked", False)
    _state.is_unhooked = True
    try:
        yield
    finally:
        _state.is_unhooked = before


# Which paths, and whose calls


def _is_library(path: str) -> bool:
    is_installed = "/site-packages/" in path or "/dist-packages/" in path
    return is_installed or path.startswith((_PYTHON + os.sep, _HOOKS + os.sep, "<frozen"))


def _is_left_alone(path: str) -> bool:
    """Whether a path belongs to the system, a cache, a temporary folder or the search."""
    caches = [os.environ[name] for name in _CACHE_VARIABLES if os.environ.get(name)]
    folders = [*_SYSTEM, *caches]
    for parent, prefix in ((os.path.expanduser("~"), "."), (tempfile.gettempdir(), tempfile.gettempprefix())):
        if path.startswith(os.path.join(parent, prefix)):
            folders.append(os.path.join(parent, path[len(parent) :].strip(os.sep).partition(os.sep)[0]))
    if is_within(path, _view.project):  # which may itself lie in one of them
        folders = [folder for folder in folders if not is_within(_view.project, folder)]
    if is_within(path, _view.trial_dir) or is_within(path, os.path.dirname(os.environ[program.BRIEF_VARIABLE])):
        return True
    if is_within(path, program.brief().run_folder) and not is_within(_view.project, program.brief().run_folder):
        return True
    return not _view.output_around(path) and any(is_within(path, folder) for folder in folders)


def _in_view(path: Any, dir_fd: int | None = None, follows: bool = True) -> str | None:
    """Return the path as the overlay names it, or None if the overlay has nothing to do with it."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        return None
    name = os.fsdecode(path)
    if not name or "\0" in name or _is_library(name):
        return None
    if dir_fd is not None:
        name = os.path.join(f"/proc/self/fd/{dir_fd}", name)
    elif name.startswith(("/dev/", "/proc/")) and not is_within(name, _view.project):  # as /dev/stdout, which is a link
        return None
    folder, last = os.path.split(name.rstrip(os.sep))
    if follows or last in ("", ".", ".."):
        name = os.path.realpath(name)
    else:
        name = os.path.join(os.path.realpath(folder), last)
    return None if _is_library(name) or _is_left_alone(name) else name


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _libraries_calling() -> set[str]:
    """Return the installed packages that stand between the user's own code and this call."""
    packages = set()
    for frame in _frames():
        file = frame.f_code.co_filename
        if not _is_library(file):
            break
        if "-packages/" in file and not file.startswith(_HOOKS):
            packages.add(frame.f_globals.get("__name__", "").partition(".")[0])
    return packages


def _may_redirect() -> bool:
    return not program.knows_tuner() and not _SHARERS & _libraries_calling()


def _is_saving_a_model() -> bool:
    return any(frame.f_code.co_name in _SAVERS for frame in _frames())


def _list_read(kind: str, path: str) -> None:
    if (kind, path) in _listed or len(_listed) >= _MOST_READS:
        return
    if kind == "pattern" and _view.output_around(path):  # where a program looks for its last checkpoint
        return
    _listed.add((kind, path))
    if not _SHARERS & _libraries_calling():
        program.append(READS_JOURNAL, [kind, path])


# Where an operation goes


def _found(path: Any, dir_fd: int | None = None, follows: bool = True) -> Any:
    name = _in_view(path, dir_fd, follows)
    found = name and _find(name)
    return path if found == name else found


def _find(name: str) -> str:
    return name if program.knows_tuner() else _view.find(name)


def _target(path: Any, mode: str, dir_fd: int | None = None, may_link: bool = False) -> Any:
    """Return the path to open in this mode, which is one of `open`'s, or `save` for a file of tensors."""
    name = _in_view(path, dir_fd)
    if isinstance(path, (str, os.PathLike)) and (of_the_hub := _HUB_FILE.search(os.fsdecode(path))):
        hub_commits[of_the_hub[1].replace("--", "/")] = of_the_hub[2]
    if name is None:
        return path
    target = _find(name)
    is_a_file = os.path.isfile(target)
    keeps_content = not ("w" in mode or mode == "save")
    if keeps_content and target == name and is_a_file and _view.is_users(name) and not mode.startswith(("a", "x")):
        _list_read("file", name)
    is_special = os.path.exists(target) and not is_a_file
    if is_special or not re.search("[wax+]", mode):
        return path if target == name else target
    if not _may_redirect():
        return path
    if keeps_content:
        target = _view.for_update(name)
    else:
        is_model = _is_saving_a_model() or (mode == "save" and _has_an_optimizer)  # sooner, tensors are a cache
        target = _view.for_writing(name, is_model, may_link)
    _note_if_users(name, path)
    return path if target == name else target


def _note_if_users(name: str, path: Any) -> None:
    if os.path.isfile(name) and _view.is_users(name) and ("changed", "") not in _listed:
        _listed.add(("changed", ""))
        session.note(
            "moved output",
            f"The program changes {os.fsdecode(path)}. A trial does so in its own folder, and yours stay as they are.",
        )


def _open(original: Any, file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
    if opener := options.get("opener"):  # which is the program's code, and calls `os.open`
        _state.is_unhooked = False
        return original(file, mode, *rest, **{**options, "opener": opener})
    return original(_target(file, mode, may_link="+" not in mode), mode, *rest, **options)


def _os_open(original: Any, path: Any, flags: int, *rest: Any, dir_fd: int | None = None, **options: Any) -> Any:
    mode = "r"
    if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
        mode = "w" if flags & os.O_TRUNC and not flags & os.O_EXCL else "a"
    return original(_target(path, mode, dir_fd), flags, *rest, dir_fd=dir_fd, **options)


def _look(original: Any, path: Any, *rest: Any, **options: Any) -> Any:
    follows = options.get("follow_symlinks", original.__name__ not in ("lstat", "readlink"))
    return original(_found(path, options.get("dir_fd"), follows), *rest, **options)


def _change(original: Any, path: Any, *rest: Any, **options: Any) -> Any:
    """Change a file's mode, times or length, which on one of the user's takes a copy."""
    name = _in_view(path, options.get("dir_fd"), options.get("follow_symlinks", True))
    if name is None or not _may_redirect():
        return original(path, *rest, **options)
    target = _view.for_update(name)
    return None if _view.is_users(target) and target == name else original(target, *rest, **options)


def _names(path: Any) -> list[str] | None:
    name = _in_view(path)
    if name and _is_the_programs_own_listing():
        _list_read("pattern", os.path.join(glob.escape(name), "*"))
    if name is None and isinstance(path, (str, os.PathLike)) and os.path.realpath(path) == _view.trial_dir:
        name = _view.trial_dir
    if name is None or isinstance(path, bytes) or program.knows_tuner():
        return None
    return _view.names(name)


def _is_the_programs_own_listing() -> bool:
    """Whether the user's code lists a folder, itself or by `os.walk` or `Path.iterdir`."""
    for frame in _frames():
        file = frame.f_code.co_filename
        if not _is_library(file):
            return True
        if not file.startswith(_HOOKS) and frame.f_code.co_name not in ("iterdir", "walk", "_walk"):
            return False
    return False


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


def _to_change(path: Any, dir_fd: int | None) -> str | None:
    """Return the overlay's name for an entry that is made, moved or removed, or None if it has no say in that."""
    name = _in_view(path, dir_fd, follows=False)
    if name is None and dir_fd is None and os.path.realpath(os.fsdecode(path)) == _view.trial_dir:
        name = _view.trial_dir
    return name if name and _may_redirect() else None


def _mkdir(original: Any, path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
    if name := _to_change(path, dir_fd):
        _view.make_folder(name, mode, _is_saving_a_model())
        return
    name = _in_view(path, dir_fd, follows=False)
    if name and os.path.isdir(_view.find(os.path.dirname(name))):  # for a tracker, in a folder of the trial's alone
        os.makedirs(os.path.dirname(name), exist_ok=True)
    original(path, mode, dir_fd=dir_fd)


def _unlink(original: Any, path: Any, *, dir_fd: int | None = None) -> None:
    if name := _to_change(path, dir_fd):
        _view.remove(name)
        _note_if_users(name, path)
    else:
        original(path, dir_fd=dir_fd)


def _rmdir(original: Any, path: Any, *, dir_fd: int | None = None) -> None:
    if name := _to_change(path, dir_fd):
        _view.remove_folder(name)
    else:
        original(path, dir_fd=dir_fd)


def _rename(original: Any, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None) -> None:
    source, target = _to_change(src, src_dir_fd), _to_change(dst, dst_dir_fd)
    if not (source or target):
        original(src, dst, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)
        return
    if source == target:
        return
    found = _view.find(source) if source else os.fsdecode(src)
    if os.path.isdir(found) and not os.path.islink(found):
        _move_folder(source or found, target or os.fsdecode(dst))
        return
    if target and not os.path.isdir(_view.find(os.path.dirname(target))):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fsdecode(dst))
    if target and os.path.isdir(_view.find(target)) and not os.path.islink(_view.find(target)):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fsdecode(dst))
    is_model = _is_saving_a_model() or bool(source and not os.path.lexists(source))
    taken = _view.take(source) if source else found
    if target:
        _view.move_in(taken, target, is_model)
        _note_if_users(target, dst)
    else:
        shutil.move(taken, os.fsdecode(dst))


def _move_folder(source: str, target: str) -> None:
    """Move a folder entry by entry, as some may be the user's and some the trial's."""
    _state.is_unhooked = False
    if os.path.isdir(target):
        os.rmdir(target)
    os.mkdir(target)
    for name in os.listdir(source):
        os.rename(os.path.join(source, name), os.path.join(target, name))
    os.rmdir(source)


def _link(original: Any, src: Any, dst: Any, *rest: Any, **options: Any) -> None:
    is_hard = original.__name__ == "link"
    source = _in_view(src) if is_hard else None
    target = _to_change(dst, options.get("dir_fd", options.get("dst_dir_fd")))
    if target and os.path.lexists(_view.find(target)):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fsdecode(dst))
    if target and not is_hard:
        meant = os.path.join(os.path.dirname(target), os.fsdecode(src))
        dst = _view.for_writing(target)
        src = src if dst == target and _found(meant) == meant else _found(meant)
    elif target:
        dst = _view.for_writing(target)
    if source and _view.is_users(source) and _may_redirect():  # a link would let the trial write to it
        shutil.copy(_view.find(source), dst)
    else:
        original(_found(src) if is_hard else src, dst, *rest, **options)


def _glob(original: Any, pattern: Any, *rest: Any, **options: Any) -> Any:
    name = _in_view(os.path.join(options.get("root_dir") or "", os.fsdecode(pattern)))
    if name and not _libraries_calling():
        _list_read("pattern", name)
    _state.is_unhooked = False
    return original(pattern, *rest, **options)


def _for_another_program(word: Any) -> Any:
    """Return the trial's own version of a file that a command names, since only Python sees the overlay."""
    name = _in_view(word)
    if name in _view.outputs and _view.find(name) == name:
        return _view.own(name) if os.path.isdir(_view.own(name)) and os.listdir(_view.own(name)) else word
    found = _target(word, "r") if name else word
    return found if found != word and os.path.exists(found) else word


def _command(command: Any) -> Any:
    if isinstance(command, str):
        return _WORD.sub(lambda match: _for_another_program(match[0]), command)
    if isinstance(command, (list, tuple)):
        return [_for_another_program(word) for word in command]
    return command


def _popen(original: Any, self: Any, args: Any, *rest: Any, **options: Any) -> None:
    if not options.get("cwd"):
        with unhooked():
            args = _command(args)
    original(self, args, *rest, **options)


# Installing


class _Function:
    """A stand-in for a built-in function. Like that, it is no method when a class holds it, and pickles by name."""

    def __init__(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        self._original = getattr(owner, name)
        self._wrapper = wrapper
        functools.update_wrapper(self, self._original, updated=())
        self.__module__ = owner.__name__

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if getattr(_state, "is_unhooked", False):
            return self._original(*arguments, **options)
        _state.is_unhooked = True
        try:
            return self._wrapper(self._original, *arguments, **options)
        finally:
            _state.is_unhooked = False

    def __reduce__(self) -> str:
        return self._original.__name__


def install() -> None:
    """Replace Python's file functions, wherever they have been bound so far."""
    global _view
    brief = program.brief()
    _view = Overlay(brief.project, str(session.trial_dir()), brief.began)
    for asked, own in brief.outputs.items():
        replace_output(asked, own)
    program.journal(READS_JOURNAL).open("a").close()
    tempfile.gettempdir()  # which tries a file the first time

    wrappers: dict[str, Callable[..., Any]] = {"open": _os_open, "listdir": _listdir, "scandir": _scandir}
    wrappers |= {"mkdir": _mkdir, "rmdir": _rmdir, "unlink": _unlink, "remove": _unlink}
    wrappers |= {"rename": _rename, "replace": _rename, "link": _link, "symlink": _link}
    wrappers |= dict.fromkeys(("stat", "lstat", "access", "readlink", "chdir", "listxattr", "getxattr"), _look)
    wrappers |= dict.fromkeys(("chmod", "chown", "utime", "truncate", "setxattr"), _change)
    wrappers["system"] = lambda original, command: original(_command(command))
    functions = [_Function(os, name, wrapper) for name, wrapper in wrappers.items() if hasattr(os, name)]
    functions += [_Function(io, "open", _open), _Function(glob, "iglob", _glob)]
    _replace_everywhere({id(function._original): function for function in functions})
    os.supports_follow_symlinks.update(one for one in functions if one._original in os.supports_follow_symlinks)

    vars(shutil).update(_use_fd_functions=False, _rmtree_impl=vars(shutil)["_rmtree_unsafe"])  # so it goes by paths
    program.wrap(subprocess.Popen, "__init__", _popen)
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
    with unhooked():
        name = _in_view(os.path.join(folder, depth, pattern))
        if name and not _libraries_calling():
            _list_read("pattern", name)
    return original(folder, pattern, **options)


def _get_code(original: Any, loader: Any, module: str) -> Any:
    with unhooked():
        if name := _in_view(loader.path):
            _list_read("file", name)
    return original(loader, module)


def hook_native(module: Any) -> None:
    for name, position, keyword, mode in NATIVE[module.__name__]:
        *classes, function = name.split(".")
        owner = functools.reduce(getattr, classes, module)
        program.wrap(owner, function, functools.partial(_call_native, position, keyword, mode))
        if classes and position == 0:
            setattr(owner, function, staticmethod(getattr(owner, function)))


def _call_native(position: int, keyword: str, mode: str, original: Any, *arguments: Any, **options: Any) -> Any:
    if mode == "mode":
        mode = options.get("mode") or (arguments[position + 1] if len(arguments) > position + 1 else "r")
    with unhooked():
        if len(arguments) > position:
            arguments = (*arguments[:position], _native_target(arguments[position], mode), *arguments[position + 1 :])
        elif keyword in options:
            options[keyword] = _native_target(options[keyword], mode)
    return original(*arguments, **options)


def _native_target(path: Any, mode: str) -> Any:
    is_no_file = isinstance(path, str) and (path == ":memory:" or re.match(r"file:|\w+://", path))
    return path if is_no_file else _target(path, mode)


def hook_optimizers(module: Any) -> None:
    def make(original: Any, *arguments: Any, **options: Any) -> None:
        global _has_an_optimizer
        _has_an_optimizer = True
        original(*arguments, **options)

    program.wrap(module.Optimizer, "__init__", make)


def hook_data_files(module: Any) -> None:
    """List the files that `datasets` is given, which it does not open once it has a cache of them."""

    def resolve(original: Any, *arguments: Any, **options: Any) -> Any:
        paths = original(*arguments, **options)
        with unhooked():
            for path in paths:
                _native_target(path, "r")
        return paths

    program.wrap(module, "resolve_pattern", resolve)


# For the trainers' hooks


def replace_output(asked: Any, own: Any) -> None:
    """Let a folder of the trial's stand for one of the program's output folders, in all its processes from now on."""
    with unhooked():
        folder = os.path.realpath(os.path.expanduser(asked))
        earlier_outputs.append(folder)
        if not is_within(folder, _view.trial_dir):
            _view.add_output(folder, os.fspath(own))


def own_checkpoint(path: Any) -> str | None:
    """Return where a checkpoint lies that the program wants to resume from, if this trial has saved it.

    One in the program's output folder is of an earlier run, and is passed over. Any other may be meant as the model to
    start from, so the search cannot go on.
    """
    with unhooked():
        found = os.path.realpath(_found(os.path.expanduser(path)))
        if is_within(found, _view.trial_dir) or is_within(found, os.path.realpath(program.brief().scratch)):
            return found
        is_an_output = _view.output_around(found) or any(is_within(found, folder) for folder in earlier_outputs)
    if not (is_an_output and program.is_on_one_machine()):
        program.refuse(
            f"it resumes from {os.fspath(path)}, whose own learning rate and schedule would replace each trial's. "
            "To start from those weights, load them as the model, and resume nothing"
        )
    session.note("not resumed", f"The program would resume from {os.fspath(path)}. A trial starts afresh instead.")
    return None
