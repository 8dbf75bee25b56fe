"""tuner's own search objects and the peers' real classes, each behind the two calls of the simulator."""

import functools
import itertools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna

import tuner.optuna
from benchmarks import syne
from benchmarks.table import TRAININGS, Job, Method, Table
from tuner.rates import is_rate
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.search.search import Search
from tuner.space.spec import Spec

Report = dict[str, float]
Indices = dict[str, int]


class Tuner:
    """It is given each parameter's values as choices, of which its sampler sees only the order, like the peers."""

    def __init__(
        self,
        table: Table,
        seed: int,
        sampler: str = "auto",
        saves: bool = True,
        trainings: int = TRAININGS,
        baseline: Indices | None = None,
        **keys: Any,
    ) -> None:
        self.table = table
        self.saves = saves
        self.at_their_end: set[Trial] = set()
        spec = Spec(
            train="table:row",
            metric=table.metric,
            max_epochs=table.epochs,
            space={key: {"choices": values} for key, values in table.values.items()},
            config={key: table.values[key][index] for key, index in (baseline or {}).items()},
            search={"seed": seed, "trainings": trainings, "sampler": sampler},
            **keys,
        )
        self.search = Search(spec, Record(spec.goal))

    def ask(self) -> Job | None:
        while (trial := self.search.next()) in self.at_their_end:  # paused at the last epoch of a short row
            self.search.finish(trial)
        if trial is None:
            return None
        return Job(
            trial, {key: self.table.values[key].index(value) for key, value in trial.params.items()}, trial.epochs
        )

    def report(self, trial: Trial, epoch: int, report: Report, is_last: bool) -> bool:
        checkpoint = f"{trial.name}-{epoch}" if self.saves else None
        goes_on = self.search.report(trial, report, checkpoint).goes_on
        if is_last:
            self.at_their_end.add(trial)
            if goes_on:
                self.search.finish(trial)
        return goes_on


class Ray:
    """OptunaSearch and ASHAScheduler, called as Tune's controller calls them."""

    def __init__(self, table: Table, seed: int, tuned: bool = False) -> None:
        from ray import tune
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        space = {key: tune.randint(0, len(values)) for key, values in table.values.items()}
        goal = {"metric": table.metric, "mode": table.mode}
        self.searcher = OptunaSearch(OptunaSearch.convert_search_space(space), seed=seed, **goal)
        settings = {"max_t": table.epochs, "grace_period": max(1, table.epochs // 4), "reduction_factor": 2}
        self.scheduler = ASHAScheduler(**goal, **(settings if tuned else {}))
        self.numbers = itertools.count()

    def ask(self) -> Job:
        trial = SimpleNamespace(trial_id=str(next(self.numbers)))
        self.scheduler.on_trial_add(None, trial)
        return Job(trial, self.searcher.suggest(trial.trial_id))

    def report(self, trial: Any, epoch: int, report: Report, is_last: bool) -> bool:
        result = report | {"training_iteration": epoch}
        goes_on = self.scheduler.on_trial_result(None, trial, result) == "CONTINUE"
        if goes_on:
            self.searcher.on_trial_result(trial.trial_id, result)
        if is_last or not goes_on:
            self.scheduler.on_trial_complete(None, trial, result)
            self.searcher.on_trial_complete(trial.trial_id, result)
        return goes_on


class Optuna:
    """A trial's value is its best epoch. The GP sampler cannot learn from pruned trials, so it runs without."""

    def __init__(self, table: Table, seed: int, sampler: str, baseline: Indices | None = None) -> None:
        self.table = table
        self.has_baseline = baseline is not None
        prunes = sampler == "TPESampler"
        self.study = optuna.create_study(
            study_name=f"seed {seed}",  # Hyperband picks brackets by this name
            sampler=getattr(optuna.samplers, sampler)(seed=seed),
            pruner=optuna.pruners.HyperbandPruner(1, table.epochs) if prunes else optuna.pruners.NopPruner(),
        )
        if baseline:
            self.study.enqueue_trial(baseline)
        self.best: dict[int, float] = {}

    def ask(self) -> Job:
        trial = self.study.ask()
        indices = {key: trial.suggest_int(key, 0, len(values) - 1) for key, values in self.table.values.items()}
        return Job(trial, indices)

    def report(self, trial: optuna.Trial, epoch: int, report: Report, is_last: bool) -> bool:
        cost = self.table.cost(report)
        self.best[trial.number] = min(cost, self.best.get(trial.number, math.inf))
        self._report(trial, epoch, report)
        if is_last:
            self.study.tell(trial, self.best[trial.number])
        elif not (self.has_baseline and trial.number == 0) and trial.should_prune():
            self.study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            return False
        return True

    def _report(self, trial: optuna.Trial, epoch: int, report: Report) -> None:
        trial.report(self.table.cost(report), epoch)


class TunerInOptuna(Optuna):
    """tuner's sampler and pruner in a plain study. With `figures`, each report has the table's other curves too."""

    def __init__(self, table: Table, seed: int, figures: bool) -> None:
        self.table = table
        self.figures = figures
        self.has_baseline = False
        self.study = optuna.create_study(sampler=tuner.optuna.Sampler(seed), pruner=tuner.optuna.Pruner(table.epochs))
        self.best = {}

    def _report(self, trial: optuna.Trial, epoch: int, report: Report) -> None:
        others = {name: value for name, value in report.items() if self.figures and name != self.table.metric}
        tuner.optuna.report(trial, self.table.cost(report), epoch, **others)


class ByHand:
    """It keeps the baseline's other values, triples or thirds the rate while that helps, and then tries between."""

    def __init__(self, table: Table, seed: int, baseline: Indices) -> None:
        self.table = table
        self.baseline = baseline
        self.key = next((key for key in table.values if is_rate(key)), None)
        self.log_rates = np.log(table.values[self.key]) if self.key else []
        self.costs: dict[int, float] = {}
        """By the index of the rate."""

    def ask(self) -> Job | None:
        if self.key is None:
            return None if self.costs else Job([0], self.baseline)
        index = self._next_rate() if self.costs else self.baseline[self.key]
        return None if index is None else Job([index], self.baseline | {self.key: index})

    def _next_rate(self) -> int | None:
        best = min(self.costs, key=self.costs.__getitem__)
        here = self.log_rates[best]
        for side in (range(best + 1, len(self.log_rates)), range(best - 1, -1, -1)):
            if side and not self.costs.keys() & set(side):  # nothing there has been found worse yet
                return min(side, key=lambda index: abs(abs(self.log_rates[index] - here) - math.log(3)))
        below = max((index for index in self.costs if index < best), default=best)
        above = min((index for index in self.costs if index > best), default=best)
        low, high = max([(best, above), (below, best)], key=lambda ends: ends[1] - ends[0])
        return (low + high) // 2 if high - low > 1 else None

    def report(self, trial: list[int], epoch: int, report: Report, is_last: bool) -> bool:
        self.costs[trial[0]] = min(self.table.cost(report), self.costs.get(trial[0], math.inf))
        return True


Factory = Callable[[Table, int], Method]
OURS = "tuner"
STOCK = "stock Ray"
PEERS: dict[str, Factory] = {
    STOCK: Ray,
    "tuned Ray": functools.partial(Ray, tuned=True),
    "Optuna TPE + Hyperband": functools.partial(Optuna, sampler="TPESampler"),
    "Optuna GP": functools.partial(Optuna, sampler="GPSampler"),
    "random": functools.partial(Optuna, sampler="RandomSampler"),
    **{name: functools.partial(syne.SyneTune, scheduler=scheduler) for name, scheduler in syne.SCHEDULERS.items()},
}
PARTS: dict[str, Factory] = {
    "tuner, no checkpoints": functools.partial(Tuner, saves=False),
    "tuner, in Optuna": functools.partial(TunerInOptuna, figures=True),
    "tuner, in Optuna with the value alone": functools.partial(TunerInOptuna, figures=False),
    "tuner, rungs on epochs": functools.partial(Tuner, warmup_aware=False),
    "tuner, no pruning": functools.partial(Tuner, asha=False),
    "tuner, sampler: tpe": functools.partial(Tuner, sampler="tpe"),
    "tuner, sampler: random": functools.partial(Tuner, sampler="random"),
}
METHODS: dict[str, Factory] = {OURS: Tuner, **PEERS, **PARTS}
