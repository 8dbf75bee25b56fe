"""What to try next. It keeps an Optuna study in step with the record, and asks that."""

import math
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from tuner.search.asha import Asha
from tuner.search.auto import EVIDENCE, AutoSampler
from tuner.search.cube import Cube
from tuner.search.evidence import cost_so_far, evidence_of
from tuner.search.record import Trial
from tuner.search.study import Codec
from tuner.space.spec import Spec


class Proposer:
    """With any sampler, no config is proposed twice, and a diverged trial or one that raised counts as bad."""

    def __init__(self, spec: Spec, asha: Asha, foreign: Iterable[Trial] = ()) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.spec, self.asha = spec, asha
        self.cube, self.codec = Cube(spec.space), Codec(spec.space)
        self.study = optuna.create_study(direction="minimize", sampler=optuna.samplers.RandomSampler())
        self.tried: set[tuple[str, ...]] = set()
        self._open: dict[Trial, optuna.Trial] = {}
        self._asked: optuna.Trial | None = None
        self._grid = self.cube.grid()
        self._foreign = set(foreign)
        for trial in foreign:
            self._enter(trial)

    def add(self, trial: Trial) -> None:
        self.tried.add(self.cube.key(trial.params))
        self._enter(trial)

    def propose(self) -> dict[str, Any] | None:
        """A new config, to be passed to `add`. None if the space is used up."""
        for trial in list(self._open):
            self._sync(trial)
        seed = [self.spec.search.seed, len(self.tried)]  # no state, so a resumed search does not repeat its draws
        if self.spec.search.sampler != "grid":
            with warnings.catch_warnings(action="ignore"):  # Optuna's, on experimental features and infinite values
                self.study.sampler = self._sampler(seed)
                asked = self.study.ask(self.codec.distributions)
            params = self.codec.from_optuna(asked.params)
            if self._is_new(params):
                self._asked = asked
                return params
            self.study.tell(asked, state=TrialState.FAIL)
            uniform = np.random.default_rng(seed).random((200, len(self.cube.axes)))
            drawn = next(filter(self._is_new, map(self.cube.decode, self.cube.spread(uniform))), None)
            if drawn or self.cube.size == math.inf:
                return drawn
        return next(filter(self._is_new, self._grid), None)

    def _is_new(self, params: dict[str, Any]) -> bool:
        return self.cube.key(params) not in self.tried

    def _sampler(self, seed: list[int]) -> optuna.samplers.BaseSampler:
        name, number = self.spec.search.sampler, int(np.random.SeedSequence(seed).generate_state(1)[0])
        if name == "tpe":
            return optuna.samplers.TPESampler(seed=number, constant_liar=True)
        if name == "gp":
            return optuna.samplers.GPSampler(seed=number)
        if name == "random":
            return optuna.samplers.RandomSampler(seed=number)
        return AutoSampler(self.cube, self.codec, seed, self.tried, self.spec.baseline)

    def _enter(self, trial: Trial) -> None:
        handle, self._asked = self._asked, None
        if handle is None:
            params = self.codec.to_optuna(trial.params)
            if len(params) < len(self.spec.space) and self.spec.search.sampler != "auto":
                return
            self.study.enqueue_trial(params)
            handle = self.study.ask({key: self.codec.distributions[key] for key in params})
        self._open[trial] = handle

    def _sync(self, trial: Trial) -> None:
        handle = self._open[trial]
        marks = self.asha.marks.get(trial, [])
        handle.set_user_attr(EVIDENCE, evidence_of(trial, self.cube, self.asha.goal, marks, trial in self._foreign))
        if trial.state == "running":
            return
        del self._open[trial]
        cost = cost_so_far(trial, self.asha.goal)
        if not trial.blamed:
            self.study.tell(handle, state=TrialState.FAIL)
        elif trial.is_finished or self.spec.search.sampler == "gp":  # which reads complete trials only
            self.study.tell(handle, math.inf if trial.is_bad else cost)
        else:  # TPE ignores FAIL, and ranks pruned trials by how far they came, so one with no value is the worst
            if not trial.is_bad:
                handle.report(cost, len(marks))
            self.study.tell(handle, state=TrialState.PRUNED)
