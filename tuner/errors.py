"""This module defines the exceptions that tuner raises on purpose, and helpers for their messages.

The hooks load it in a program's own environment, so it keeps to Python 3.9.
"""

from __future__ import annotations

import difflib
import errno
import importlib.util
import os
from collections.abc import Iterable
from typing import Union

KeyPath = tuple[Union[str, int], ...]  # noqa: UP007
# As in pyproject.toml. pip holds to that only when the extra is asked for, and many have these installed already.
OLDEST = {"transformers": "5.17", "peft": "0.20", "datasets": "5.0"}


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


class Interrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM ended the work, and what was done is saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number  # as a shell reports a death by signal


def suggest(word: object, valid: Iterable[str]) -> str:
    """Return a hint that suggests the nearest valid word, or else lists all of them."""
    options = sorted(valid)
    near = difflib.get_close_matches(str(word).lower(), options, n=1)
    return f"Did you mean '{near[0]}'?" if near else f"Valid: {', '.join(options)}."


def listing(lines: list[str], most: int = 20) -> str:
    """Format indented lines for a message. Past `most` lines, give only a count of the rest."""
    rest = [f"and {len(lines) - most} more"] if len(lines) > most else []
    return "".join(f"\n  {line}" for line in lines[:most] + rest)


def first_line(error: object) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def is_disk_full(error: BaseException) -> bool:
    # safetensors, torch and pyarrow raise their own types, with the system's words inside.
    words = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), os.strerror(errno.EFBIG))
    return any(phrase in str(error) for phrase in words)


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
