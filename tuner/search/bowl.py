"""Scores against the log of the learning rate form a bowl: a slope on the left, and a cliff on the right."""

import math
from collections.abc import Mapping

import numpy as np

from tuner.rates import sets_the_rate
from tuner.space.params import Param
from tuner.space.spec import Spec

FACTOR = 3  # by which people move the rate


def rate_key(spec: Spec) -> str | None:
    """Return the searched key that is the learning rate, or the first of several."""
    for key, param in spec.space.items():
        is_positive = all(isinstance(value, int | float) and value > 0 for value in param.extremes())
        if sets_the_rate(key) and is_positive and param.size > 1 and not param.when:
            return key
    return None


def factor_between(one: float, other: float) -> float:
    return max(one / other, other / one)


def nearest_rate(param: Param, rate: float) -> float:
    """Return the rate that the range can give, with two digits, as a person would write it."""
    if param.choices is not None:
        return min(param.choices, key=lambda choice: factor_between(choice, rate))
    return param.snap(float(f"{rate:.2g}"))


def moved(param: Param, rate: float, factor: float) -> float:
    """Return the rate times this factor, or the next choice on that side where choices lie further apart."""
    beyond = [choice for choice in param.choices or [] if (choice > rate if factor > 1 else choice < rate)]
    return min(beyond, key=lambda choice: factor_between(choice, rate * factor), default=rate * factor)


class Bowl:
    """The cost at each rate that has been tried. That of a run which broke down is infinite."""

    def __init__(self, costs: Mapping[float, float]) -> None:
        self.costs = dict(sorted(costs.items()))
        self.best = min(self.costs, key=self.costs.__getitem__)
        self.below = max((rate for rate in costs if rate < self.best), default=None)
        self.above = min((rate for rate in costs if rate > self.best), default=None)

    def has_tried(self, rate: float, within: float) -> bool:
        return any(factor_between(rate, tried) < within for tried in self.costs)

    def outward(self, param: Param) -> list[float]:
        """Return the next rate on each side on which the best has no neighbour."""
        sides = {FACTOR: self.above, 1 / FACTOR: self.below}
        return [moved(param, self.best, factor) for factor, neighbour in sides.items() if neighbour is None]

    def cost_at(self, rate: float) -> float:
        """Interpolate between the runs that have a score."""
        scored = {tried: cost for tried, cost in self.costs.items() if math.isfinite(cost)}
        return float(np.interp(math.log(rate), np.log(list(scored)), list(scored.values())))

    def rates_within(self, margin: float) -> tuple[float, float]:
        """Return the rates on the left and on the right of the best at which the cost has risen by this much."""
        lower = [rate for rate in reversed(self.costs) if rate < self.best]
        higher = [rate for rate in self.costs if rate > self.best]
        limit = self.costs[self.best] + margin
        return self._where_it_passes(limit, lower), self._where_it_passes(limit, higher)

    def _where_it_passes(self, limit: float, outward: list[float]) -> float:
        inner = self.best
        for outer in outward:
            if self.costs[outer] > limit:
                part = (limit - self.costs[inner]) / (self.costs[outer] - self.costs[inner])
                return inner * (outer / inner) ** part
            inner = outer
        return inner

    def bottom(self) -> tuple[float, float]:
        """Return the rate at the bottom of a parabola through the best three, and how far that lies below the best.

        A cliff would bend the parabola, so each side counts as no steeper than three times the other.
        """
        if self.below is None or self.above is None:
            return self.best, 0.0
        left, right = math.log(self.best / self.below), math.log(self.above / self.best)
        lowest = self.costs[self.best]
        slopes = [(self.costs[self.below] - lowest) / left, (self.costs[self.above] - lowest) / right]
        if not 0 < min(slopes) < math.inf:
            return self.best, 0.0
        falling, rising = np.minimum(slopes, 3 * min(slopes))
        curvature = (falling + rising) / (left + right)
        shift = (falling / curvature - left) / 2
        return self.best * math.exp(shift), float(curvature * shift**2)
