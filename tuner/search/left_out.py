"""This module names the trials that a user may want beside the winner, and says where their models are."""

import math
from collections.abc import Iterator

from tuner.record.folder import CHECKPOINTS, TRIAL_FILES
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.result import Confirmation
from tuner.search import constraints
from tuner.search.ranking import by_value, checkpoint_for, unfinished_leaders
from tuner.space.spec import Spec

_MOST_DESCRIBED = 3  # trials of one kind. The others are only listed


def describe(
    spec: Spec, record: Record, winner: Trial | None, front: list[Trial], confirmation: Confirmation | None
) -> Iterator[str]:
    """Yield a sentence or two on each trial that had a better value than the winner, or that the result also offers."""
    to_beat = winner.cost if winner else math.inf
    unfinished = [trial for trial in unfinished_leaders(spec, record.trials) if trial.cost < to_beat]
    if winner is None:
        unfinished = [trial for trial in unfinished if checkpoint_for(spec, record, trial)]
    for trial in unfinished[:_MOST_DESCRIBED]:
        ending = f"was {trial.reason}" if trial.stopped_by else f"{trial.state} ({trial.reason:.100})"
        ending = f"was {ending}" if ending.startswith("pruned") else ending
        yield f"{_reached(spec, trial)}, but is left out, as it {ending}.{_where(spec, record, trial)}"
    if others := unfinished[_MOST_DESCRIBED:]:
        yield f"So it is with {_numbers(others)}."
    if winner is None:
        return

    ahead = [trial for trial in by_value(record.trials) if trial.is_finished and trial.cost < to_beat]
    if breaking := next((trial for trial in ahead if constraints.violation(spec, trial)), None):
        breaches = constraints.breaches(spec, breaking)
        yield f"{_reached(spec, breaking)}, but its {breaches}.{_where(spec, record, breaking)}"
    if confirmation:
        yield from _of_contenders(spec, record, winner, confirmation, ahead)
    if offered := [trial for trial in front if trial is not winner]:
        has_models = any(checkpoint_for(spec, record, trial) for trial in offered)
        kept = f" Each has its checkpoint in {_store(spec)}, under its number." if has_models else ""
        yield f"The front also has {_numbers(offered)}.{kept}"


def unconfirmed_leader(spec: Spec, record: Record, winner: Trial) -> Trial | None:
    """Return the search's best trial if it came after the confirmation, and has had no fresh seed."""
    able = [trial for trial in by_value(record.trials) if trial.is_finished and not constraints.violation(spec, trial)]
    tried = {run.number for run in record.confirmations}
    return next((trial for trial in able[:1] if trial is not winner and trial.number not in tried), None)


def _of_contenders(
    spec: Spec, record: Record, winner: Trial, confirmation: Confirmation, ahead: list[Trial]
) -> Iterator[str]:
    if leader := unconfirmed_leader(spec, record, winner):
        yield f"{_reached(spec, leader)}, but has not been confirmed.{_where(spec, record, leader)}"
    tried = {run.trial for run in confirmation.runs}
    challenger = [record.trials[number] for number in [confirmation.challenger] if number is not None]
    beaten = [trial for trial in dict.fromkeys(challenger + ahead) if trial.number in tried and trial is not winner]
    if kept := [trial for trial in beaten if checkpoint_for(spec, record, trial)]:
        have = "has its checkpoint" if len(kept) == 1 else "have their checkpoints"
        yield f"{_numbers(kept).capitalize()} still {have} in {_store(spec)}."


def _reached(spec: Spec, trial: Trial) -> str:
    return f"Trial {trial.number} reached {spec.metric} {trial.value:.4g} at epoch {trial.best_epoch}"


def _where(spec: Spec, record: Record, trial: Trial) -> str:
    saved = checkpoint_for(spec, record, trial)
    if saved is None:
        return f" Its files are in {TRIAL_FILES}/{trial.name}." if spec.command else ""
    which = "" if saved == (trial, trial.best_epoch) else f", with {spec.metric} {saved.value:.4g},"
    place = f"{saved.name} in search.storage" if spec.search.storage else f"{CHECKPOINTS}/{saved.name}"
    return f" Its checkpoint{which} is {place}."


def _store(spec: Spec) -> str:
    return "search.storage" if spec.search.storage else f"{CHECKPOINTS}/"


def _numbers(trials: list[Trial]) -> str:
    *first, last = sorted(trial.number for trial in trials)
    return f"trials {', '.join(map(str, first))} and {last}" if first else f"trial {last}"
