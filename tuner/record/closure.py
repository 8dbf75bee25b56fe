"""A function object, as from a notebook, is fingerprinted by its code and every value that it takes to a worker."""

import contextlib
import dis
import functools
import hashlib
import io
import os
import pickle
import sys
import types
import uuid
from collections.abc import Callable, Iterator, MappingView
from pathlib import Path
from typing import Any

from tuner.record.sources import is_library

_MOST_TEXTS = 5000
_LONGEST_PATH = 1000


class Closure:
    def __init__(self, function: Callable[..., Any] | None) -> None:
        self.texts: set[str] = set()
        """The strings that the function refers to. Any of them may be the path of some data."""
        self.modules: set[Path] = set()
        """The files of the user's own modules, which a worker imports for itself."""
        self.digests = {name: self.digest(value) for name, value in _parts(function)} if function else {}
        """The digest of each part of the function, by a description of that part."""

    def digest(self, value: Any) -> str:
        digest = hashlib.sha256()
        try:
            _Pickler(types.SimpleNamespace(write=digest.update), self).dump(value)
        except Exception:  # what cannot be read cannot be shown to be the same
            return uuid.uuid4().hex
        return digest.hexdigest()[:24]

    def is_users_own(self, module_name: str | None) -> bool:
        """Whether a module is the user's, and note its file if a worker would import it."""
        module = sys.modules.get(module_name or "__main__")
        if module is None or module.__name__ == "__main__":
            return True
        file = getattr(module, "__file__", None)
        if file is None or is_library(file):
            return False
        self.modules.add(Path(file).absolute())
        return True


def _parts(function: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(function, functools.partial):
        yield from _parts(function.func)
        yield "the function's arguments", (function.args, function.keywords)
    elif isinstance(function, types.FunctionType):
        yield "the function's code", (function.__code__, function.__defaults__, function.__kwdefaults__)
        yield "the function's module", sys.modules.get(function.__module__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # the cell is empty
                yield f"`{name}`, which the function uses", cell.cell_contents
        for name in sorted(_names_in(function.__code__) & function.__globals__.keys()):
            yield f"`{name}`, which the function uses", function.__globals__[name]
    else:
        yield "the function", function


def _names_in(code: types.CodeType) -> set[str]:
    """Return the global names that some code reads. An attribute, as in `args.result`, is none."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return names.union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


class _Pickler(pickle.Pickler):
    """A pickler that writes equal bytes for equal values, in any process. They are never loaded."""

    def __init__(self, file: Any, closure: Closure) -> None:
        super().__init__(file, protocol=4)
        self._closure = closure
        self._seen: set[int] = set()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, str | os.PathLike):
            text = os.fspath(value)
            if isinstance(text, str) and len(text) < _LONGEST_PATH and len(self._closure.texts) < _MOST_TEXTS:
                self._closure.texts.add(text)
        elif isinstance(value, set | frozenset):  # whose order changes with the process
            return sorted(map(self._closure.digest, value))
        return None

    def reducer_override(self, value: Any) -> Any:
        content = self._content(value)
        return NotImplemented if content is None else (tuple, (content,))

    def _content(self, value: Any) -> list[Any] | None:
        if isinstance(value, types.CodeType):  # without its file and its line numbers
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, types.ModuleType):
            self._closure.is_users_own(value.__name__)
            return [value.__name__]
        if isinstance(value, types.MappingProxyType):
            return list(value.items())
        if isinstance(value, MappingView):
            return list(value)  # type: ignore[call-overload]
        if isinstance(value, io.TextIOBase):  # as sys.stdout
            return []
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property | functools.cached_property):
            return [value.fget if isinstance(value, property) else value.func]
        if isinstance(value, functools._lru_cache_wrapper):
            return [value.__wrapped__]
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):  # whose pickle has its address
            return [str(value.dtype), [*value.shape], value.detach().cpu().reshape(-1).view(torch.uint8).numpy()]
        if isinstance(value, types.FunctionType | type):
            return self._definition(value)
        return None

    def _definition(self, value: Any) -> list[Any] | None:
        is_own = self._closure.is_users_own(value.__module__)
        if not is_own and "<" not in value.__qualname__:
            return None if isinstance(value, type) else [value.__module__, value.__qualname__]  # a library's name
        if id(value) in self._seen:
            return [value.__qualname__]
        self._seen.add(id(value))
        if not isinstance(value, type):
            return list(_parts(value))
        members = [member for member in vars(value).items() if _is_written(*member)]
        return [value.__bases__, members, repr(getattr(value, "model_fields", None))]  # the last is pydantic's


def _is_written(name: str, member: Any) -> bool:
    """Whether a class has this member from its source, and not from Python's own bookkeeping."""
    is_slot = isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType)
    is_bookkeeping = name.endswith("__") or name in ("_abc_impl", "model_config")
    return isinstance(member, types.FunctionType) or not (is_bookkeeping or is_slot)
