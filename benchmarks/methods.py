"""tuner's own search objects and the peers' real classes, each behind the two calls of the simulator."""

import functools
import itertools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import optuna

import tuner.optuna
from benchmarks import syne
from benchmarks.table import Job, Method, Table
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.search.search import Search
from tuner.space.spec import Spec

Report = dict[str, float]


class Tuner:
    """It is given each parameter's values as choices, of which its sampler sees only the order, like the peers."""

    def __init__(self, table: Table, seed: int, sampler: str = "auto", saves: bool = True, **keys: Any) -> None:
        self.table = table
        self.saves = saves
        self.at_their_end: set[Trial] = set()
        spec = Spec(
            train="table:row",
            metric=table.metric,
            max_epochs=table.epochs,
            space={key: {"choices": values} for key, values in table.values.items()},
            search={"seed": seed, "trials": 10**6, "sampler": sampler},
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

    def __init__(self, table: Table, seed: int, sampler: str) -> None:
        self.table = table
        prunes = sampler == "TPESampler"
        self.study = optuna.create_study(
            study_name=f"seed {seed}",  # Hyperband picks brackets by this name
            sampler=getattr(optuna.samplers, sampler)(seed=seed),
            pruner=optuna.pruners.HyperbandPruner(1, table.epochs) if prunes else optuna.pruners.NopPruner(),
        )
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
        elif trial.should_prune():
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
        self.study = optuna.create_study(sampler=tuner.optuna.Sampler(seed), pruner=tuner.optuna.Pruner(table.epochs))
        self.best = {}

    def _report(self, trial: optuna.Trial, epoch: int, report: Report) -> None:
        others = {name: value for name, value in report.items() if self.figures and name != self.table.metric}
        tuner.optuna.report(trial, self.table.cost(report), epoch, **others)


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
