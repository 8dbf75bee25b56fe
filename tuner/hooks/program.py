"""What every hook needs: the trial's brief, the questions that it asks its worker, and a way to wrap a library."""

from __future__ import annotations

import functools
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from .. import session

BRIEF_VARIABLE = "TUNER_BRIEF"
SCORES_THE_TRAINING_SET = (
    "it evaluates on its training data, and would be ranked by how well it learns that by heart. "
    "Give it a dev set of other rows"
)
CANNOT_HOLD_OUT = (
    "it has no dev set, and none can be held out of its training data, which is not a plain set of rows with a loss. "
    "Give it a dev set"
)


@dataclass(frozen=True)
class Brief:
    """What the worker tells the hooks of one attempt. It reaches them as a JSON file."""

    project: str
    run_folder: str
    scratch: str
    """The worker's own folder, where a checkpoint of the search's is put to be resumed."""
    began: float
    """The time at which `tuner run` began. A file that is older is the user's."""
    search: str = ""
    """The search's name, which is that of its run folder."""
    trial: str = ""
    """The name of this trial, pilot or check."""
    outputs: dict[str, str] = field(default_factory=dict)
    """The program's output folders that its config names, each with the trial's folder that replaces it."""
    max_epochs: int = 1
    metrics: list[str] = field(default_factory=list)
    searched: dict[str, str] = field(default_factory=dict)
    """The searched keys, each with the name under which a trainer would have it."""
    values: dict[str, Any] = field(default_factory=dict)
    """The trial's values, under those names."""
    replaces: dict[str, Any] = field(default_factory=dict)
    """What a program has in their place if it does not take them in."""
    is_a_script: bool = False
    """Whether the program gets no flags and no file, so that the hook is to set `values` whatever it has."""
    only_in_trials: dict[str, Any] = field(default_factory=dict)
    own_schedule: dict[str, Any] = field(default_factory=dict)
    """When the user's own run evaluates and saves, in the Trainer's arguments."""
    fresh_seed: int | None = None
    reports: bool = True
    """Whether hooks report the scores, which they do unless `output` says where those are."""
    trusts_dev_set: bool = False
    may_hold_out: bool = True
    may_choose_split: bool = True
    shares_run_folder: bool = True
    pilot_share: float = 1.0
    """Below 1, the hook is to make a pilot of the training, on about this share of its data."""
    is_scored_by_loss: bool = True
    """Whether a pilot needs only the dev loss."""
    is_a_check: bool = False
    """Whether the program is only to tell its setup, and to score the `past_model` if there is one."""
    past_model: str | None = None
    is_a_probe: bool = False
    """Whether the program is only to leave its `Findings`, for `tuner init`. All its files are then its own."""
    is_reused: bool = False
    """Whether this process has made another side run before."""

    @property
    def is_a_side_run(self) -> bool:
        return self.is_a_check or self.pilot_share < 1


def is_in_a_trial() -> bool:
    """Whether this process can reach the worker, which one on another machine cannot."""
    return os.path.exists(os.environ.get(BRIEF_VARIABLE, ""))


@functools.cache
def brief() -> Brief:
    return Brief(**json.loads(Path(os.environ[BRIEF_VARIABLE]).read_bytes()))


def journal(name: str) -> Path:
    """Return a file beside the brief, in which the program's processes leave lines for the worker or each other."""
    return Path(os.environ[BRIEF_VARIABLE]).with_name(name)


def append(name: str, row: Any) -> None:
    with journal(name).open("ab", buffering=0) as file:
        file.write(json.dumps(row).encode() + b"\n")


def knows_tuner() -> bool:
    """Whether the program imports tuner. It then reports and saves as it sees fit."""
    return "tuner" in sys.modules


def writes_freely() -> bool:
    """Whether the program's files go where it says. Those of a probe never do."""
    return knows_tuner() and not brief().is_a_probe


def is_on_one_machine() -> bool:
    ranks = os.environ.get("WORLD_SIZE", "1")
    return os.environ.get("LOCAL_WORLD_SIZE", os.environ.get("LOCAL_SIZE", ranks)) == ranks


def checks_resumes() -> bool:
    """Whether a hook is to look after checkpoints. All ranks must answer alike, since they save and stop together."""
    return is_on_one_machine() and not knows_tuner()


def may_report() -> bool:
    return brief().reports and checks_resumes()


def begin_training() -> None:
    """Tell the worker that a score which has been printed so far is of the untrained model."""
    session.ask_worker({"training_begins": True})


def refuse(reason: str) -> NoReturn:
    """End the search, as this program cannot be ranked. The reason says why, and what to change."""
    session.ask_worker({"refuse": reason})
    raise session.TrialStopped


def check_training(number: int, trainer: str) -> None:
    """Refuse a script's second training. `number` counts those before this one."""
    if number > 0 and brief().is_a_script and may_report():
        refuse(
            f"the script trains a second time, with a {trainer}, and the best values for its first training need not "
            "give the best model in the end. Put the training that you want to tune in a script of its own"
        )


def report(metrics: dict[str, float], checkpoint: Path | None, origin: str) -> None:
    if not session.ask_worker({"metrics": metrics, "checkpoint": checkpoint and str(checkpoint), "origin": origin}):
        raise session.TrialStopped


def tell_setup(setup: dict[str, Any]) -> None:
    """Send the fields of a `Setup`. The worker ends the program, with all its ranks, if the search refuses them."""
    if not session.ask_worker({"setup": setup}):
        raise session.TrialStopped


def hold_output() -> None:
    """Have the worker hold back what is printed from now on, as the hook may report the same with more digits."""
    session.ask_worker({"hold": True})


def release_output() -> None:
    session.ask_worker({"hold": False})


def cost_of(scores: dict[str, float]) -> float | None:
    """Return the search's metric, turned so that lower is better, or None if these scores are not what it wants.

    Once they are, the program's output no longer counts.
    """
    return None if knows_tuner() else session.ask_worker({"offer": scores})


def is_the_trials(path: Any) -> bool:
    return Path(path).expanduser().resolve().is_relative_to(session.trial_dir().resolve())


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace `owner.name`. The `wrapper` gets the original, and then the arguments of each call."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def call(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    setattr(owner, name, call)
