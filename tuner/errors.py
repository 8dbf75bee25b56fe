"""Define the exceptions that tuner raises on purpose, and recognise those of other libraries.

The hooks load it in a program's own environment, so it keeps to Python 3.9.
"""

from __future__ import annotations

import difflib
import errno
import importlib.util
import os
import re
from collections.abc import Iterable
from typing import Literal, Union

KeyPath = tuple[Union[str, int], ...]  # noqa: UP007
# As in pyproject.toml. pip holds to that only when the extra is asked for, and many have these installed already.
OLDEST = {"transformers": "5.17", "peft": "0.20", "datasets": "5.0"}

ForeignFault = Literal["full disk", "shared memory", "no memory", "no GPU memory", "broken GPU", "lost peer"]
_NO_GPU_MEMORY = (
    r"(CUDA|HIP|MPS backend|XPU)( error:)? out of memory|CUBLAS_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED: Out of memory"
)
# safetensors and pyarrow raise types of their own, with the system's words inside. torch.save has words of its own.
_NO_SPACE = "|".join(os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
_SIGNS: dict[ForeignFault, str] = {
    "full disk": rf"{_NO_SPACE}|unexpected pos \d+ vs \d+|PytorchStreamWriter failed writing",
    "shared memory": r"\bshm\b|shared memory|</torch_",  # running out of that is the config's fault, not the disk's
    "no memory": r"\b(_Array)?MemoryError|DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc",
    "no GPU memory": _NO_GPU_MEMORY,
    # After these, every CUDA call of the process may raise, or its memory may stay taken.
    "broken GPU": rf"{_NO_GPU_MEMORY}|\b(CUDA|HIP|cuDNN|NCCL) error|AcceleratorError|CU(BLAS|DNN|FFT|SPARSE)_"
    r"|device-side assert",
    "lost peer": r"(?i)gloo|nccl|connection|distnetworkerror",
}
_OF_A_NETWORK_DISK = (errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.EHOSTDOWN)


class TunerError(Exception):
    """An error that the user can act on. The command line prints it without a traceback."""

    exit_code = 1


class InputError(TunerError, ValueError):
    """A file, flag or setting is wrong."""

    exit_code = 2


class SettingError(InputError):
    """One setting is wrong. The code that read the file adds the file's name and the line."""

    def __init__(self, path: KeyPath, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path
        self.problem = problem

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.path))}: {self.problem}" if self.path else self.problem


class RayDied(TunerError):
    def __init__(self, part: str) -> None:
        super().__init__(
            f"Ray's {part} has died or stopped answering, as when its machine goes down or runs out of memory. "
            "No trial is blamed for that, and nothing is lost: the same command goes on from here."
        )


class StorageError(TunerError):
    """`search.storage` has gone on failing for longer than a passing error would."""

    def __str__(self) -> str:
        return (
            f"search.storage kept failing ({self.args[0]:.300}). "
            "No trial is blamed for that: once it works again, the same command goes on from here."
        )


class NoRoom(TunerError):
    """The disk is too small for the rest of the search, which has stopped before it is full."""


class Interrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM ended the work, and what was done is saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number  # as a shell reports a death by signal


def nearest_word(word: object, valid: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(str(word).lower(), sorted(valid), n=1)), None)


def suggest(word: object, valid: Iterable[str]) -> str:
    """Return a hint that suggests the nearest valid word, or else lists all of them."""
    options = sorted(valid)
    near = nearest_word(word, options)
    return f"Did you mean '{near}'?" if near else f"Valid: {', '.join(options)}."


def listing(lines: list[str], most: int = 20) -> str:
    """Format indented lines for a message. Past `most` lines, give only a count of the rest."""
    rest = [f"and {len(lines) - most} more"] if len(lines) > most else []
    return "".join(f"\n  {line}" for line in lines[:most] + rest)


def first_line(error: object) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def shows(fault: ForeignFault, error: object) -> bool:
    """Whether another library's error, or a traceback, is of this kind. Nothing else may go by an error's words."""
    return bool(re.search(_SIGNS[fault], str(error)))


def is_disk_full(error: object) -> bool:
    return shows("full disk", error) and not shows("shared memory", error)


def may_be_of_storage(error: BaseException, location: str) -> bool:
    """Whether the error is one of a network disk, or names this one."""
    return getattr(error, "errno", None) in _OF_A_NETWORK_DISK or location in str(error)


def require(extra: str, purpose: str, *modules: str) -> None:
    """Raise an InputError that names the install command, unless all the modules are installed and new enough."""
    command = f'In a clone of tuner, run: pip install ".[{extra}]"'
    missing = [module for module in modules if importlib.util.find_spec(module) is None]
    if missing:
        raise InputError(f"{purpose} needs {' and '.join(missing)}, from schedule-tuner[{extra}]. {command}")
    for module in set(modules) & set(OLDEST):
        _require_version(module, purpose, command)


def _require_version(module: str, purpose: str, command: str) -> None:
    from importlib import metadata

    from packaging.version import Version

    installed = metadata.version(module)
    if Version(installed).release < Version(OLDEST[module]).release:
        raise InputError(f"{purpose} needs {module} {OLDEST[module]} or later, and {installed} is too old. {command}")
