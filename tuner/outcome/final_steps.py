"""Decide what is left to do once a built-in task's trials have ended: the final scores, and the soup."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tuner.outcome.summary import outcome_of
from tuner.record.events import Averaged
from tuner.record.folder import RunFolder
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.search.ranking import best_checkpoint, by_value, checkpoint_for, ranked

_RERUNS_FOR_SOUP = 3


class Saved(NamedTuple):
    params: dict[str, Any]
    checkpoint: str


class SoupPlan(NamedTuple):
    winner: Saved
    dev_score: float
    candidates: list[Saved]
    so_far: Averaged | None


def to_score(run: RunFolder, is_stored: Callable[[str], bool]) -> tuple[Saved, Saved | None] | None:
    """Return the winner and a baseline that finished, unless they have their scores or can have none."""
    if not run.spec.task:
        return None
    outcome = outcome_of(run)
    if outcome.scored or outcome.result.best is None:
        return None
    if not (outcome.checkpoint and is_stored(outcome.checkpoint)):
        return None
    baseline = run.record.baseline
    saved = checkpoint_for(run.spec, run.record, baseline) if baseline and baseline.is_finished else None
    theirs = Saved(saved.run.params, saved.name) if saved and is_stored(saved.name) else None
    return Saved(outcome.result.best.params, outcome.checkpoint), theirs


def reruns_for_soup(record: Record, number: int) -> list[Trial]:
    """Return a trial's best confirmation runs. They are few, as each must be kept until the winner is known."""
    reruns = by_value(run for run in record.confirmations if run.number == number and run.is_finished)
    return reruns[:_RERUNS_FOR_SOUP]


def to_average(run: RunFolder, is_stored: Callable[[str], bool]) -> SoupPlan | None:
    """Return what a soup may add to the winner, unless all that has been tried: its reruns, then other trials."""
    if not run.spec.soup:
        return None
    outcome = outcome_of(run)
    best, scored, soup = outcome.result.best, outcome.scored, outcome.soup
    if not (best and scored and is_stored(scored.best_checkpoint)) or scored.scores.best.dev is None:
        return None
    runs = [*reruns_for_soup(run.record, best.trial), *ranked(run.spec, run.record.trials)]
    saves = [Saved(trial.params, saved.name) for trial in runs if (saved := best_checkpoint(run.spec, trial))]
    others = [saved for saved in saves if saved.checkpoint != outcome.checkpoint and is_stored(saved.checkpoint)]
    if soup and soup.checkpoint and not is_stored(soup.checkpoint):
        soup = None
    if soup and all(saved.checkpoint in soup.tried for saved in others):
        return None
    return SoupPlan(Saved(best.params, scored.best_checkpoint), scored.scores.best.dev, others, soup)
