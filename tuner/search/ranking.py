"""Who is ahead."""

import math
from collections.abc import Iterable

from tuner.curves import Goal, Report, lookup, plain_name
from tuner.search.record import Record, Trial

Score = tuple[float, float]
SATURATED = 99.0  # from here up, an error rate says only that the model has not begun to get words right


def tie_break(report: Report) -> float:
    for name in ("perplexity", "loss"):
        if (value := lookup(report, name)) is not None:
            return value if math.isfinite(value) else 1e300
    return 0.0


def early_score(goal: Goal, report: Report) -> Score:
    """For comparing unfinished trials; lower is better. Where WER ties or sits at 100, perplexity decides."""
    cost, second = goal.cost(report[goal.metric]), tie_break(report)
    if second and SATURATED < cost < math.inf and plain_name(goal.metric) in ("wer", "cer"):
        cost = SATURATED
    return cost, second


def ranked(trials: Iterable[Trial], goal: Goal) -> list[Trial]:
    """Those that can win, best first. A pruned trial comes after every finished one."""
    able = [trial for trial in trials if trial.value is not None and (trial.is_finished or trial.state == "pruned")]
    costs = [goal.cost(trial.value or 0.0) for trial in able]
    order = sorted(
        range(len(able)), key=lambda i: (not able[i].is_finished, costs[i], tie_break(able[i].best_report), i)
    )
    return [able[index] for index in order]


def best_checkpoint(trial: Trial, goal: Goal) -> int | None:
    """The best epoch among those that saved a checkpoint."""
    saved = [epoch for epoch in trial.checkpoints if epoch > 0]
    return min(saved, key=lambda epoch: goal.cost(trial.reports[epoch - 1][goal.metric]), default=None)


def leaderboard(record: Record) -> list[Trial]:
    """Every trial: those that can win in order, then the rest by their value so far."""
    first = ranked(record.trials, record.goal)
    placed = set(first)
    rest = [trial for trial in record.trials if trial not in placed]
    return first + sorted(rest, key=lambda t: math.inf if t.value is None else record.goal.cost(t.value))
