"""Hooks for the libraries that open files from native code, which Python's `open` does not see."""

from __future__ import annotations

import functools
import re
from typing import Any

from .. import program
from . import paths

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
    with paths.unhooked():
        if len(arguments) > position:
            arguments = (*arguments[:position], _native_target(arguments[position], mode), *arguments[position + 1 :])
        elif keyword in options:
            options[keyword] = _native_target(options[keyword], mode)
    return original(*arguments, **options)


def _native_target(path: Any, mode: str) -> Any:
    is_no_file = isinstance(path, str) and (path == ":memory:" or re.match(r"file:|\w+://", path))
    return path if is_no_file else paths.to_open(path, mode)


def hook_optimizers(module: Any) -> None:
    def make(original: Any, *arguments: Any, **options: Any) -> None:
        paths.has_an_optimizer = True
        original(*arguments, **options)

    program.wrap(module.Optimizer, "__init__", make)


def hook_data_files(module: Any) -> None:
    """List the files that `datasets` is given, which it does not open once it has a cache of them."""

    def resolve(original: Any, *arguments: Any, **options: Any) -> Any:
        files = original(*arguments, **options)
        with paths.unhooked():
            for path in files:
                _native_target(path, "r")
        return files

    program.wrap(module, "resolve_pattern", resolve)
