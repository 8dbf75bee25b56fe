"""A trial's learning curve is read against its progress, which is how far it has come in its own schedule.

An epoch of warmup counts by its share of the peak learning rate.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tuner.curves import SATURATED, Figures, held_out_loss, plain_name
from tuner.rates import filled, in_warmup, rate_in, rising_epochs
from tuner.record.trial import Trial
from tuner.search.forecast.encoding import Array
from tuner.space.keys import EPOCH_KEYS, configured_peak, is_length
from tuner.space.params import is_number
from tuner.space.spec import Spec

_CEILING_SLOPE = 0.1  # at the ceiling, a unit of loss adds this share to the cost
_TIE_BREAK = 1e-7  # far less than any real difference


def planned_epochs(spec: Spec, params: Mapping[str, Any], first: Figures) -> float:
    """Return how many epochs this trial will have, by its first report or else by a searched length."""
    if 0 < first.get("step", 0) <= first.get("total_steps", 0):
        return min(spec.max_epochs, first["total_steps"] / first["step"])
    for key, value in params.items():
        if not is_length(key, value):
            continue
        if key.rpartition(".")[2] in EPOCH_KEYS:
            epochs_a_report = first["epoch"] if 0 < first.get("epoch", 0) < 1 else 1
            return min(spec.max_epochs, value / epochs_a_report)
        longest = max(value, *filter(is_number, spec.space[key].extremes()))
        return spec.max_epochs * value / longest  # max_epochs has to fit the longest run
    return spec.max_epochs


def progress(rates: Sequence[float], peak: float | None, length: float) -> Array:
    """Return the progress after each epoch. A linear warmup of w epochs gives e²/2w, and e - w/2 after it."""
    if in_warmup(rates, peak):
        warmup = np.array(rates)
        # The peak is yet to come. Without a credible one from the config, suppose the longest possible warmup.
        highest = max(rates) * max(1, length / len(rates))
        if not (peak and max(rates) <= peak <= highest):
            peak = highest
    else:
        warmup = np.array(rates[: rising_epochs(rates)])
        peak = max(warmup, default=1.0)
    shares = np.ones(len(rates))
    # An epoch's mean rate is half-way between the rates at its two ends.
    shares[: len(warmup)] = (np.append(0, warmup)[:-1] + warmup) / 2 / peak
    return shares.cumsum()


class Curve:
    """A trial's best cost after each epoch. A cost is the metric, signed so that lower is better."""

    def __init__(self, spec: Spec, trial: Trial) -> None:
        self.costs: list[float] = []
        """The best so far at each epoch, with the loss ordering the values that tie or sit at the ceiling."""
        self._best: list[tuple[float, float]] = []
        """The best cost and the best loss so far. That is NaN if no loss is reported beside the metric."""
        self._rates: list[float | None] = []
        self._peak_rate = configured_peak(spec.trial_config(trial.params))
        self._spec = spec
        self._trial = trial

    def update(self) -> None:
        """Bring the curve up to date. Call it after each report and each restart of its trial."""
        goal, epochs = self._trial.goal, self._trial.epochs
        del self.costs[epochs:], self._best[epochs:], self._rates[epochs:]
        for report in self._trial.reports[len(self.costs) :]:
            loss = None if plain_name(goal.metric) in ("perplexity", "loss") else held_out_loss(report)
            latest = np.array([goal.cost(report[goal.metric]), loss], dtype=float)
            self._best.append(tuple(np.fmin(latest, self._best[-1] if self._best else latest)))
            self._rates.append(rate_in(report))
            self.costs.append(self._ordered_by_loss(*self._best[-1]))

    def _ordered_by_loss(self, best: float, loss: float) -> float:
        if self.is_scored_by_loss():
            ceiling = min(best, SATURATED)
            return ceiling + _CEILING_SLOPE * max(1, ceiling) * max(0, loss)
        return best if math.isnan(loss) else best + _TIE_BREAK * abs(best) * math.asinh(loss)

    def is_scored_by_loss(self) -> bool:
        """Whether `cost` comes from the loss, because the metric is at its ceiling, as a WER of 100 is."""
        goal, (best, loss) = self._trial.goal, self._best[-1]
        # A WER near 1 keeps its value: it may be a percentage, and then the best of all.
        return goal.is_at_ceiling(goal.cost(best), worst=math.inf) and not math.isnan(loss)

    @property
    def cost(self) -> float:
        """The best cost so far, or NaN before the first epoch."""
        return self.costs[-1] if self.costs else math.nan

    def cost_at(self, epoch: float) -> float:
        """Return the best cost by then, on a straight line between the epochs on either side."""
        return float(np.interp(epoch, np.arange(1, len(self.costs) + 1), self.costs))

    def rates(self) -> list[float]:
        return filled(self._rates) if self._spec.warmup_aware else []

    def is_at_its_end(self) -> bool:
        return len(self.costs) == math.ceil(self._length() - 1e-9)

    def _length(self) -> float:
        planned = planned_epochs(self._spec, self._spec.values_of(self._trial.params), self._trial.reports[0])
        return self._spec.max_epochs if len(self.costs) > math.ceil(planned) else planned

    def progress(self) -> Array:
        """Return the progress after each epoch.

        A run of another length is stretched to `max_epochs`, so that runs are compared at equal shares of their length.
        """
        epochs = np.arange(1.0, len(self.costs) + 1)
        if not (self._spec.warmup_aware and self.costs):
            return epochs
        length, rates = self._length(), self.rates()
        own = progress(rates, self._peak_rate, length) if rates else epochs
        return np.maximum(own * self._spec.max_epochs / length, 1e-6)  # a rate of 0 makes no progress

    def read_at(self, levels: Array, along: Array) -> tuple[Array, Array, Array]:
        """Return the cost, the loss and the highest rate still ahead at each level, given its `progress` as `along`.

        Curves are interpolated on log-log axes, where they are nearly straight. Beyond the ends they are flat.
        """
        interpolate: Callable[..., Any] = functools.partial(np.interp, np.log(levels), np.log(along))
        rates = np.array(self.rates() or np.ones(len(along)))
        return (
            np.exp(interpolate(np.log(self.costs))) if min(self.costs) > 0 else interpolate(self.costs),
            interpolate([loss for _, loss in self._best]),
            interpolate(np.maximum.accumulate(rates[::-1])[::-1]),
        )
