"""A Gaussian process of each constrained value gives the chance that a config meets the constraints.

A second objective is searched the same way: a proposal draws a limit on it, and seeks the best metric within that.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tuner.search.forecast.encoding import Array
from tuner.search.forecast.gaussian_process import GaussianProcess
from tuner.search.forecast.rungs import QUORUM
from tuner.search.samplers.observations import Flags, Observations
from tuner.space.constraints import Limit
from tuner.space.spec import Spec

_FOR_THE_METRIC_ALONE = 1 / 3  # of the proposals, as the winner still goes by the metric
_BEYOND = 0.1  # how far past the best second value a limit may lie, as a share of the span that limits are drawn from


class _Bound(NamedTuple):
    column: int
    """This is an index into `Observations.side_values`."""
    low: float
    high: float


class Feasibility:
    def __init__(self, spec: Spec, seen: Observations, random: np.random.Generator) -> None:
        self._seen = seen
        self._bounds = [_bound(spec.side_metrics.index(name), limit) for name, limit in spec.constraints.items()]
        self._log_chances: list[Callable[[Array], Array]] = []
        if spec.tradeoff and random.random() > _FOR_THE_METRIC_ALONE:
            column = spec.side_metrics.index(spec.tradeoff.metric)
            self._bounds += self._drawn_bound(column, spec.tradeoff.goal.mode, random)

    def is_met(self) -> Flags:
        """Say for each observation whether it is within all the bounds."""
        is_met = np.ones(len(self._seen.points), dtype=bool)
        for column, low, high in self._bounds:
            values = self._seen.side_values[:, column, 0]
            if np.isfinite(values).any():
                is_met &= (low <= values) & (values <= high)
        return is_met

    def _drawn_bound(self, column: int, mode: str, random: np.random.Generator) -> list[_Bound]:
        """Draw a limit on the second objective, between the leader's value and a little past the best one."""
        sign = 1 if mode == "min" else -1
        second_costs = sign * self._seen.side_values[:, column, 0]
        rows = np.flatnonzero(self.is_met() & np.isfinite(second_costs) & np.isfinite(self._seen.costs))
        if not len(rows):
            return []
        best = second_costs[rows].min()
        leader = rows[self._seen.costs[rows].argmin()]
        span = (second_costs[leader] - best) or np.ptp(second_costs[rows])  # the leader may be best on both
        most = best + random.uniform(-_BEYOND, 1) * span
        return [_Bound(column, -math.inf, most) if mode == "min" else _Bound(column, -most, math.inf)]

    def fit(self, rows: NDArray[np.intp], is_ordered: Flags) -> None:
        for bound in self._bounds:
            known = rows[np.isfinite(self._seen.side_values[rows, bound.column, 0])]
            if len(known) >= QUORUM:
                self._log_chances.append(self._model_of(bound, known, is_ordered))

    def _model_of(self, bound: _Bound, rows: NDArray[np.intp], is_ordered: Flags) -> Callable[[Array], Array]:
        values, deviations = self._seen.side_values[rows, bound.column].T
        ends = np.array([bound.low, bound.high])
        if values.min() > 0 and bound.high > 0:  # speeds, sizes and error rates vary by factors
            deviations = deviations / values  # to first order, that of the log
            values = np.log(values)
            ends = np.log(ends.clip(1e-300))
        spread = values.std() or 1.0
        low, high = (ends - values.mean()) / spread
        targets = (values - values.mean()) / spread
        model = GaussianProcess(self._seen.points[rows], targets, (deviations / spread) ** 2, is_ordered)

        def log_chance(candidates: Array) -> Array:
            mean, deviation = model.predict(candidates)
            # Exact for one limit, and close for two.
            return special.log_ndtr((high - mean) / deviation) + special.log_ndtr((mean - low) / deviation)

        return log_chance

    def log_chance(self, candidates: Array) -> Array:
        return sum((log_chance(candidates) for log_chance in self._log_chances), np.zeros(len(candidates)))


def _bound(column: int, limit: Limit) -> _Bound:
    return _Bound(column, -math.inf if limit.min is None else limit.min, math.inf if limit.max is None else limit.max)
