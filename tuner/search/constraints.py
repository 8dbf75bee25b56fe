"""This module measures trials against the constraints and on the second objective, which `tradeoff` names."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tuner.curves import Figures, lookup
from tuner.record.trial import Trial
from tuner.space.spec import Spec


class SideCosts(NamedTuple):
    """Side costs say how a trial stands apart from the metric. Lower is better in both."""

    violation: float
    """It is 0 if the trial meets every constraint."""
    second_cost: float
    """This is the cost on the second objective, or 0 for all trials if there is none."""

    def is_rival_of(self, other: "SideCosts") -> bool:
        """Say whether this trial is the other's rival, which means that it is no worse on either side cost.

        With a better metric, a rival would push the other trial out of the result.
        """
        return self.violation <= other.violation and self.second_cost <= other.second_cost


def side_costs(spec: Spec, trial: Trial) -> SideCosts:
    return SideCosts(violation(spec, trial), second_cost(spec, trial))


def violation(spec: Spec, trial: Trial) -> float:
    """Return the trial's total excess over its limits. A value that was never reported counts as infinitely far."""
    return trial.excess_over(spec.constraints)


def second_cost(spec: Spec, trial: Trial) -> float:
    if spec.tradeoff is None:
        return 0.0
    value = trial.reported(spec.tradeoff.metric)
    return math.inf if value is None else spec.tradeoff.goal.cost(value)


def breaches(spec: Spec, trial: Trial) -> str:
    """Describe each constraint that the trial breaks. The text is empty if it breaks none, or has no result."""
    return "" if trial.value is None else _describe(spec, {name: trial.reported(name) for name in spec.constraints})


def breaches_in(spec: Spec, report: Figures) -> str:
    """Describe each constraint that one epoch is known to break."""
    return _describe(spec, {name: value for name in spec.constraints if (value := lookup(report, name)) is not None})


def _describe(spec: Spec, values: Mapping[str, float | None]) -> str:
    clauses = []
    for name, value in values.items():
        limit = spec.constraints[name]
        if limit.excess(value) > 0:
            found = "is not reported" if value is None else f"is {value:.4g}"
            clauses.append(f"{name} {found}, and must be {limit.describe()}")
    return "; ".join(clauses)


def nearest(spec: Spec, trials: Iterable[Trial]) -> Trial | None:
    """Return the trial that breaks the constraints least, of those that ended with a result."""
    scored = [trial for trial in trials if trial.has_ended and trial.value is not None and not trial.is_bad]
    return min(scored, key=lambda trial: (violation(spec, trial), not trial.is_finished, trial.cost), default=None)


def front(spec: Spec, able: list[Trial]) -> list[Trial]:
    """Return the Pareto front of the trials that can win: no other is as good on both objectives and better on one."""
    whole = [trial for trial in able if trial.is_finished] or able
    costs = {trial: (trial.cost, second_cost(spec, trial)) for trial in whole}
    kept: list[Trial] = []
    last = (-math.inf, math.inf)
    for trial in sorted(whole, key=costs.__getitem__):  # so each must beat the last on the second objective
        is_better_on_second = costs[trial][1] < last[1]
        is_tied = costs[trial] == last
        if is_better_on_second or is_tied:
            kept.append(trial)
            last = costs[trial]
    return kept
