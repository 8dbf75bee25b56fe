"""An observation is what a trial, finished or not, says about the final values of its config."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tuner.search.forecast.encoding import Array
from tuner.search.forecast.forecaster import Forecaster
from tuner.search.forecast.gaussian_process import GaussianProcess
from tuner.search.forecast.rungs import QUORUM
from tuner.search.forecast.side_values import forecast_of
from tuner.space.spec import Spec

Flags = NDArray[np.bool_]
_MOST_VARIANCE = 0.35  # of a forecast, as a share of all targets'. A trial from another search has this much more
_LIMITS_DRAWN = (-0.1, 1.5)  # on the second objective, where 0 is its best value so far, and 1 is the leader's


class Observations(NamedTuple):
    """An entry in each array for each trial."""

    points: Array
    costs: Array
    """The final cost, or the forecast of that. It is NaN if there is nothing to go on yet."""
    deviations: Array
    is_finished: Flags
    is_bad: Flags
    is_pending: Flags
    is_warm_start: Flags
    """Whether it is from an earlier search, whose data or length may have been different."""
    is_guessed: Flags
    """Whether it ran with a default for a key that is searched now, so that coordinate is unknown."""
    side_values: Array
    """[trials, `side_metrics`, the value and its deviation]."""


def observe(forecaster: Forecaster, warm_start: Forecaster | None = None) -> Observations:
    """Return the observations of all trials but those that ended through no fault of their config."""
    searches = [_observe(one, one is warm_start) for one in (warm_start, forecaster) if one]
    return Observations._make(np.concatenate(columns) for columns in zip(*searches, strict=True))


def _observe(forecaster: Forecaster, is_warm_start: bool) -> Observations:
    costs, deviations = forecaster.forecasts()
    trials, table, names = forecaster.rungs.trials, forecaster.rungs.table, forecaster.spec.side_metrics
    states = np.array([trial.state for trial in trials], dtype=str)
    side_values = np.reshape([forecast_of(trials, name) for name in names], (len(names), len(trials), 2))
    everything = Observations(
        points=np.nan_to_num(table["point"], nan=0.5),
        costs=np.where(np.isnan(costs) & (states == "pruned"), table["best_cost"], costs),
        deviations=np.nan_to_num(deviations),
        is_finished=table["is_finished"],
        is_bad=np.isin(states, ["diverged", "failed"]),
        is_pending=np.isin(states, ["running", "cut off"]),
        is_warm_start=np.full(len(states), is_warm_start),
        is_guessed=np.isnan(table["point"].sum(1)),
        side_values=side_values.swapaxes(0, 1),
    )
    is_blamed = np.array([trial.blamed for trial in trials], dtype=bool)
    return Observations(*(column[is_blamed] for column in everything))


def targets_of(seen: Observations) -> tuple[Array, Array]:
    """Return each trial's standardised target (NaN if there is nothing to go on yet) and its variance."""
    scored = np.isfinite(seen.costs)
    if not scored.any():
        return np.where(seen.is_bad, 1.0, np.nan), np.zeros(len(scored))
    # On a log scale above the best, small differences among good trials count and disasters do not swamp them.
    best = seen.costs[scored].min()
    is_example = seen.is_finished if seen.is_finished.sum() >= QUORUM else scored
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


class Feasibility:
    """The chance that a config meets the constraints, by a Gaussian process of each constrained value.

    A second objective is searched the same way: a proposal draws a limit on it, and seeks the best metric within that.
    """

    def __init__(self, spec: Spec, seen: Observations, random: np.random.Generator) -> None:
        self._seen = seen
        self._bounds: list[tuple[int, float, float]] = []
        """An index into `side_metrics`, with the lowest and the highest value that it may have."""
        self.is_met = np.ones(len(seen.points), dtype=bool)
        for name, limit in spec.constraints.items():
            low, high = -np.inf if limit.min is None else limit.min, np.inf if limit.max is None else limit.max
            self._add_bound(spec.side_metrics.index(name), low, high)
        if spec.tradeoff:
            self._draw_bound(spec.side_metrics.index(spec.tradeoff.metric), spec.tradeoff.goal.cost(1), random)

    def _add_bound(self, column: int, low: float, high: float) -> None:
        values = self._seen.side_values[:, column, 0]
        if np.isfinite(values).any():
            self.is_met &= (low <= values) & (values <= high)
            self._bounds.append((column, low, high))

    def _draw_bound(self, column: int, sign: float, random: np.random.Generator) -> None:
        """Draw a limit on the second objective. Beyond the leader's there is none, as the metric picks the winner."""
        second_costs = sign * self._seen.side_values[:, column, 0]
        rows = np.flatnonzero(self.is_met & np.isfinite(second_costs) & np.isfinite(self._seen.costs))
        place = random.uniform(*_LIMITS_DRAWN)
        if len(rows) and place < 1:
            best = second_costs[rows].min()
            leader = rows[self._seen.costs[rows].argmin()]
            span = (second_costs[leader] - best) or np.ptp(second_costs[rows])  # the leader may be best on both
            self._add_bound(column, *sorted([-sign * np.inf, sign * (best + place * span)]))

    def fit(self, rows: NDArray[np.intp], is_ordered: Flags) -> list[Callable[[Array], Array]]:
        """Return, for each bound that these rows tell of, the log of the chance that a candidate is within it."""
        models = []
        for column, low, high in self._bounds:
            known = rows[np.isfinite(self._seen.side_values[rows, column, 0])]
            if len(known) >= QUORUM:
                models.append(self._model_of(column, np.array([low, high]), known, is_ordered))
        return models

    def _model_of(
        self, column: int, ends: Array, rows: NDArray[np.intp], is_ordered: Flags
    ) -> Callable[[Array], Array]:
        values, deviations = self._seen.side_values[rows, column].T
        if values.min() > 0 and ends[1] > 0:  # speeds, sizes and error rates vary by factors
            deviations = deviations / values  # to first order, that of the log
            values, ends = np.log(values), np.log(ends.clip(1e-300))
        spread = values.std() or 1.0
        low, high = (ends - values.mean()) / spread
        targets = (values - values.mean()) / spread
        model = GaussianProcess(self._seen.points[rows], targets, (deviations / spread) ** 2, is_ordered)

        def log_chance(candidates: Array) -> Array:
            mean, deviation = model.predict(candidates)
            # Exact for one limit, and close for two.
            return special.log_ndtr((high - mean) / deviation) + special.log_ndtr((mean - low) / deviation)

        return log_chance
