"""Implement `tuner.report` and the checkpoint functions, through which a training function talks to its runner.

The hooks load this module in a program's own environment, so it keeps to the standard library of Python 3.9.
"""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import os
import shutil
import socket
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn, Protocol

SOCKET_VARIABLE = "TUNER_SOCKET"
TRIAL_DIR_VARIABLE = "TUNER_TRIAL_DIR"
DRAFT_PREFIX = ".saving-"
LAST_MODEL_FILE = ".ended_with_step"
"""In a trial's folder, the step of the model with which the program's training ended."""
SECOND_COPIES_FILE = ".second_copies"
"""In a trial's folder, the paths of the files in which the program has saved its last checkpoint again."""
NO_RESUME_FILE = ".no_resume"
"""A checkpoint with this file holds a model, but the training cannot go on from it."""


class TrialStopped(SystemExit):
    """`report` raises this to end a trial. `except Exception` lets it pass, and `finally` blocks run."""


class Session(Protocol):
    def report(self, metrics: dict[str, float], checkpoint: Path | None) -> None: ...

    def last_checkpoint(self) -> Path | None: ...

    def note(self, kind: str, text: str) -> None:
        """Tell the user, once for each kind."""

    def drafts_folder(self) -> Path | None:
        """Return a folder from which a checkpoint can be kept without a copy, or None."""

    def trial_dir(self) -> Path: ...

    def start_over(self, difference: str) -> NoReturn:
        raise TrialStopped


class _Standalone(Session):
    """The session outside a search, which only logs reports."""

    def note(self, kind: str, text: str) -> None:
        warnings.warn(text, stacklevel=3)  # which Python shows once

    def report(self, metrics: dict[str, float], checkpoint: Path | None) -> None:
        logging.getLogger("tuner").info(" ".join(f"{name}={value:.6g}" for name, value in metrics.items()))

    def last_checkpoint(self) -> Path | None:
        return None

    def drafts_folder(self) -> Path | None:
        return None

    def trial_dir(self) -> Path:
        return _standalone_folder()


@functools.cache
def _standalone_folder() -> Path:
    Path("runs").mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("trial-%Y%m%d-%H%M%S-"), dir="runs")).absolute()
    shutil.copymode("runs", folder)  # a temporary folder is its owner's alone
    return folder


class _Child:
    """The session in a program started by `command:`. Each call waits for a reply, so a checkpoint is copied whole."""

    def report(self, metrics: dict[str, float], checkpoint: Path | None) -> None:
        if os.environ.get("RANK", "0") != "0":
            return
        if not ask_worker({"metrics": metrics, "checkpoint": checkpoint and str(checkpoint)}):
            raise TrialStopped

    def last_checkpoint(self) -> Path | None:
        folder = ask_worker({"last_checkpoint": True})
        return Path(folder) if folder else None

    def drafts_folder(self) -> Path | None:
        folder = ask_worker({"drafts_folder": True})
        return Path(folder) if folder else None

    def trial_dir(self) -> Path:
        return Path(os.environ[TRIAL_DIR_VARIABLE])

    def note(self, kind: str, text: str) -> None:
        ask_worker({"note": [kind, text]})

    def start_over(self, difference: str) -> NoReturn:
        ask_worker({"start_over": difference})
        raise TrialStopped


def ask_worker(question: dict[str, Any]) -> Any:
    """Send a question from a program to the worker that runs it. The answer is None once the trial is stopped."""
    with contextlib.suppress(ConnectionError), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ[SOCKET_VARIABLE])
        connection.sendall(json.dumps(question).encode() + b"\n")
        with connection.makefile("rb") as stream:
            return json.loads(stream.readline() or "null")
    return None


_active: Session | None = None


@contextlib.contextmanager
def use(session: Session) -> Iterator[None]:
    global _active
    before = _active
    _active = session
    try:
        yield
    finally:
        _active = before


def _current() -> Session:
    if _active is not None:
        return _active
    return _Child() if SOCKET_VARIABLE in os.environ else _Standalone()


def is_in_a_search() -> bool:
    return not isinstance(_current(), _Standalone)


def note(kind: str, text: str) -> None:
    """Tell the user, once for each kind."""
    _current().note(kind, text)


def start_over(difference: str = "") -> NoReturn:
    """End this attempt, and have the trial train from the start. `difference` is what its resume has changed."""
    _current().start_over(difference)


def as_number(value: Any) -> float | None:
    """Convert a Python, NumPy or one-element torch number to a plain one. Return None for anything else."""
    try:
        plain = value.item() if hasattr(value, "item") else value
        if isinstance(plain, (str, bytes)):
            return None
        return plain if type(plain) is int else float(plain)
    except (TypeError, ValueError, RuntimeError):
        return None


def report(
    values: Mapping[str, Any] | None = None, /, *, checkpoint: str | os.PathLike[str] | None = None, **metrics: Any
) -> None:
    """Report the metrics of one epoch. Outside a search, this only logs them.

    Args:
        values: The metrics as a dict. Nested names are joined with `/`, and values that are not numbers are left out.
        checkpoint: A folder that holds this epoch's checkpoint. It is copied before this returns, so the next epoch
            may overwrite it.
        **metrics: The metrics as keywords, instead of `values` or in addition to it.

    Raises:
        TrialStopped: The search has stopped the trial. Let this end the training function.
        NotADirectoryError: `checkpoint` is not a folder.
    """
    metrics = {**(values or {}), **metrics}
    if strays := list(_not_numbers(metrics)):
        note("not a number", f"tuner.report passes over what is not a number: {', '.join(strays):.200}.")
    if checkpoint is not None and not Path(checkpoint).is_dir():
        raise NotADirectoryError(f"tuner.report: checkpoint must be a folder, and {checkpoint} is not one")
    _current().report(numbers_in(metrics), None if checkpoint is None else Path(checkpoint).absolute())


@contextlib.contextmanager
def new_checkpoint() -> Iterator[Path]:
    """Create a temporary folder to save a checkpoint into, for use in a `with` block.

    Pass the folder to `report`, which may move it into place instead of copying it.

    Yields:
        An empty folder, which is gone after the block.
    """
    folder = Path(tempfile.mkdtemp(prefix=DRAFT_PREFIX, dir=_current().drafts_folder()))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def last_checkpoint() -> Path | None:
    """Return the checkpoint that this trial should resume from.

    Returns:
        The checkpoint folder last given to `report` if the trial is resuming, or else None. Only read from it.
    """
    return _current().last_checkpoint()


def trial_dir() -> Path:
    """Return a folder that no other trial writes to.

    Returns:
        The trial's own folder. Outside a search it is a new one under `runs/`.
    """
    return _current().trial_dir()


def numbers_in(values: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    """Return the numbers in another tool's report, which may hold anything. Nested names are joined with `/`."""
    found: dict[str, float] = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            found |= numbers_in(value, f"{prefix}{name}/")
        elif (number := as_number(value)) is not None:
            found[f"{prefix}{name}"] = number
    return found


def _not_numbers(values: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    """Yield the names of the values that are not numbers. None just means "no value", so it is skipped."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _not_numbers(value, f"{prefix}{name}/")
        elif value is not None and as_number(value) is None:
            yield f"{prefix}{name}"
