"""What is known of a space before any trial has run.

The learning rate matters most. The baseline and the middle of each range are better than chance.
As in πBO (Hvarfner and others, 2022), this weighs on each proposal, and ever less.
"""

import numpy as np

from tuner.search.bowl import FACTOR, rate_key
from tuner.search.forecast.encoding import Array, SpaceEncoder
from tuner.search.forecast.rungs import QUORUM
from tuner.space.spec import Spec

_PULL = 0.6  # of the way from the baseline to the middle
_WIDTH = 0.3  # the deviation of the best value, as a share of its range
_RATE_LENGTH = 0.5  # times the length scale of the other parameters
_DRAWS = 8  # of which the one least like the trials so far is taken


class Prior:
    def __init__(self, spec: Spec, encoder: SpaceEncoder) -> None:
        self._encoder = encoder
        self._key = rate_key(spec)
        self._is_rate = np.array([key == self._key for key in spec.space])
        self._has_middle = self._is_rate | (encoder.is_ordered & [param.size > 2 for param in spec.space.values()])
        """A switch has no middle, and neither have choices without an order."""
        # People put a range around what they believe in, so its middle stands in for a baseline.
        self._baseline = np.full(encoder.dimensions, 0.5)
        if spec.baseline:
            self._baseline = np.nan_to_num(encoder.encode(spec.baseline), nan=0.5).clip(0, 1)
        self._centre = self._baseline + _PULL * (0.5 - self._baseline)
        self.length_factors = np.where(self._is_rate, _RATE_LENGTH, 1.0)
        """For each parameter, how far the model expects its effect to be smooth, beside the others."""

    def log_weight(self, candidates: Array, trials: int) -> Array:
        """Return the prior's say on each candidate. It counts in full against the fewest trials that a model has."""
        is_known = self._has_middle & (self._key is not None)  # without a rate, the space may be of anything
        gaps = (candidates - self._centre)[:, is_known] / _WIDTH
        return -QUORUM / trials * (gaps**2).sum(1) / 2

    def opening_moves(self, tried: Array, best: Array, random: np.random.Generator) -> Array:
        """Return the first trials in order: the `best` point's rate moved by a factor, then draws near the baseline."""
        drawn = self._encoder.sample(random, _DRAWS)
        near = self._baseline.clip(_WIDTH / 2, 1 - _WIDTH / 2) + random.uniform(-_WIDTH, _WIDTH, drawn.shape)
        drawn = self._encoder.snap(np.where(self._has_middle, near, drawn))
        # Summed over the axes, on each of which two points are at most 1 apart.
        distances = np.abs(drawn[:, None] - tried).clip(max=1).sum(2).min(1, initial=np.inf)
        drawn = drawn[np.argsort(-distances)]
        if self._key is None:
            return drawn
        rates = self._ladder(self._key, best) if len(tried) else self._centre[self._is_rate]
        is_new = np.abs(rates[:, None] - tried[:, self._is_rate].T).min(1, initial=np.inf) > _WIDTH / 4
        others = np.where(self._has_middle, self._centre, drawn[0])
        return np.vstack([np.where(self._is_rate, rates[is_new, None], others), drawn])

    def _ladder(self, key: str, best: Array) -> Array:
        """Return rates on both sides of the best one, nearest first, and first on the side of the middle."""
        rate = self._encoder.params[key]
        start = float(best[self._is_rate][0].clip(0, 1))
        rungs = []
        for power in (1, -1, 2, -2, 3, -3) if start <= 0.5 else (-1, 1, -2, 2, -3, 3):
            by_factor = abs(rate.encode(rate.decode(start) * FACTOR**power) - start)
            rungs.append(start + np.sign(power) * max(by_factor, abs(power) * _WIDTH / 2))
        return rate.snap(np.array(rungs))
