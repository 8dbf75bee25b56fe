"""Decide what is left to do once a built-in task's trials have ended: the final scores, and the soup."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tuner.outcome.summary import outcome_of
from tuner.record.events import Averaged
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.search.ranking import checkpoint_for, soup_candidates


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
    result = outcome.result
    if result.best is None or outcome.scored:
        return None

    def saved(trial: Trial) -> Saved | None:
        checkpoint = checkpoint_for(run.spec, run.record, trial)
        return Saved(trial.params, checkpoint.name) if checkpoint and is_stored(checkpoint.name) else None

    best, baseline = saved(run.record.trials[result.best.trial]), run.record.baseline
    if best is None:
        return None
    return best, saved(baseline) if baseline and baseline.is_finished else None


def to_average(run: RunFolder, is_stored: Callable[[str], bool]) -> SoupPlan | None:
    """Return what a soup may add to the winner, unless all that has been tried."""
    if not run.spec.soup:
        return None
    outcome = outcome_of(run)
    best, scored, soup = outcome.result.best, outcome.scored, outcome.soup
    if not (best and scored and is_stored(scored.best_checkpoint)) or scored.scores.best.dev is None:
        return None
    winner = run.record.trials[best.trial]
    candidates = [saved for saved in soup_candidates(run.spec, run.record, winner) if is_stored(saved.name)]
    is_lost = soup and soup.checkpoint and not is_stored(soup.checkpoint)
    if soup and not is_lost and all(saved.name in soup.tried for saved in candidates):
        return None
    others = [Saved(saved.run.params, saved.name) for saved in candidates]
    own = Saved(winner.params, scored.best_checkpoint)
    return SoupPlan(own, scored.scores.best.dev, others, None if is_lost else soup)
