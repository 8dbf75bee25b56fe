"""An observation is what a trial, finished or not, says about the final value of its config."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.record.trial import Trial
from tuner.search.forecast.encoding import Array
from tuner.search.forecast.forecaster import Forecaster
from tuner.search.forecast.side_values import SideForecast

Flags = NDArray[np.bool_]
_MOST_VARIANCE = 0.35  # of a forecast, as a share of all targets'. A trial from another search has this much more


class Observations(NamedTuple):
    """Each array has an entry for each trial."""

    points: Array
    costs: Array
    """This is the trial's final cost, or the forecast of that. It is NaN if there is nothing to go on yet."""
    deviations: Array
    is_finished: Flags
    is_bad: Flags
    is_pending: Flags
    is_warm_start: Flags
    """It is true of a trial from an earlier search, whose data or length may have been different."""
    is_guessed: Flags
    """It is true of a trial that ran with a default for a key that is searched now, so that coordinate is unknown."""
    side_values: Array
    """Its shape is [trials, `side_metrics`, 2], and the last axis holds the value and its deviation."""


def observe(forecaster: Forecaster, warm_start: Forecaster | None = None) -> Observations:
    """Return the observations of all trials but those that ended through no fault of their config."""
    own = _observe(forecaster, is_warm_start=False)
    if warm_start is None or not warm_start.rungs.trials:
        return own
    earlier = _observe(warm_start, is_warm_start=True)
    return Observations._make(np.concatenate(columns) for columns in zip(earlier, own, strict=True))


def _observe(forecaster: Forecaster, is_warm_start: bool) -> Observations:
    costs, deviations = forecaster.forecasts()
    rungs = forecaster.rungs
    states = np.array([trial.state for trial in rungs.trials], dtype=str)
    is_pruned_without_forecast = np.isnan(costs) & (states == "pruned")
    points = rungs.table["point"]
    everything = Observations(
        points=np.nan_to_num(points, nan=0.5),
        costs=np.where(is_pruned_without_forecast, rungs.table["best_cost"], costs),
        deviations=np.nan_to_num(deviations),
        is_finished=rungs.table["is_finished"],
        is_bad=np.isin(states, ["diverged", "failed"]),
        is_pending=np.isin(states, ["running", "cut off"]),
        is_warm_start=np.full(len(states), is_warm_start),
        is_guessed=np.isnan(points.sum(1)),
        side_values=_side_values(rungs.trials, forecaster.spec.side_metrics),
    )
    is_blamed = np.array([trial.blamed for trial in rungs.trials], dtype=bool)
    return Observations(*(column[is_blamed] for column in everything))


def _side_values(trials: list[Trial], names: list[str]) -> Array:
    if not names:
        return np.empty((len(trials), 0, 2))
    forecast = SideForecast(trials)
    return np.array([[forecast.of(trial, name) for name in names] for trial in trials]).reshape(-1, len(names), 2)


def targets_of(seen: Observations) -> tuple[Array, Array]:
    """Return each trial's standardised target (NaN if there is nothing to go on yet) and its variance."""
    scored = np.isfinite(seen.costs)
    if not scored.any():
        return np.where(seen.is_bad, 1.0, np.nan), np.zeros(len(scored))
    # On a log scale above the best, small differences among good trials count and disasters do not swamp them.
    best = seen.costs[scored].min()
    is_example = seen.is_finished if seen.is_finished.sum() >= 3 else scored
    typical = np.median(seen.costs[is_example])
    offset = (typical - best) or (seen.costs[scored].max() - best) or 1.0
    targets = np.log(seen.costs - best + offset)
    deviations = np.log(seen.costs + seen.deviations - best + offset) - targets

    # A trial that diverged or failed lies one standard deviation beyond the worst.
    targets[seen.is_bad] = targets[scored].max() + (targets[scored].std() or 1.0)
    spread = np.nanstd(targets) or 1.0
    variances = np.nan_to_num((deviations / spread) ** 2).clip(max=_MOST_VARIANCE)
    variances[seen.is_warm_start | seen.is_guessed] += _MOST_VARIANCE
    return (targets - np.nanmean(targets)) / spread, variances
