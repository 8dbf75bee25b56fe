"""What to try next. It keeps an Optuna study in step with the record, and asks that."""

import math
import warnings
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from tuner.record.trial import Trial
from tuner.search.aims import second_cost
from tuner.search.sampling.auto import AutoSampler
from tuner.search.sampling.encoding import SpaceEncoder
from tuner.search.sampling.observations import observe
from tuner.search.sampling.optuna_space import OptunaSpace
from tuner.search.stopping.forecast import Forecaster
from tuner.search.stopping.rungs import rung_levels
from tuner.space.spec import Spec

_RANDOM_TRIES = 200  # to find a new config, after the sampler has repeated one
_MOST_EXCESS = 1e3  # Optuna's models need a finite one


class Proposer:
    """With any sampler, no config is proposed twice, and a diverged trial or one that raised counts as bad."""

    def __init__(self, spec: Spec, forecaster: Forecaster, warm_start: Sequence[Trial] = ()) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        directions = [optuna.study.StudyDirection.MINIMIZE] * (2 if spec.tradeoff else 1)
        self.study = optuna.create_study(directions=directions, sampler=optuna.samplers.RandomSampler())
        self._spec = spec
        self._forecaster = forecaster
        self._space = OptunaSpace(spec.space)
        self._tried: set[str] = set()
        self._untold: dict[Trial, optuna.Trial] = {}
        """Trials whose ending the study has yet to hear."""
        self._asked: optuna.Trial | None = None
        self._grid = spec.conditions.grid()
        self._warm_start = Forecaster(spec, warm_start)
        self._curves = ChainMap(forecaster.rungs.curves, self._warm_start.rungs.curves)
        for trial in warm_start:
            self._enter(trial)

    def add(self, trial: Trial) -> None:
        self._tried.add(self._spec.key_of(trial.params))
        self._enter(trial)
        if trial.has_ended and trial in self._untold:  # as a record is read, so that no proposal waits for all of it
            self._tell(trial)

    def propose(self) -> dict[str, Any] | None:
        """A new config, to be passed to `add`. None if the space is used up."""
        if self._spec.search.sampler != "grid":
            params = self._ask_study({}) or self._draw_at_random({})
            if params or self._spec.size == math.inf:
                return params
        return next(filter(self.is_new, self._grid), None)

    def complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A config with these values, to be passed to `add`. It is a new one if the other keys allow that."""
        conditions = self._spec.conditions
        given = {key: value for key, value in given.items() if key in self._spec.space}  # it may have changed since
        if not conditions.missing(given):
            return conditions.active(given)
        if params := self._ask_study(given) or self._draw_at_random(given):
            return params
        low_ends = {key: param.extremes()[0] for key, param in self._spec.space.items()}
        return conditions.active(low_ends | dict(given))

    def is_new(self, params: Mapping[str, Any]) -> bool:
        return self._spec.key_of(params) not in self._tried

    def _seed(self) -> list[int]:
        return [self._spec.search.seed, len(self._tried)]  # no state, so a resumed search repeats no draws

    def _ask_study(self, given: Mapping[str, Any]) -> dict[str, Any] | None:
        for trial in [trial for trial in self._untold if trial.has_ended]:
            self._tell(trial)
        conditions = self._spec.conditions
        params: dict[str, Any] = {}
        with warnings.catch_warnings(action="ignore"):  # Optuna's, on experimental features and infinite values
            self.study.sampler = self._sampler(given)
            asked = self.study.ask()
            for key in conditions.order:  # one at a time, so that the sampler sees only the active ones
                if conditions.is_active(key, params):
                    params[key] = given[key] if key in given else self._space.suggest(asked, key)
        if self.is_new(params) and not given:
            self._asked = asked
        else:
            self.study.tell(asked, state=TrialState.FAIL)
        return conditions.active(params) if self.is_new(params) else None

    def _draw_at_random(self, given: Mapping[str, Any]) -> dict[str, Any] | None:
        encoder = SpaceEncoder(self._spec)
        points = encoder.sample(np.random.default_rng(self._seed()), _RANDOM_TRIES)
        configs = (self._spec.conditions.active(encoder.decode(point) | dict(given)) for point in points)
        return next(filter(self.is_new, configs), None)

    def _sampler(self, given: Mapping[str, Any]) -> optuna.samplers.BaseSampler:
        seed = int(np.random.SeedSequence(self._seed()).generate_state(1)[0])
        is_conditional = bool(self._spec.conditions.parents)
        match self._spec.search.sampler:
            case "tpe":
                return optuna.samplers.TPESampler(seed=seed, constant_liar=True, group=is_conditional)
            case "gp":  # which models only the parameters that every trial has
                for_the_rest = optuna.samplers.TPESampler(seed=seed, multivariate=False) if is_conditional else None
                return optuna.samplers.GPSampler(
                    seed=seed, independent_sampler=for_the_rest, warn_independent_sampling=False
                )
            case "random" | "grid":
                return optuna.samplers.RandomSampler(seed=seed)
        seen = observe(self._forecaster, self._warm_start)
        return AutoSampler(self._spec, seen, self._seed(), given, self.is_new)

    def _enter(self, trial: Trial) -> None:
        if self._asked:
            self._untold[trial] = self._asked
            self._asked = None
        elif self._spec.search.sampler in ("tpe", "gp") and self._spec.holds(trial.params):
            # The others read no study, and Optuna has no place for a trial beyond the ranges.
            params = self._space.to_optuna(self._spec.values_of(trial.params))
            self.study.enqueue_trial(params)
            self._untold[trial] = self.study.ask({key: self._space.distributions[key] for key in params})

    def _tell(self, trial: Trial) -> None:
        handle = self._untold.pop(trial)
        curve = self._curves[trial]
        cost = math.inf if trial.is_bad else curve.cost
        for name, limit in self._spec.constraints.items():
            excess = limit.excess(trial.reported(name))
            handle.set_constraint(name, float(np.clip(excess, -_MOST_EXCESS, _MOST_EXCESS)))
        if not trial.blamed:
            self.study.tell(handle, state=TrialState.FAIL)
        elif self._spec.tradeoff:  # Optuna knows no pruning with two aims
            self.study.tell(handle, [cost, math.inf if trial.is_bad else second_cost(self._spec, trial)])
        elif trial.is_finished or self._spec.search.sampler == "gp":  # which reads complete trials only
            self.study.tell(handle, cost)
        else:  # TPE ignores FAIL, and ranks pruned trials by how far they came, so one with no value is the worst
            if not trial.is_bad:
                levels = rung_levels(self._spec.max_epochs, self._spec.asha)
                progress = curve.progress()[-1]
                rungs_passed = sum(level <= progress for level in levels)
                handle.report(cost, step=rungs_passed)
            self.study.tell(handle, state=TrialState.PRUNED)
