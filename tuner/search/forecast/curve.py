"""A trial's learning curve is read against its progress, which is how far it has come in its own schedule.

An epoch of warmup counts by its share of the peak learning rate.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner import rates
from tuner.curves import SATURATED, Figures, held_out_loss, plain_name
from tuner.rates import in_warmup, rising_epochs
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


def progress(rates: Sequence[float], peak: float | None, length: float) -> NDArray[np.float64]:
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


class _Epoch(NamedTuple):
    best_cost: float
    """This is the best of all epochs so far, as are the next two."""
    best_loss: float
    """It is NaN if no loss is reported beside the metric."""
    cost: float
    """This is `best_cost`, with the loss ordering the values that tie or sit at the ceiling."""
    rate: float | None


class Curve:
    """A curve holds a trial's best cost after each epoch. A cost is the metric, signed so that lower is better."""

    def __init__(self, spec: Spec, trial: Trial) -> None:
        self._peak_rate = configured_peak(spec.trial_config(trial.params))
        self._values = spec.values_of(trial.params)
        self._spec = spec
        self._trial = trial
        self._epochs: list[_Epoch] = []

    def update(self) -> None:
        """Bring the curve up to date. Call it after each report and each restart of its trial."""
        del self._epochs[self._trial.epochs :]
        for report in self._trial.reports[len(self._epochs) :]:
            self._epochs.append(self._read(report))

    def _read(self, report: Figures) -> _Epoch:
        goal = self._trial.goal
        best = goal.cost(report[goal.metric])
        loss = None if plain_name(goal.metric) in ("perplexity", "loss") else held_out_loss(report)
        best_loss = math.nan if loss is None else loss
        if self._epochs:
            best = min(best, self._epochs[-1].best_cost)
            best_loss = float(np.fmin(best_loss, self._epochs[-1].best_loss))
        return _Epoch(best, best_loss, self._ordered_by_loss(best, best_loss), rates.rate_in(report))

    def _ordered_by_loss(self, best: float, loss: float) -> float:
        if math.isnan(loss):
            return best
        if self._is_ceiling(best):
            ceiling = min(best, SATURATED)
            return ceiling + _CEILING_SLOPE * max(1, ceiling) * max(0, loss)
        return best + _TIE_BREAK * abs(best) * math.asinh(loss)

    def _is_ceiling(self, cost: float) -> bool:
        goal = self._trial.goal
        # A WER near 1 keeps its value: it may be a percentage, and then the best of all.
        return goal.is_at_ceiling(goal.cost(cost), worst=math.inf)

    def is_scored_by_loss(self) -> bool:
        """Say whether `cost` comes from the loss, because the metric is at its ceiling, as a WER of 100 is."""
        latest = self._epochs[-1]
        return self._is_ceiling(latest.best_cost) and not math.isnan(latest.best_loss)

    @property
    def cost(self) -> float:
        """Return the best cost so far, or NaN before the first epoch."""
        return self._epochs[-1].cost if self._epochs else math.nan

    def cost_after(self, epoch: int) -> float:
        return self._epochs[epoch - 1].cost

    def rates(self) -> list[float]:
        return rates.filled(epoch.rate for epoch in self._epochs) if self._spec.warmup_aware else []

    def is_at_its_end(self) -> bool:
        return len(self._epochs) == math.ceil(self._length() - 1e-9)

    def _length(self) -> float:
        planned = planned_epochs(self._spec, self._values, self._trial.reports[0])
        has_outrun_it = len(self._epochs) > math.ceil(planned)
        return self._spec.max_epochs if has_outrun_it else planned

    def progress(self) -> Array:
        """Return the progress after each epoch.

        A run of another length is stretched to `max_epochs`, so that runs are compared at equal shares of their length.
        """
        epochs = np.arange(1.0, len(self._epochs) + 1)
        if not self._spec.warmup_aware or not self._epochs:
            return epochs
        length = self._length()
        reported = self.rates()
        own = progress(reported, self._peak_rate, length) if reported else epochs
        return np.maximum(own * self._spec.max_epochs / length, 1e-6)  # a rate of 0 makes no progress

    def read_at(self, levels: Array, along: Array) -> tuple[Array, Array, Array]:
        """Return the cost, the loss and the highest rate still ahead at each level, given its `progress` as `along`.

        Curves are interpolated on log-log axes, where they are nearly straight. Beyond the ends they are flat.
        """

        def interpolate(values: Array) -> Array:
            return np.interp(np.log(levels), np.log(along), values)

        costs = np.array([epoch.cost for epoch in self._epochs])
        reported = np.array(self.rates() or np.ones(len(along)))
        return (
            np.exp(interpolate(np.log(costs))) if costs.min() > 0 else interpolate(costs),
            interpolate(np.array([epoch.best_loss for epoch in self._epochs])),
            interpolate(np.maximum.accumulate(reported[::-1])[::-1]),
        )
