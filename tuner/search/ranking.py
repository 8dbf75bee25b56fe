"""Who is ahead."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from tuner.curves import SATURATED, Goal, Report, lookup, plain_name
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.search.aims import violation
from tuner.space.spec import Spec

_WORST = 1e300  # finite, so that it can be interpolated


class Score(NamedTuple):
    """For comparing unfinished trials. Lower is better."""

    cost: float
    tie_break: float


def tie_break(report: Report) -> float:
    for name in ("perplexity", "loss"):
        if (value := lookup(report, name)) is not None:
            return value if math.isfinite(value) else _WORST
    return 0.0


def early_score(goal: Goal, report: Report) -> Score:
    """Where WER ties or sits at 100, perplexity decides."""
    score = Score(goal.cost(report[goal.metric]), tie_break(report))
    is_saturated = plain_name(goal.metric) in ("wer", "cer") and SATURATED < score.cost < math.inf
    return Score(SATURATED, score.tie_break) if is_saturated and score.tie_break else score


def by_value(trials: Iterable[Trial]) -> list[Trial]:
    """Those that ended with a result, best first. A pruned trial comes after every finished one."""
    able = [trial for trial in trials if trial.value is not None and (trial.is_finished or trial.state == "pruned")]
    return sorted(able, key=lambda trial: (not trial.is_finished, trial.cost, tie_break(trial.best_report)))


def ranked(spec: Spec, trials: Iterable[Trial]) -> list[Trial]:
    """Those that can win, best first."""
    return [trial for trial in by_value(trials) if not violation(spec, trial)]


def best_checkpoint(trial: Trial) -> int | None:
    """The best epoch among those that saved a checkpoint."""
    if trial.best_epoch in trial.checkpoints:
        return trial.best_epoch
    goal = trial.goal
    saved = [epoch for epoch in trial.checkpoints if epoch > 0]
    return min(saved, key=lambda epoch: goal.cost(trial.reports[epoch - 1][goal.metric]), default=None)


def leaderboard(spec: Spec, record: Record) -> list[Trial]:
    """Every trial: those that can win in order, then the rest by their value so far."""
    first = ranked(spec, record.trials)
    placed = set(first)
    rest = [trial for trial in record.trials if trial not in placed]
    return first + sorted(rest, key=lambda trial: trial.cost)


def leader(spec: Spec, record: Record) -> Trial | None:
    """The best so far, even if it is still running."""
    scored = [trial for trial in record.trials if trial.value is not None and not trial.is_bad]
    able = [trial for trial in scored if not violation(spec, trial)]
    return min(able, key=lambda trial: (trial.cost, tie_break(trial.best_report)), default=None)
