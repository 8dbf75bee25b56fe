"""Hooks for the libraries that open files from native code, which Python's `open` does not see."""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import re
import shutil
import tempfile
from typing import Any

from .. import program
from . import paths

# These open files from native code. Each has the position and the name of its path argument, and what it does there.
NATIVE = {
    "torch.serialization": [("save", 1, "f", "save"), ("load", 0, "f", "r")],
    "torch.jit._script": [
        ("torch._C.ScriptModule.save", 1, "filename", "save"),
        ("torch._C.ScriptFunction.save", 1, "filename", "save"),
    ],
    "torch.export": [("save", 1, "f", "save"), ("load", 0, "f", "r")],
    "torch.jit._serialization": [("load", 0, "f", "r")],
    "safetensors": [("serialize_file", 1, "filename", "save"), ("safe_open", 0, "filename", "r")],
    "tokenizers": [
        ("Tokenizer.save", 1, "path", "w"),
        ("Tokenizer.from_file", 0, "path", "r"),
        ("Tokenizer.train", 1, "files", "r"),
        ("models.BPE.read_file", 0, "vocab", "r"),
        ("models.BPE.read_file", 1, "merges", "r"),
        ("models.WordPiece.read_file", 0, "vocab", "r"),
    ],
    "sentencepiece": [("SentencePieceProcessor.LoadFromFile", 1, "arg", "r")],
    "pyarrow": [
        ("memory_map", 0, "path", "r"),
        ("OSFile", 0, "path", "mode"),
        ("input_stream", 0, "source", "r"),
        ("output_stream", 0, "source", "w"),
    ],
    "pyarrow.parquet.core": [
        ("ParquetWriter.__init__", 1, "where", "w"),
        ("ParquetFile.__init__", 1, "source", "r"),
        ("read_table", 0, "source", "r"),
    ],
    "pyarrow.csv": [("write_csv", 1, "output_file", "w"), ("read_csv", 0, "input_file", "r")],
    "h5py._hl.files": [("File.__init__", 1, "name", "mode")],
    "soundfile": [("SoundFile.__init__", 1, "file", "mode")],
    "sqlite3.dbapi2": [("connect", 0, "database", "r+")],
}
_MOST_PARTS = 100
_users_file_loaded_last: Any = None
first_rates: list[Any] = []
"""The rates with which this process's optimizers were made, before a schedule that is written by hand."""


def hook_native(module: Any) -> None:
    for name, position, keyword, mode in NATIVE[module.__name__]:
        *classes, function = name.split(".")
        owner = functools.reduce(getattr, classes, module)
        original = inspect.getattr_static(owner, function)
        program.wrap(owner, function, functools.partial(_call_native, position, keyword, mode))
        if isinstance(original, staticmethod):
            setattr(owner, function, staticmethod(getattr(owner, function)))
        elif isinstance(original, type):
            setattr(owner, function, _class_like(original, getattr(owner, function)))


def _class_like(original: type, make: Any) -> type:
    """Return a stand-in for a native class, whose constructor cannot be wrapped in place."""

    class Like(type):
        def __call__(cls, *arguments: Any, **options: Any) -> Any:
            return make(*arguments, **options)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, original)

    return Like(original.__name__, (), {})


def _call_native(position: int, keyword: str, mode: str, original: Any, *arguments: Any, **options: Any) -> Any:
    if mode == "mode":
        mode = options.get("mode") or (arguments[position + 1] if len(arguments) > position + 1 else "r")
    with paths.unhooked():
        if len(arguments) > position:
            arguments = (*arguments[:position], _native_target(arguments[position], mode), *arguments[position + 1 :])
        elif keyword in options:
            options[keyword] = _native_target(options[keyword], mode)
    return original(*arguments, **options)


def _native_target(path: Any, mode: str) -> Any:
    if isinstance(path, list):
        return [_native_target(one, mode) for one in path]
    is_no_file = isinstance(path, str) and (path == ":memory:" or re.match(r"file:|\w+://", path))
    return path if is_no_file else paths.to_open(path, mode)


def hook_vocabularies(module: Any) -> None:
    def save(original: Any, model: Any, folder: str, *rest: Any, **options: Any) -> list[str]:
        with tempfile.TemporaryDirectory() as draft:
            files = original(model, draft, *rest, **options)
            return [shutil.copyfile(file, os.path.join(folder, os.path.basename(file))) for file in files]

    program.wrap(module.models.Model, "save", save)


def hook_loading(module: Any) -> None:
    def load(original: Any, f: Any, *rest: Any, **options: Any) -> Any:
        global _users_file_loaded_last
        loaded = original(f, *rest, **options)
        path = f if isinstance(f, (str, os.PathLike)) else getattr(f, "name", None)
        with paths.unhooked():
            name = paths.in_view(paths.to_read(path))
            is_the_users = name is not None and paths.view.is_users(name)
        _users_file_loaded_last = path if is_the_users and _holds_an_optimizer(loaded) else None
        return loaded

    program.wrap(module, "load", load)


def _holds_an_optimizer(state: Any, depth: int = 3) -> bool:
    if isinstance(state, dict) and "param_groups" in state:
        return True
    if depth == 0 or not isinstance(state, (dict, list, tuple)):
        return False
    parts = state.values() if isinstance(state, dict) else state
    return any(_holds_an_optimizer(part, depth - 1) for part in itertools.islice(parts, _MOST_PARTS))


def hook_optimizers(module: Any) -> None:
    """Note that training has begun, and refuse a training that takes its optimizer's state from one of the user's."""

    def make(original: Any, optimizer: Any, *arguments: Any, **options: Any) -> None:
        original(optimizer, *arguments, **options)
        paths.has_an_optimizer = True
        first_rates.extend(group.get("lr") for group in optimizer.param_groups)

    def load_state(original: Any, *arguments: Any, **options: Any) -> None:
        if _users_file_loaded_last and not program.knows_tuner():
            paths.refuse_checkpoint(_users_file_loaded_last)
        original(*arguments, **options)

    program.wrap(module.Optimizer, "__init__", make)
    program.wrap(module.Optimizer, "load_state_dict", load_state)


def hook_data_files(module: Any) -> None:
    """List the files that `datasets` is given, which it does not open once it has a cache of them."""

    def resolve(original: Any, *arguments: Any, **options: Any) -> Any:
        files = original(*arguments, **options)
        with paths.unhooked():
            for path in files:
                _native_target(path, "r")
        return files

    program.wrap(module, "resolve_pattern", resolve)
