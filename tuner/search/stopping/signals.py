"""What the curves of the trials at one level of progress show of their ends."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.search.sampling.encoding import Array
from tuner.search.stopping.rungs import LOOK_BACK, Rungs

_SHARE_OF_LOSS = 0.7  # early on, the loss ranks trials better than a metric such as WER does
_SHORTEST_SPAN = 0.05  # of log progress: a slope over less is noise
_SLOPE_IF_UNKNOWN = 0.3


class Scale:
    """Costs are compared by their ratios where all are positive, and else by their differences."""

    def __init__(self, costs: Array) -> None:
        finite = costs[np.isfinite(costs)]
        self.is_log = bool((finite > 0).all())
        self.unit = 1.0 if self.is_log else float(np.abs(finite).max()) or 1.0

    def of(self, costs: Array) -> Array:
        return np.log(costs) if self.is_log else costs / self.unit

    def back(self, values: Array) -> Array:
        return np.exp(values.clip(max=700)) if self.is_log else values * self.unit


class Signals(NamedTuple):
    """A value for each trial, on the `Scale`. Lower is better."""

    metric: Array
    """Its best so far."""
    standing: Array
    """The metric and the loss together."""
    trend: Array
    """What it would gain by the end, at its recent slope against log progress."""
    straight_trend: Array
    """And at its recent slope against progress itself, which is more."""
    acceleration: Array
    """From 0, if that slope is flattening, to 1, if it grows as fast as the progress does: a slow starter."""
    rate_ahead: Array


def signals_at(rungs: Rungs, rows: NDArray[np.intp], column: int, scale: Scale, max_epochs: int) -> Signals:
    # Three readings of each curve, the last at this level, give its slope and the slope before that.
    columns = slice(column - 2 * LOOK_BACK, column + 1, LOOK_BACK)
    metric = scale.of(rungs.costs[rows, columns])
    loss = _in_units_of_metric(rungs.losses[rows, columns], rungs, scale)
    standing = np.where(np.isnan(loss), metric, (1 - _SHARE_OF_LOSS) * metric + _SHARE_OF_LOSS * loss)

    log_progress = np.log(np.maximum(rungs.levels[columns], rungs.first_progress[rows, None]))
    spans = log_progress[:, 1:] - log_progress[:, :-1]
    falls = standing[:, :-1] - standing[:, 1:]
    earlier_slope, slope = (falls / np.where(spans > _SHORTEST_SPAN, spans, np.nan)).T
    is_speeding_up = (slope > earlier_slope) & (earlier_slope > 1e-6)
    # The power of the progress by which the slope grows.
    power = np.log(slope[is_speeding_up] / earlier_slope[is_speeding_up]) / spans[is_speeding_up].mean(1)
    acceleration = np.zeros(len(rows))
    acceleration[is_speeding_up] = power.clip(max=1)

    is_unknown = np.isnan(slope)
    if is_unknown.any():
        slope[is_unknown] = _SLOPE_IF_UNKNOWN if is_unknown.all() else np.median(slope[~is_unknown])
    whole_run = max_epochs / rungs.levels[column]  # as a multiple of the progress so far
    return Signals(
        metric=metric[:, -1],
        standing=standing[:, -1],
        trend=slope.clip(0) * math.log(whole_run),
        straight_trend=slope.clip(0) * (whole_run - 1),
        acceleration=acceleration,
        rate_ahead=rungs.rates_ahead[rows, column],
    )


def _in_units_of_metric(losses: Array, rungs: Rungs, scale: Scale) -> Array:
    """By the straight line that matches two quantiles of all readings so far. The worst are left out as erratic."""
    if np.isnan(losses).all():
        return losses
    columns = np.arange(len(rungs.levels))
    is_read = (columns >= LOOK_BACK) & (columns <= rungs.reached[:, None]) & ~np.isnan(rungs.losses)
    if not is_read.any():
        return np.full_like(losses, np.nan)
    low_metric, high_metric = np.quantile(scale.of(rungs.costs[is_read]), [0.1, 0.6])
    low_loss, high_loss = np.quantile(rungs.losses[is_read], [0.1, 0.6])
    if high_loss - low_loss < 1e-9:  # it does not move, so it tells nothing
        return np.full_like(losses, np.nan)
    return low_metric + (losses - low_loss) * (high_metric - low_metric) / (high_loss - low_loss)
