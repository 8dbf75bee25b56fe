"""Rank the trials by the metric, the constraints and the second objective, and pick the checkpoint of each."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from tuner.curves import Figures, lookup
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.space.spec import Spec


def violation(spec: Spec, trial: Trial) -> float:
    """Return the trial's total excess over its limits. A value that was never reported counts as infinitely far."""
    return sum(max(0, limit.excess(trial.reported(name))) for name, limit in spec.constraints.items())


def second_cost(spec: Spec, trial: Trial) -> float:
    """Return the trial's cost on the second objective, or 0 if there is none."""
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
    for trial in sorted(whole, key=costs.__getitem__):  # so each must tie with the last, or beat it on the second
        last = costs[kept[-1]] if kept else (-math.inf, math.inf)
        if costs[trial] == last or costs[trial][1] < last[1]:
            kept.append(trial)
    return kept


def by_value(trials: Iterable[Trial]) -> list[Trial]:
    """Return the trials that ended with a result, best first. A pruned trial comes after every finished one."""
    able = [trial for trial in trials if trial.value is not None and (trial.is_finished or trial.state == "pruned")]
    return sorted(able, key=lambda trial: (not trial.is_finished, trial.rank))


def ranked(spec: Spec, trials: Iterable[Trial]) -> list[Trial]:
    """Return the trials that can win, which have a result and meet the constraints, best first."""
    trials = list(trials)
    repeats = _repeats(spec, trials) if any(trial.is_past for trial in trials) else set()
    return [trial for trial in by_value(trials) if not violation(spec, trial) and trial not in repeats]


def _repeats(spec: Spec, trials: list[Trial]) -> set[Trial]:
    """Return the past runs of a config that an earlier trial has. They could beat that only by their seed."""
    firsts = {spec.key_of(trial.params): trial for trial in reversed(trials) if trial.share == 1}
    return {trial for trial in trials if trial.is_past and firsts[spec.key_of(trial.params)] is not trial}


def unfinished_leaders(spec: Spec, trials: Collection[Trial]) -> list[Trial]:
    """Return the trials that were stopped or broke down with a better value than any that finished, best first."""
    able = [trial for trial in trials if trial.has_ended and not violation(spec, trial)]
    best_finished = min((trial.cost for trial in able if trial.is_finished), default=math.inf)
    return sorted((trial for trial in able if trial.cost < best_finished), key=lambda trial: trial.rank)


class SavedEpoch(NamedTuple):
    """A checkpoint, by its run and its epoch."""

    run: Trial
    epoch: int

    @property
    def name(self) -> str:
        return self.run.checkpoints[self.epoch]

    @property
    def report(self) -> Figures:
        return self.run.reports[self.epoch - 1]

    @property
    def value(self) -> float:
        return self.report[self.run.goal.metric]


def best_checkpoint(spec: Spec, trial: Trial) -> SavedEpoch | None:
    """Return the checkpoint of the best epoch. Failing that, the best one that is left, within the constraints."""
    if trial.best_epoch in trial.checkpoints and trial.checkpoints[trial.best_epoch] not in trial.deleted:
        return SavedEpoch(trial, trial.best_epoch)

    def order(saved: SavedEpoch) -> tuple[bool, tuple[float, float]]:
        return bool(breaches_in(spec, saved.report)), trial.goal.rank(saved.report)

    left = [SavedEpoch(trial, epoch) for epoch, name in trial.checkpoints.items() if name not in trial.deleted]
    return min((saved for saved in left if saved.epoch > 0 and math.isfinite(saved.value)), key=order, default=None)


def checkpoint_for(spec: Spec, record: Record, trial: Trial) -> SavedEpoch | None:
    """Return the checkpoint that stands for a trial: its own best, or else that of one of its confirmation runs."""
    reruns = [run for run in record.confirmations if run.number == trial.number and run.is_finished]
    return next(filter(None, (best_checkpoint(spec, run) for run in (trial, *reruns))), None)


def leaderboard(spec: Spec, record: Record) -> list[Trial]:
    """Return every trial: first those that can win, in order, and then the rest by their value so far."""
    first = ranked(spec, record.trials)
    return list(dict.fromkeys([*first, *sorted(record.trials, key=lambda trial: trial.cost)]))
