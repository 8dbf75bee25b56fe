"""What to try next. It keeps an Optuna study in step with the record, and asks that."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from tuner.record.trial import Trial
from tuner.search.sampling.auto import OBSERVATION, AutoSampler
from tuner.search.sampling.encoding import SpaceEncoder
from tuner.search.sampling.observations import cost_so_far, observe
from tuner.search.sampling.optuna_space import OptunaSpace
from tuner.search.stopping.rungs import Rungs
from tuner.space.spec import Spec

_RANDOM_TRIES = 200  # to find a new config, after the sampler has repeated one


class Proposer:
    """With any sampler, no config is proposed twice, and a diverged trial or one that raised counts as bad."""

    def __init__(self, spec: Spec, rungs: Rungs, warm_start: Sequence[Trial] = ()) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.study = optuna.create_study(direction="minimize", sampler=optuna.samplers.RandomSampler())
        self._spec = spec
        self._rungs = rungs
        self._encoder = SpaceEncoder(spec.space)
        self._space = OptunaSpace(spec.space)
        self._tried: set[tuple[str, ...]] = set()
        self._untold: dict[Trial, optuna.Trial] = {}
        """Trials whose ending the study has yet to hear."""
        self._asked: optuna.Trial | None = None
        self._grid = self._encoder.grid()
        self._warm_start = set(warm_start)
        for trial in warm_start:
            self._enter(trial)

    def add(self, trial: Trial) -> None:
        self._tried.add(self._encoder.key(trial.params))
        self._enter(trial)

    def propose(self) -> dict[str, Any] | None:
        """A new config, to be passed to `add`. None if the space is used up."""
        for trial in list(self._untold):
            self._sync(trial)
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
        return AutoSampler(self._encoder, self._space, seed, self._tried, self._spec.baseline)

    def _enter(self, trial: Trial) -> None:
        if self._asked:
            self._untold[trial] = self._asked
            self._asked = None
            return
        params = self._space.to_optuna(trial.params)
        is_inside = len(params) == len(self._spec.space)
        if is_inside or self._spec.search.sampler == "auto":  # only ours learns from beyond the ranges
            self.study.enqueue_trial(params)
            self._untold[trial] = self.study.ask({key: self._space.distributions[key] for key in params})

    def _sync(self, trial: Trial) -> None:
        handle = self._untold[trial]
        is_warm_start = trial in self._warm_start
        scores = self._rungs.scores_of(trial) if is_warm_start else self._rungs.scores.get(trial, [])
        handle.set_user_attr(OBSERVATION, observe(trial, self._encoder, scores, is_warm_start))
        if not trial.has_ended:
            return
        del self._untold[trial]
        if not trial.blamed:
            self.study.tell(handle, state=TrialState.FAIL)
        elif trial.is_finished or self._spec.search.sampler == "gp":  # which reads complete trials only
            self.study.tell(handle, math.inf if trial.is_bad else cost_so_far(trial))
        else:  # TPE ignores FAIL, and ranks pruned trials by how far they came, so one with no value is the worst
            if not trial.is_bad:
                handle.report(cost_so_far(trial), len(scores))
            self.study.tell(handle, state=TrialState.PRUNED)
