"""The hooks for the Hugging Face Trainer and for Lightning share this: whether to act, and where a program may save."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import session

REPORTS_VARIABLE = "TUNER_HOOK_REPORTS"
FRESH_SEED_VARIABLE = "TUNER_FRESH_SEED"
MAX_EPOCHS_VARIABLE = "TUNER_MAX_EPOCHS"
LOGGED_VARIABLE = "TUNER_HOOK_FILE"
UNSHARED_VARIABLE = "TUNER_RUN_FOLDER_IS_UNSHARED"
_NO_RESUME_FILE = ".no_resume"


def is_in_a_trial() -> bool:
    """Say whether this process can reach the worker, which one on another machine cannot."""
    return os.path.exists(os.environ.get(session.SOCKET_VARIABLE, ""))


def knows_tuner() -> bool:
    """Say whether the program imports tuner. It then reports and saves as it sees fit."""
    return "tuner" in sys.modules


def may_report() -> bool:
    """Say whether a hook is to report. All ranks must answer alike, since they save and stop together."""
    ranks = os.environ.get("WORLD_SIZE", "1")
    is_on_one_machine = os.environ.get("LOCAL_WORLD_SIZE", os.environ.get("LOCAL_SIZE", ranks)) == ranks
    return bool(os.environ.get(REPORTS_VARIABLE)) and is_on_one_machine and is_in_a_trial() and not knows_tuner()


def begin_training() -> None:
    """Tell the worker that a score which has been printed so far is of the untrained model."""
    session.ask_worker({"training_begins": True})


def tell_of_move(asked: Any, own: Any) -> None:
    """Tell the worker that the trial has its own folder in place of this one, as `output.file` may lie in it."""
    session.ask_worker({"moved": [str(Path(folder).expanduser().resolve()) for folder in (asked, own)]})


def hold_output() -> None:
    """Have the worker hold back what is printed from now on, as the hook may report the same with more digits."""
    session.ask_worker({"hold": True})


def is_an_epoch(scores: dict[str, float]) -> bool:
    """Ask the worker whether these scores are what the search wants. If so, the program's output no longer counts."""
    return not knows_tuner() and bool(session.ask_worker({"offer": scores}))


def release_output() -> None:
    session.ask_worker({"hold": False})


def checkpoint_to_resume() -> Path | None:
    folder = session.last_checkpoint()
    if folder and not can_resume_from(folder):
        refuse_to_resume()
        return None
    return folder


def refuse_to_resume() -> None:
    """Tell the search that a pause would start this trial over."""
    session.ask_worker({"cannot_resume": True})


def mark_as_no_start(checkpoint: Path) -> None:
    """Mark a checkpoint that the program's first training could not go on from, such as one of its second."""
    (checkpoint / _NO_RESUME_FILE).touch()


def can_resume_from(checkpoint: Path) -> bool:
    return not (checkpoint / _NO_RESUME_FILE).exists()


def is_the_trials(path: Any) -> bool:
    return Path(path).expanduser().resolve().is_relative_to(session.trial_dir().resolve())


def _is_temporary(path: Path) -> bool:
    root = Path(tempfile.gettempdir()).resolve()
    if root not in path.parents:
        return False
    top = root / path.relative_to(root).parts[0]
    return top.name.startswith(tempfile.gettempprefix()) and not Path.cwd().is_relative_to(top)


def moved_into_trial(path: Any) -> Any:
    """Return the trial's own place for a path that the program wants to save to."""
    if not isinstance(path, (str, os.PathLike)) or is_the_trials(path):
        return path
    wanted = Path(path).expanduser().resolve()
    if wanted.name.startswith(session.DRAFT_PREFIX) or wanted.parent.name.startswith(session.DRAFT_PREFIX):
        return path
    if _is_temporary(wanted):
        return path
    session.note(
        "moved output",
        f"The program saves to {os.fspath(path)}. A trial saves to its own folder instead, and yours stays as it is.",
    )
    return str(session.trial_dir() / wanted.name)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace `owner.name`. The `wrapper` gets the original, and then the arguments of each call."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def call(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    setattr(owner, name, call)


def save_into_trial(owner: Any, method: str) -> None:
    """Make a method whose first argument is a path save into the trial's own folder."""
    parameter = list(inspect.signature(getattr(owner, method)).parameters)[1]

    def save(original: Any, self: Any, *arguments: Any, **options: Any) -> Any:
        if not knows_tuner():
            arguments = (*map(moved_into_trial, arguments[:1]), *arguments[1:])
            options.update({name: moved_into_trial(path) for name, path in options.items() if name == parameter})
        return original(self, *arguments, **options)

    wrap(owner, method, save)
