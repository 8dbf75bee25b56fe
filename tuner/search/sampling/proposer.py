"""What to try next. It keeps an Optuna study in step with the record, and asks that."""

import math
import warnings
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from tuner.record.trial import Trial
from tuner.search.sampling.auto import AutoSampler
from tuner.search.sampling.encoding import SpaceEncoder
from tuner.search.sampling.observations import observe
from tuner.search.sampling.optuna_space import OptunaSpace
from tuner.search.stopping.forecast import Forecaster
from tuner.search.stopping.rungs import rung_levels
from tuner.space.spec import Spec

_RANDOM_TRIES = 200  # to find a new config, after the sampler has repeated one


class Proposer:
    """With any sampler, no config is proposed twice, and a diverged trial or one that raised counts as bad."""

    def __init__(self, spec: Spec, forecaster: Forecaster, warm_start: Sequence[Trial] = ()) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.study = optuna.create_study(direction="minimize", sampler=optuna.samplers.RandomSampler())
        self._spec = spec
        self._forecaster = forecaster
        self._encoder = SpaceEncoder(spec.space)
        self._space = OptunaSpace(spec.space)
        self._tried: set[tuple[str, ...]] = set()
        self._untold: dict[Trial, optuna.Trial] = {}
        """Trials whose ending the study has yet to hear."""
        self._asked: optuna.Trial | None = None
        self._grid = self._encoder.grid()
        self._warm_start = Forecaster(spec, warm_start)
        self._curves = ChainMap(forecaster.rungs.curves, self._warm_start.rungs.curves)
        for trial in warm_start:
            self._enter(trial)

    def add(self, trial: Trial) -> None:
        self._tried.add(self._encoder.key(trial.params))
        self._enter(trial)
        if trial.has_ended and trial in self._untold:  # as a record is read, so that no proposal waits for all of it
            self._tell(trial)

    def propose(self) -> dict[str, Any] | None:
        """A new config, to be passed to `add`. None if the space is used up."""
        for trial in [trial for trial in self._untold if trial.has_ended]:
            self._tell(trial)
        if self._spec.search.sampler != "grid":
            seed = [self._spec.search.seed, len(self._tried)]  # no state, so a resumed search repeats no draws
            params = self._ask_study(seed) or self._draw_at_random(seed)
            if params or self._encoder.size == math.inf:
                return params
        return next(filter(self._is_new, self._grid), None)

    def _ask_study(self, seed: list[int]) -> dict[str, Any] | None:
        with warnings.catch_warnings(action="ignore"):  # Optuna's, on experimental features and infinite values
            self.study.sampler = self._sampler(seed)
            asked = self.study.ask(self._space.distributions)
        params = self._space.from_optuna(asked.params)
        if not self._is_new(params):
            self.study.tell(asked, state=TrialState.FAIL)
            return None
        self._asked = asked
        return params

    def _draw_at_random(self, seed: list[int]) -> dict[str, Any] | None:
        points = self._encoder.sample(np.random.default_rng(seed), _RANDOM_TRIES)
        return next(filter(self._is_new, map(self._encoder.decode, points)), None)

    def _is_new(self, params: dict[str, Any]) -> bool:
        return self._encoder.key(params) not in self._tried

    def _sampler(self, seed: list[int]) -> optuna.samplers.BaseSampler:
        number = int(np.random.SeedSequence(seed).generate_state(1)[0])
        match self._spec.search.sampler:
            case "tpe":
                return optuna.samplers.TPESampler(seed=number, constant_liar=True)
            case "gp":
                return optuna.samplers.GPSampler(seed=number)
            case "random":
                return optuna.samplers.RandomSampler(seed=number)
        seen = observe(self._forecaster, self._warm_start)
        return AutoSampler(self._encoder, self._space, seen, seed, self._tried, self._spec.baseline)

    def _enter(self, trial: Trial) -> None:
        if self._asked:
            self._untold[trial] = self._asked
            self._asked = None
            return
        params = self._space.to_optuna(trial.params)
        if len(params) == len(self._spec.space):  # Optuna has no place for a trial beyond the ranges
            self.study.enqueue_trial(params)
            self._untold[trial] = self.study.ask(self._space.distributions)

    def _tell(self, trial: Trial) -> None:
        handle = self._untold.pop(trial)
        curve = self._curves[trial]
        if not trial.blamed:
            self.study.tell(handle, state=TrialState.FAIL)
        elif trial.is_finished or self._spec.search.sampler == "gp":  # which reads complete trials only
            self.study.tell(handle, math.inf if trial.is_bad else curve.cost)
        else:  # TPE ignores FAIL, and ranks pruned trials by how far they came, so one with no value is the worst
            if not trial.is_bad:
                levels = rung_levels(self._spec.max_epochs, self._spec.asha)
                progress = curve.progress()[-1]
                handle.report(curve.cost, step=sum(level <= progress for level in levels))
            self.study.tell(handle, state=TrialState.PRUNED)
