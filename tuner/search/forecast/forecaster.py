"""The forecaster predicts where each unfinished trial will end, and its chance of being the best.

It works in costs, which are values of the metric with the sign that makes lower better. A level is a point of progress
at which trials are compared. A trial's rivals are those that do no worse on the constraints and on the second
objective, so all trials are rivals in a search that has neither.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tuner.record.trial import Trial
from tuner.search.forecast.encoding import Array, SpaceEncoder
from tuner.search.forecast.regression import Gains, Scale, predict_gains, signals_at
from tuner.search.forecast.rungs import Rungs
from tuner.space.spec import Spec

_DEGREES_OF_FREEDOM = 4  # of Student's t: curves surprise more often than a normal distribution allows
_MOST_ROWS = 300  # at one level; this bounds the cost of a decision, however long the search
_RECENT = 10  # trials that stand for the next new one


@dataclass(frozen=True)
class Forecast:
    """A forecast says at what cost one trial will end, and how likely that is to beat its rivals."""

    level: float
    cost: float
    deviation: float
    to_beat: float
    chance: float
    usual_chance: float
    """This is a new trial's chance, taken as the mean over the latest rivals as they stood at the same level."""
    rivals: int
    is_leading: bool
    """It is true if no rival has reached a better value yet."""


class _LevelFit(NamedTuple):
    """A fit holds the forecast from one level of every trial that has reached it, on the `Scale`."""

    rows: NDArray[np.intp]
    means: Array
    deviations: Array


class Forecaster:
    def __init__(self, spec: Spec, trials: Iterable[Trial] = ()) -> None:
        self.rungs = Rungs(spec)
        self.spec = spec
        self._encoder = SpaceEncoder(spec)
        self._points: list[list[float]] = []
        self._point_table = np.empty((0, self._encoder.dimensions))
        self._open: set[Trial] = set()
        """These trials have not ended."""
        self._scale = Scale(np.empty(0))
        self._means = np.empty(0)
        """It holds each trial's end on the `Scale`, as forecast from its last level. It is NaN before the first."""
        self._deviations = np.empty(0)
        self._fits: dict[int, _LevelFit] = {}
        self._facts: dict[Trial, tuple[int, bool, bool]] = {}
        """It holds what each trial's curve depends on, as of its last update."""
        self._is_stale = True
        for trial in trials:
            self.update(trial)

    def update(self, trial: Trial) -> None:
        if trial not in self.rungs.rows:
            self._points.append(self._encoder.encode(trial.params))
        if trial.has_ended:
            self._open.discard(trial)
        else:
            self._open.add(trial)
        self.rungs.update(trial)
        # A start, a pause or a pruning changes no curve.
        facts = (trial.epochs, trial.is_finished, trial.is_bad)
        if facts != self._facts.get(trial, (0, False, False)):
            self._facts[trial] = facts
            self._is_stale = True

    def points(self) -> Array:
        """Return the encoded config of each row of `rungs`, with NaN for a value that is not known."""
        if len(self._point_table) < len(self._points):
            self._point_table = np.vstack([self._point_table, self._points[len(self._point_table) :]])
        return self._point_table

    def refresh(self) -> None:
        """Forecast every trial anew, the furthest first, since each level learns from the ones beyond it."""
        self._catch_up()
        if not self._is_stale:
            return
        self._fits = {}
        self._means[~self.rungs.is_finished] = np.nan
        columns = set(self.rungs.reached[~self.rungs.is_finished].tolist()) - {-1}
        for column in sorted(columns, reverse=True):
            self._fit(column)
        self._is_stale = False

    def forecasts(self) -> tuple[Array, Array]:
        """Return the final cost of each row of `rungs`, and how far above that one deviation lies."""
        self.refresh()
        costs = self._scale.back(self._means)
        return costs, self._scale.back(self._means + self._deviations) - costs

    def forecast(self, trial: Trial) -> Forecast | None:
        """Return the trial's forecast, or None before its first level.

        Other levels stay as they were at the last `refresh`, which keeps this quick.
        """
        self._catch_up()
        row = self.rungs.rows[trial]
        column = int(self.rungs.reached[row])
        if column < 0:
            return None
        fit = self._fit(column) if self._is_stale else self._fits[column]
        is_rival = self.rungs.rivals_of(row)
        to_beat, deviation_to_beat = self._to_beat(fit, is_rival)
        # The chance that one uncertain end lies below another: their gap, over the deviation of that gap.
        z = (to_beat - fit.means) / np.hypot(fit.deviations, deviation_to_beat)
        chances = special.stdtr(_DEGREES_OF_FREEDOM, z)
        of_rivals = chances[is_rival[fit.rows]]
        # Even a blind draw would be the best one time in n + 1. So a row of hopeless trials does not lower the bar.
        least_usual_chance = 0.5 / (len(of_rivals) + 1)
        index = int(np.searchsorted(fit.rows, row))
        mean = fit.means[index]
        forecast, one_above, target = self._scale.back(np.array([mean, mean + fit.deviations[index], to_beat]))
        return Forecast(
            level=self.rungs.level_of(trial),
            cost=forecast,
            deviation=one_above - forecast,
            to_beat=target,
            chance=chances[index],
            usual_chance=max(of_rivals[-_RECENT:].mean(), least_usual_chance),
            rivals=len(of_rivals) - 1,
            is_leading=self.rungs.best_costs[row] <= self.rungs.best_costs[is_rival].min(),
        )

    def _catch_up(self) -> None:
        rungs = self.rungs
        if not rungs.catch_up():
            return
        scale = Scale(rungs.best_costs)
        new = len(rungs.trials) - len(self._means)
        self._means = np.append(self._means, np.full(new, np.nan))
        self._deviations = np.append(self._deviations, np.zeros(new))
        if (scale.is_log, scale.unit) != (self._scale.is_log, self._scale.unit):
            self._means[:] = np.nan
        self._scale = scale
        self._means[rungs.reached < 0] = np.nan
        self._means[rungs.is_finished] = scale.of(rungs.best_costs[rungs.is_finished])
        self._deviations[rungs.is_finished] = 0

    def _fit(self, column: int) -> _LevelFit:
        rungs = self.rungs
        rows = self._rows_at(column)
        signals = signals_at(rungs, rows, column, self._scale, self.spec.max_epochs)
        is_further = (rungs.reached[rows] > column) | rungs.is_finished[rows]
        is_known = is_further & ~np.isnan(self._means[rows])
        known = Gains(
            np.where(is_known, signals.blend - self._means[rows], np.nan),
            np.where(is_known, self._deviations[rows] ** 2, np.nan),
        )
        gains = predict_gains(signals, np.nan_to_num(self.points()[rows], nan=0.5), known)
        # A trial's value is its best epoch, so it cannot end worse than it is.
        ends = np.minimum(signals.blend - gains.means, signals.metric)
        fit = _LevelFit(rows, ends, np.sqrt(gains.variances))
        here = rows[~is_further]
        self._means[here] = np.minimum(fit.means[~is_further], self._scale.of(rungs.best_costs[here]))
        self._deviations[here] = fit.deviations[~is_further]
        self._fits[column] = fit
        return fit

    def _rows_at(self, column: int) -> NDArray[np.intp]:
        """Return the rows that have reached this level. Of very many, keep the latest, the best and the unended."""
        rungs = self.rungs
        rows = np.flatnonzero(rungs.reached >= column)
        if len(rows) <= _MOST_ROWS:
            return rows
        latest = rows[-_MOST_ROWS // 4 :]
        best = rows[np.argsort(rungs.best_costs[rows], kind="stable")[: _MOST_ROWS // 4]]
        still_open = np.intersect1d(rows, [rungs.rows[trial] for trial in self._open]).astype(np.intp)
        return np.unique(np.concatenate([latest, best, still_open]))

    def _to_beat(self, fit: _LevelFit, is_rival: NDArray[np.bool_]) -> tuple[float, float]:
        """Return the best end in sight among the rivals, and its deviation."""
        if not self.rungs.is_finished.any():  # forecasts from different levels have no common footing yet
            best = np.where(is_rival[fit.rows], fit.means, np.inf).argmin()
            return fit.means[best], fit.deviations[best]
        reached = float(self._scale.of(self.rungs.best_costs[is_rival]).min())
        open_rows = [self.rungs.rows[trial] for trial in self._open if is_rival[self.rungs.rows[trial]]]
        hopes = [(self._means[row], self._deviations[row]) for row in open_rows if self._means[row] < reached]
        return min(hopes, default=(reached, 0.0))


def likely_winners(spec: Spec, forecaster: Forecaster) -> list[Trial]:
    """Return the open trials of the search that are, or are forecast to end, ahead of every whole run. Best first."""
    forecasts, _ = forecaster.forecasts()
    rungs = forecaster.rungs
    costs = np.where(np.isnan(forecasts), rungs.best_costs, forecasts)
    is_able = rungs.side_costs[:, 0] == 0 if spec.constraints else np.ones(len(costs), dtype=bool)
    to_beat = costs[rungs.is_finished & is_able].min(initial=np.inf)
    ahead = [rungs.trials[row] for row in np.argsort(costs, kind="stable") if costs[row] < to_beat and is_able[row]]
    return [trial for trial in ahead if trial.role == "search" and not trial.has_ended]
