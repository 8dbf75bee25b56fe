"""Run one of Optuna's samplers, in a study that is kept in step with the record."""

import abc
import functools
import json
import math
import warnings
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from tuner.record.trial import Trial
from tuner.search.forecast.forecaster import Forecaster
from tuner.search.forecast.rungs import rung_levels
from tuner.search.ranking import second_cost
from tuner.search.samplers.base import Params, Sampler
from tuner.space.params import Param, identity
from tuner.space.spec import Spec


class OptunaSpace:
    """Translate our space to Optuna's distributions.

    Optuna's choices are plain values that differ under `==`, and its log ranges have no step. Ours are freer.
    """

    def __init__(self, space: Mapping[str, Param]) -> None:
        self.space = space
        self._labels = {key: _labels(param.choices) for key, param in space.items() if param.choices}
        self.distributions = {key: self._distribution(key, param) for key, param in space.items()}

    def _distribution(self, key: str, param: Param) -> BaseDistribution:
        if param.choices:
            return CategoricalDistribution(self._labels[key])
        low, high = param.bounds
        if param.type == "int":
            return IntDistribution(int(low), int(high), param.log, 1 if param.log else int(param.step or 1))
        return FloatDistribution(low, high, param.log, None if param.log else param.step)

    def to_optuna(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the params as Optuna's values, without those outside the space, which Optuna refuses."""
        inside = {key: value for key, value in params.items() if key in self.space and self.space[key].holds(value)}
        return {key: self._label(key, value) for key, value in inside.items()}

    def _label(self, key: str, value: Any) -> Any:
        choices = [identity(choice) for choice in self.space[key].choices or []]
        return self._labels[key][choices.index(identity(value))] if choices else self.space[key].snap(value)

    def suggest(self, trial: optuna.Trial, key: str) -> Any:
        """Ask the trial's sampler for one value."""
        param = self.space[key]
        match self.distributions[key]:
            case IntDistribution(low=low, high=high, step=step, log=log):
                return param.snap(trial.suggest_int(key, low, high, step=step, log=log))
            case FloatDistribution(low=low, high=high, step=step, log=log):
                return param.snap(trial.suggest_float(key, low, high, step=step, log=log))
        labels = self._labels[key]
        return param.nth(labels.index(trial.suggest_categorical(key, labels)))


def _labels(choices: list[Any]) -> list[Any]:
    plain = all(not isinstance(choice, list | dict) and choice == choice for choice in choices)  # NaN differs
    return choices if plain and len(set(choices)) == len(choices) else [json.dumps(choice) for choice in choices]


class OptunaSampler(Sampler):
    """A subclass writes `_optuna_sampler`. A trial that diverged or raised counts as bad, where Optuna ignores it."""

    _learns_from_pruned_trials = True

    def __init__(self, spec: Spec, forecaster: Forecaster, warm_start: Forecaster) -> None:
        super().__init__(spec, forecaster, warm_start)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        directions = [optuna.study.StudyDirection.MINIMIZE] * (2 if spec.tradeoff else 1)
        self._study = optuna.create_study(directions=directions, sampler=optuna.samplers.RandomSampler())
        optuna.logging.set_verbosity(verbosity)
        self._space = OptunaSpace(spec.space)
        self._curves = ChainMap(forecaster.rungs.curves, warm_start.rungs.curves)
        self._untold: dict[Trial, optuna.Trial] = {}
        """The trials whose ending the study has yet to be told."""
        for trial in warm_start.rungs.trials:
            self._enter(trial)

    @abc.abstractmethod
    def _optuna_sampler(self, seed: int) -> optuna.samplers.BaseSampler: ...

    def add(self, trial: Trial) -> None:
        super().add(trial)
        self._enter(trial)
        if trial.has_ended and trial in self._untold:  # as a record is read, so that no proposal waits for all of it
            self._tell(trial)

    def _propose(self, fixed: Params) -> Params | None:
        for trial in [trial for trial in self._untold if trial.has_ended]:
            self._tell(trial)
        conditions = self._spec.conditions
        params: Params = {}
        with warnings.catch_warnings(action="ignore"):  # Optuna's, on experimental features and infinite values
            self._study.sampler = self._optuna_sampler(int(self._random.integers(2**32)))
            asked = self._study.ask()
            for key in conditions.order:  # one at a time, so that the sampler sees only the active ones
                if conditions.is_active(key, params):
                    params[key] = fixed[key] if key in fixed else self._space.suggest(asked, key)
        self._study.tell(asked, state=TrialState.FAIL)  # which samplers ignore. `add` enters the config that is run
        return params

    def _enter(self, trial: Trial) -> None:
        if self._spec.holds(trial.params):  # Optuna cannot hold a trial beyond the ranges
            params = self._space.to_optuna(self._spec.values_of(trial.params))
            self._study.enqueue_trial(params)
            self._untold[trial] = self._study.ask({key: self._space.distributions[key] for key in params})

    def _tell(self, trial: Trial) -> None:
        handle = self._untold.pop(trial)
        curve = self._curves[trial]
        cost = math.inf if trial.is_bad else curve.cost
        for name, limit in self._spec.constraints.items():
            handle.set_constraint(name, math.atan(limit.excess(trial.reported(name))))  # its models need a finite one
        if not trial.blamed:
            self._study.tell(handle, state=TrialState.FAIL)
        elif self._spec.tradeoff:  # Optuna knows no pruning with two objectives
            self._study.tell(handle, [cost, math.inf if trial.is_bad else second_cost(self._spec, trial)])
        elif trial.is_finished or not self._learns_from_pruned_trials:
            self._study.tell(handle, cost)
        else:  # TPE ignores FAIL, and ranks pruned trials by how far they came, so one with no value is the worst
            if not trial.is_bad:
                progress = curve.progress()[-1]
                rungs_passed = sum(rung <= progress for rung in rung_levels(self._spec.max_epochs, self._spec.asha))
                handle.report(cost, step=rungs_passed)
            self._study.tell(handle, state=TrialState.PRUNED)


class TpeSampler(OptunaSampler):
    """The tree-structured Parzen estimator (Bergstra, Bardenet, Bengio and Kégl, 2011)."""

    def _optuna_sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        return optuna.samplers.TPESampler(seed=seed, constant_liar=True, group=bool(self._spec.conditions.parents))


class GpSampler(OptunaSampler):
    """Bayesian optimisation with a Gaussian process (Snoek, Larochelle and Adams, 2012)."""

    _learns_from_pruned_trials = False

    def _optuna_sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        # It models only the parameters that every trial has.
        is_conditional = bool(self._spec.conditions.parents)
        for_the_rest = optuna.samplers.TPESampler(seed=seed, multivariate=False) if is_conditional else None
        return optuna.samplers.GPSampler(seed=seed, independent_sampler=for_the_rest, warn_independent_sampling=False)


class RandomSampler(OptunaSampler):
    """Draw each parameter evenly (Bergstra and Bengio, "Random Search", 2012)."""

    def _optuna_sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        return optuna.samplers.RandomSampler(seed=seed)

    def _enter(self, trial: Trial) -> None:
        """Do nothing. This sampler learns nothing from a trial, so the study need not hold any."""


class GridSampler(RandomSampler):
    """Try every config of a finite space in order, and complete at random one that a person has begun."""

    @functools.cached_property
    def _grid(self) -> Iterator[Params]:
        return self._spec.conditions.grid()

    def _propose(self, fixed: Params) -> Params | None:
        return super()._propose(fixed) if fixed else next(filter(self._accepts, self._grid), None)
