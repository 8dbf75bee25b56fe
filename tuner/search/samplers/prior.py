"""The prior holds what is known of a space before any trial has run.

The learning rate matters most. Its curve is a bowl that is steep on the high side. The baseline and the middle of each
range are better than chance. As in πBO (Hvarfner and others, 2022), this weighs on each proposal, and ever less.
"""

import numpy as np

from tuner.rates import sets_the_rate
from tuner.search.forecast.encoding import Array, SpaceEncoder
from tuner.space.spec import Spec

_RATE_FACTOR = 3  # by which people move the rate
_LEAST_STEP = 0.15  # of the rate's range
_PULL = 0.6  # of the way from the baseline to the middle
_WIDTH = 0.3  # the deviation of the best value, as a share of its range
_WIDTH_ABOVE = 0.8  # times that, for a rate above the expected one
_WEIGHT = 3  # the prior counts in full against this many trials
_DRAWS = 8
_RATE_LENGTH = 0.5  # times the length scale of the other parameters


def rate_key(spec: Spec) -> str | None:
    """Return the searched key that is the learning rate, or the first of several."""
    for key, param in spec.space.items():
        is_positive = all(isinstance(value, int | float) and value > 0 for value in param.extremes())
        if sets_the_rate(key) and is_positive and param.size > 1 and not param.when:
            return key
    return None


class Prior:
    def __init__(self, spec: Spec, encoder: SpaceEncoder, key: str) -> None:
        self._encoder = encoder
        self._rate = encoder.params[key]
        self._column = list(encoder.params).index(key)
        self._has_middle = encoder.is_ordered & np.array([spec.space[name].size > 2 for name in encoder.params])
        """A switch has no middle, and neither have choices without an order."""
        self._has_middle[self._column] = True
        self._centre = np.full(encoder.dimensions, 0.5)
        if spec.baseline:
            baseline = np.nan_to_num(encoder.encode(spec.baseline), nan=0.5).clip(0, 1)
            self._centre += (1 - _PULL) * (baseline - 0.5)

    @property
    def length_factors(self) -> Array:
        """Return, for each parameter, how far the model expects its effect to be smooth, beside the others."""
        return np.where(np.arange(self._encoder.dimensions) == self._column, _RATE_LENGTH, 1.0)

    def log_weight(self, candidates: Array, trials: int) -> Array:
        gaps = (candidates - self._centre) / _WIDTH
        rates = gaps[:, self._column]
        gaps[:, self._column] = np.where(rates > 0, rates / _WIDTH_ABOVE, rates)
        return -_WEIGHT / trials * (gaps[:, self._has_middle] ** 2).sum(1) / 2

    def opening_moves(self, best: Array | None, tried: Array, drawn: Array) -> Array:
        """Return the first trials in order: the rate moved by a factor from the best so far, and the rest drawn in.

        Args:
            best: The point of the best trial, if there is a trial.
            tried: The points of all trials.
            drawn: Random points. Keys that have no middle take their values from the one least like the trials.
        """
        if best is None:
            return np.where(self._encoder.is_ordered, self._centre, drawn[:1])
        rates = self._ladder(float(np.clip(best[self._column], 0, 1)))
        drawn = self._encoder.snap(drawn[:_DRAWS], {})
        differences = (np.abs(drawn[:, None] - tried)[..., ~self._has_middle] > 0.25).sum(2)
        start = np.where(self._has_middle, self._centre, drawn[differences.min(1).argmax()])
        moves = np.tile(start, (len(rates), 1))
        moves[:, self._column] = rates
        distances = np.abs(moves[:, self._column, None] - tried[:, self._column]).min(1)
        return moves[distances > _LEAST_STEP / 2]

    def _ladder(self, start: float) -> Array:
        """Return rates on both sides of this one, nearest first, and first on the side of the middle."""
        value = self._rate.decode(start)
        rungs = []
        for power in (1, 2, 3):
            for sign in (1, -1) if start <= 0.5 else (-1, 1):
                by_factor = abs(self._rate.encode(value * _RATE_FACTOR ** (sign * power)) - start)
                rungs.append(start + sign * max(by_factor, power * _LEAST_STEP))
        return self._rate.snap(np.array(rungs))
