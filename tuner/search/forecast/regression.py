"""A Bayesian regression on the trials that are further on predicts how much each trial at one level has yet to gain.

    gain = a · usual gain + b · trend + c · gap to the leader + d · decay ahead + e · slow start + f(config)

c is how little the early order tells. At 0, every trial keeps its distance from the leader; at 1, all catch up.
"""

import math
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.search.forecast.encoding import Array
from tuner.search.forecast.gaussian_process import LENGTH_PRIOR, matern
from tuner.search.forecast.rungs import LOOK_BACK, Rungs

_SHARE_OF_LOSS = 0.7  # early on, the loss ranks trials better than a metric such as WER does
_SHORTEST_SPAN = 0.05  # of log progress: a slope over less is noise
_SLOPE_IF_UNKNOWN = 0.3
# The mean and the standard deviation of each coefficient, before the search has seen anything.
_PRIORS = {
    "usual gain": (0.33, 0.5),
    "trend": (0.25, 0.2),
    "gap": (0.35, 0.25),
    "decay ahead": (0.3, 0.3),
    "slow start": (0.4, 0.3),
}
_TREND_KEPT = 0.375  # curves flatten: they gain about this share of what their slope promises
_LEAST_GAIN = 0.003
_NOISE = 0.1  # the deviation of a gain, as a share of the gains that are in play
_SLOW_START_NOISE = 0.4
_NOISE_PRIOR_TRIALS = 4  # what that guess counts for, against the errors that the search sees
_NOISE_ROUNDS = 3
_SHARE_BY_CONFIG = 0.5  # of that variance, which trials with like configs have in common
MOST_POINTS = 60  # of the latest trials and of the best: this bounds the cost of a fit, however long the search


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
    """A value of each for each trial, on the `Scale`. Lower is better."""

    metric: Array
    """The best cost so far."""
    blend: Array
    """A weighted mean of the metric and the loss."""
    trend: Array
    """What the trial would gain by the end, at its recent slope against log progress."""
    slow_start: Array
    """The part of its gap to the leader that it may close, as its slope is still growing."""
    decay_ahead: Array
    """By what share its rate, which is yet to decay, lies above the others'."""


def signals_at(rungs: Rungs, rows: NDArray[np.intp], column: int, scale: Scale, max_epochs: int) -> Signals:
    # Three readings of each curve, the last at this level, give its slope and the slope before that.
    columns = slice(column - 2 * LOOK_BACK, column + 1, LOOK_BACK)
    costs, losses, rates_ahead = rungs.table["readings"][rows, :, columns].swapaxes(0, 1)
    metric = scale.of(costs)
    loss = _in_units_of_metric(losses, rungs, scale)
    blend = np.where(np.isnan(loss), metric, (1 - _SHARE_OF_LOSS) * metric + _SHARE_OF_LOSS * loss)

    log_progress = np.log(np.maximum(rungs.levels[columns], rungs.table["first_progress"][rows, None]))
    spans = log_progress[:, 1:] - log_progress[:, :-1]
    falls = blend[:, :-1] - blend[:, 1:]
    earlier_slope, slope = (falls / np.where(spans > _SHORTEST_SPAN, spans, np.nan)).T
    is_speeding_up = (slope > earlier_slope) & (earlier_slope > 1e-6)
    # The power of the progress by which the slope grows: 0 if it is flattening, and 1 for a straight line.
    growth = np.divide(slope, earlier_slope, out=np.ones(len(rows)), where=is_speeding_up)
    acceleration = (np.log(growth) / spans.mean(1).clip(_SHORTEST_SPAN)).clip(max=1)
    is_known = ~np.isnan(slope)
    slope = np.where(is_known, slope, median(slope[is_known].tolist() or [_SLOPE_IF_UNKNOWN])).clip(0)
    rates_of_finished = rungs.table["readings"][rungs.table["is_finished"], 2]
    stays_constant = len(rates_of_finished) and not np.ptp(rates_of_finished, axis=1).any()
    over_usual = rates_ahead[:, -1] / (rates_ahead[:, -1].mean() or 1) - 1
    whole_run = max_epochs / rungs.levels[column]  # as a multiple of the progress so far
    return Signals(
        metric=metric[:, -1],
        blend=blend[:, -1],
        trend=slope * math.log(whole_run),
        # It gains no more than twice what a straight line would give it.
        slow_start=acceleration * np.minimum(blend[:, -1] - blend[:, -1].min(), 2 * slope * (whole_run - 1)),
        decay_ahead=over_usual.clip(max=3) * (not stays_constant),
    )


def _in_units_of_metric(losses: Array, rungs: Rungs, scale: Scale) -> Array:
    """Convert losses to the metric's scale, by the straight line that matches two quantiles of all readings so far.

    The worst readings are left out as erratic.
    """
    all_costs, all_losses, _ = rungs.table["readings"][-MOST_POINTS:].swapaxes(0, 1)
    columns = np.arange(len(rungs.levels))
    is_read = (columns >= LOOK_BACK) & (columns <= rungs.table["reached"][-MOST_POINTS:, None]) & ~np.isnan(all_losses)
    if not is_read.any():
        return np.full_like(losses, np.nan)
    low_metric, high_metric = np.quantile(scale.of(all_costs[is_read]), [0.1, 0.6])
    low_loss, high_loss = np.quantile(all_losses[is_read], [0.1, 0.6])
    if high_loss - low_loss < 1e-9:  # it does not move, so it tells nothing
        return np.full_like(losses, np.nan)
    return low_metric + (losses - low_loss) * (high_metric - low_metric) / (high_loss - low_loss)


class Gains(NamedTuple):
    means: Array
    """Each trial's gain, or NaN where that is not known."""
    variances: Array
    """0 for a finished trial."""


def predict_gains(signals: Signals, points: Array, known: Gains) -> Gains:
    """Predict each trial's gain from this level to its end.

    `known` holds the gains of the trials that are further on: exact if they finished, and else their forecasts.
    """
    seen = np.flatnonzero(~np.isnan(known.means))[-MOST_POINTS:]
    is_finished = ~np.isnan(known.means) & (known.variances == 0)
    features, noise = _features(signals, known.means, is_finished)
    prior_means, prior_deviations = np.array(list(_PRIORS.values())).T
    # With independent normal coefficients, the gains are a Gaussian process. First its prior.
    means = features @ prior_means
    scaled = features * prior_deviations
    squared_gaps = ((points[:, None] - points[seen]).clip(-1, 1) ** 2).mean(2)
    likeness, _ = matern(squared_gaps / LENGTH_PRIOR[0] ** 2, signal=_SHARE_BY_CONFIG)
    by_features, by_config = scaled @ scaled[seen].T, likeness * np.sqrt(np.outer(noise, noise[seen]))
    own_noise = (1 - _SHARE_BY_CONFIG) * noise
    errors = (known.means - means)[seen]
    of_noise = by_config[seen] + np.diag(own_noise[seen])
    factor = _noise_factor(by_features[seen], of_noise, errors, known.variances[seen])
    covariance, noise, own_noise = by_features + factor * by_config, factor * noise, factor * own_noise
    # The posterior: kᵀK⁻¹ times the errors is added to a mean, and kᵀK⁻¹k is taken from a variance.
    weights = covariance @ np.linalg.inv(covariance[seen] + np.diag((own_noise + known.variances)[seen]))
    means += weights @ errors
    variances = (scaled**2).sum(1) + _SHARE_BY_CONFIG * noise - (weights * covariance).sum(1)
    if not is_finished.any():
        # With no end to measure against, trials are compared with each other, and what all have in common cancels.
        variances -= variances.min()
    return Gains(means, variances.clip(0) + own_noise)


def _features(signals: Signals, gains: Array, is_finished: NDArray[np.bool_]) -> tuple[Array, Array]:
    """Return [trials, features] in the order of the priors, and each trial's variance about the regression."""
    gap = signals.blend - signals.blend.min()
    is_ahead = gap <= median(gap.tolist())
    examples = gains[is_finished & is_ahead].tolist() or gains[is_finished].tolist() or [0]
    usual_gain = max(_LEAST_GAIN, _TREND_KEPT * median(signals.trend[is_ahead].tolist()), median(examples))
    features = [np.full(len(gap), usual_gain), signals.trend, gap, usual_gain * signals.decay_ahead, signals.slow_start]
    # Each gain that is in play is uncertain by a share of itself, and their variances add up.
    in_play = usual_gain**2 + (_TREND_KEPT * signals.trend) ** 2 + (gap / 2) ** 2
    return np.column_stack(features), _NOISE**2 * in_play + (_SLOW_START_NOISE * signals.slow_start) ** 2


def _noise_factor(by_features: Array, noise: Array, errors: Array, forecast_variances: Array) -> float:
    """Return how many times the supposed variance the errors have, with each trial predicted from all the others."""
    # A trial that is itself a forecast shows little of how wrong forecasts are.
    weights = (noise.diagonal() / (noise.diagonal() + forecast_variances)) ** 2
    factor = 1.0
    for _ in range(_NOISE_ROUNDS):
        inverse = np.linalg.inv(by_features + np.diag(forecast_variances) + factor * noise)
        # A Gaussian process's leave-one-out error, over its variance. One freak must not switch pruning off.
        squared_z = ((inverse @ errors) ** 2 / inverse.diagonal()).clip(max=9)
        factor = (_NOISE_PRIOR_TRIALS + factor * weights @ squared_z) / (_NOISE_PRIOR_TRIALS + weights.sum())
    return factor
