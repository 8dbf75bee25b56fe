"""Every sampler is told of each trial with `add`, and asked for the next config with `suggest`."""

import abc
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tuner.record.trial import Trial
from tuner.search.forecast.encoding import SpaceEncoder
from tuner.search.forecast.forecaster import Forecaster
from tuner.search.samplers.memory import MemoryLimits
from tuner.space.spec import Spec

Params = dict[str, Any]
CANDIDATES = 400  # random configs, among which a proposal is sought


class Sampler(abc.ABC):
    """Suggest no config twice, and none as large as one that ran out of memory. A subclass writes `_propose`.

    Args:
        spec: The space, and the seed.
        forecaster: The curves of this search's trials, which the caller keeps up to date.
        warm_start: Those of an earlier search.
    """

    def __init__(self, spec: Spec, forecaster: Forecaster, warm_start: Forecaster) -> None:
        self._spec = spec
        self._forecaster = forecaster
        self._warm_start = warm_start
        self._encoder = SpaceEncoder(spec)
        self._tried: set[str] = set()

    def add(self, trial: Trial) -> None:
        """Learn of a trial that has started, whoever chose its config."""
        self._tried.add(self._spec.key_of(trial.params))

    def suggest(self, fixed: Mapping[str, Any] | None = None) -> Params | None:
        """Return a config that has not been tried, or None if the space is used up.

        Args:
            fixed: Values that a person chose. The answer has them, and is new only if the other keys allow that.
        """
        # Both follow from the trials so far, so a resumed search proposes as one that never stopped.
        self._random = np.random.default_rng([self._spec.search.seed, len(self._tried)])
        self._memory = MemoryLimits(self._spec, self._forecaster.rungs.trials)
        conditions = self._spec.conditions
        if fixed is None:
            params = self._new_config({})
            if params or self._spec.size == math.inf:
                return params
            return next(filter(self.is_new, conditions.grid()), None)
        fixed = {key: value for key, value in fixed.items() if key in self._spec.space}  # it may have changed since
        if not conditions.missing(fixed):
            return conditions.active(fixed)
        low_ends = {key: param.extremes()[0] for key, param in self._spec.space.items()}
        return self._new_config(fixed) or conditions.active(low_ends | fixed)

    def is_new(self, params: Mapping[str, Any]) -> bool:
        return self._spec.key_of(params) not in self._tried

    def _accepts(self, params: Params) -> bool:
        return self.is_new(params) and self._memory.allow(params)

    @abc.abstractmethod
    def _propose(self, fixed: Params) -> Params | None:
        """Return a value for each active key, with the `fixed` ones as they are. It may repeat a trial."""

    def _new_config(self, fixed: Params) -> Params | None:
        """Return the sampler's proposal, or else a random config. One that is too large is the last resort."""
        active = self._spec.conditions.active
        params = self._propose(fixed)
        if params is None or self._accepts(params):
            return params and active(params)
        points = self._encoder.sample(self._random, CANDIDATES)
        drawn, again = itertools.tee(active(self._encoder.decode(point) | fixed) for point in points)
        return next(itertools.chain(filter(self._accepts, drawn), filter(self.is_new, again)), None)
