"""`tuner.report` and its checkpoints: what a training function says to whoever runs it."""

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
from typing import Any, Protocol

SOCKET_VARIABLE = "TUNER_SOCKET"
TRIAL_DIR_VARIABLE = "TUNER_TRIAL_DIR"
DRAFT_PREFIX = ".saving-"


class TrialStopped(SystemExit):
    """Raised inside `report` to end a trial. `except Exception` lets it pass; `finally` blocks run."""


class Session(Protocol):
    def report(self, metrics: dict[str, float], checkpoint: Path | None) -> None: ...

    def last_checkpoint(self) -> Path | None: ...

    def note(self, kind: str, text: str) -> None:
        """Tell the user, once for each kind."""

    def drafts_folder(self) -> Path | None:
        """Where a checkpoint can be kept from without a copy, if anywhere."""

    def trial_dir(self) -> Path: ...


class _Standalone:
    """Outside a search."""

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
    """In a program started by `command:`. Each call waits for its answer, so a checkpoint is copied whole."""

    def report(self, metrics: dict[str, float], checkpoint: Path | None) -> None:
        if os.environ.get("RANK", "0") != "0":
            return
        if not self._ask({"metrics": metrics, "checkpoint": checkpoint and str(checkpoint)}):
            raise TrialStopped

    def last_checkpoint(self) -> Path | None:
        folder = self._ask({})
        return Path(folder) if folder else None

    def drafts_folder(self) -> Path | None:
        return None

    def trial_dir(self) -> Path:
        return Path(os.environ[TRIAL_DIR_VARIABLE])

    def note(self, kind: str, text: str) -> None:
        self._ask({"note": [kind, text]})

    def _ask(self, question: dict[str, Any]) -> Any:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rwb") as stream:
            connection.connect(os.environ[SOCKET_VARIABLE])
            stream.write(json.dumps(question).encode() + b"\n")
            stream.flush()
            return json.loads(stream.readline() or "null")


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


def as_number(value: Any) -> float | None:
    """A Python, NumPy or one-element torch number as a plain one; None for anything else."""
    try:
        plain = value.item() if hasattr(value, "item") else value
        if isinstance(plain, str | bytes):
            return None
        return plain if type(plain) is int else float(plain)
    except (TypeError, ValueError, RuntimeError):
        return None


def report(
    values: Mapping[str, Any] | None = None, /, *, checkpoint: str | os.PathLike[str] | None = None, **metrics: Any
) -> None:
    """Report one epoch. In a search this ends the function if the trial is stopped; outside one it only logs.

    Metrics are keywords, or a dict, or both. Nested names are joined with `/`, and what is no number is left out.
    `checkpoint` is a folder. It is copied before this returns, so the next epoch may overwrite it.
    """
    metrics = {**(values or {}), **metrics}
    if strays := list(_not_numbers(metrics)):
        _current().note("not a number", f"tuner.report passes over what is not a number: {', '.join(strays):.200}.")
    if checkpoint is not None and not Path(checkpoint).is_dir():
        raise NotADirectoryError(f"tuner.report: checkpoint must be a folder, and {checkpoint} is not one")
    _current().report(numbers_in(metrics), None if checkpoint is None else Path(checkpoint).absolute())


@contextlib.contextmanager
def new_checkpoint() -> Iterator[Path]:
    """An empty folder to save into and give to `report`, which may move it into place and so spare the copy.

    It is gone after the block.
    """
    folder = Path(tempfile.mkdtemp(prefix=DRAFT_PREFIX, dir=_current().drafts_folder()))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def last_checkpoint() -> Path | None:
    """The folder last given to `report` if this trial is going on after a stop, else None. Only read from it."""
    return _current().last_checkpoint()


def trial_dir() -> Path:
    """Return a folder that no other trial writes to. Outside a search it is a new one under `runs/`."""
    return _current().trial_dir()


def numbers_in(values: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    """The numbers in another tool's report, which may hold anything. Nested names are joined with `/`."""
    found: dict[str, float] = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            found |= numbers_in(value, f"{prefix}{name}/")
        elif (number := as_number(value)) is not None:
            found[f"{prefix}{name}"] = number
    return found


def _not_numbers(values: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    """None says that there is no value, so it needs no word."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _not_numbers(value, f"{prefix}{name}/")
        elif value is not None and as_number(value) is None:
            yield f"{prefix}{name}"
