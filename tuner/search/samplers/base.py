"""Every sampler is told of each trial with `add`, and asked for the next config with `suggest`."""

import abc
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tuner.record.trial import Trial
from tuner.search.forecast.encoding import SpaceEncoder
from tuner.search.forecast.forecaster import Forecaster
from tuner.space.spec import Spec

Params = dict[str, Any]
_RANDOM_TRIES = 200  # to find a new config, after the sampler has repeated one


class Sampler(abc.ABC):
    """A subclass writes `_propose`. This class sees to it that no config is suggested twice.

    Args:
        spec: The space, and the seed.
        forecaster: It holds the curves of this search's trials, and is kept up to date by the caller.
        warm_start: It holds those of an earlier search.
    """

    def __init__(self, spec: Spec, forecaster: Forecaster, warm_start: Forecaster) -> None:
        self._spec = spec
        self._forecaster = forecaster
        self._warm_start = warm_start
        self._tried: set[str] = set()
        self._grid = spec.conditions.grid()

    def add(self, trial: Trial) -> None:
        """Learn of a trial that has started, whoever chose its config."""
        self._tried.add(self._spec.key_of(trial.params))

    def suggest(self, fixed: Mapping[str, Any] | None = None) -> Params | None:
        """Return a config that has not been tried, or None if the space is used up.

        Args:
            fixed: Values that a person chose. The answer has them, and is new only if the other keys allow that.
        """
        conditions = self._spec.conditions
        if fixed is None:
            params = self._new_config({})
            return params if params or self._spec.size == math.inf else self._next_in_grid()
        fixed = {key: value for key, value in fixed.items() if key in self._spec.space}  # it may have changed since
        if not conditions.missing(fixed):
            return conditions.active(fixed)
        low_ends = {key: param.extremes()[0] for key, param in self._spec.space.items()}
        return self._new_config(fixed) or conditions.active(low_ends | fixed)

    def is_new(self, params: Mapping[str, Any]) -> bool:
        return self._spec.key_of(params) not in self._tried

    @abc.abstractmethod
    def _propose(self, fixed: Params) -> Params | None:
        """Return a value for each active key, with the `fixed` ones as they are. It may repeat a trial."""

    def _new_config(self, fixed: Params) -> Params | None:
        params = self._propose(fixed)
        if params is None or self.is_new(params):
            return params and self._spec.conditions.active(params)
        encoder = SpaceEncoder(self._spec)
        points = encoder.sample(np.random.default_rng(self._seed()), _RANDOM_TRIES)
        return next(
            filter(self.is_new, (self._spec.conditions.active(encoder.decode(point) | fixed) for point in points)), None
        )

    def _next_in_grid(self) -> Params | None:
        return next(filter(self.is_new, self._grid), None)

    def _seed(self) -> list[int]:
        """Return a seed that follows from the trials so far, so a resumed search draws as one that never stopped."""
        return [self._spec.search.seed, len(self._tried)]
