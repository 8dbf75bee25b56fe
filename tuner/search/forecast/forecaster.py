"""Predict where each unfinished trial will end, and its chance of being the best.

All is in costs, which are values of the metric with the sign that makes lower better.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tuner.record.trial import Trial
from tuner.search.forecast.encoding import Array
from tuner.search.forecast.regression import MOST_POINTS, Gains, Scale, predict_gains, signals_at
from tuner.search.forecast.rungs import Rungs
from tuner.space.spec import Spec

_DEGREES_OF_FREEDOM = 4  # of Student's t: curves surprise more often than a normal distribution allows


class Forecast(NamedTuple):
    level: float
    cost: float
    deviation: float
    to_beat: float
    chance: float
    """The chance of ending ahead of its rivals."""
    usual_chance: float
    """A new trial's chance: the mean over its rivals, as they stood at the same level."""
    rivals: int
    is_leading: bool
    """Whether no rival has reached a better value yet."""


class Forecaster:
    def __init__(self, spec: Spec, trials: Iterable[Trial] = ()) -> None:
        self.spec = spec
        self.rungs = Rungs(spec, trials)

    def update(self, trial: Trial) -> None:
        self.rungs.update(trial)
        vars(self).pop("_ends", None)

    @functools.cached_property
    def _ends(self) -> "_Ends":
        return _Ends(self.rungs, self.spec.max_epochs)

    def forecasts(self) -> tuple[Array, Array]:
        """Return the final cost of each row of `rungs`, and how far above that one deviation lies."""
        ends = self._ends
        ends.fit_down_to(0)
        costs = ends.scale.back(ends.means)
        return costs, ends.scale.back(ends.means + ends.deviations) - costs

    def forecast(self, trial: Trial) -> Forecast | None:
        """Return the forecast of an unfinished trial, or None before its first level."""
        table, row, ends = self.rungs.table, self.rungs.rows[trial], self._ends
        column = table["reached"][row]
        if column < 0:
            return None
        ends.fit_down_to(column)
        rows, means, deviations = ends.by_level[column]
        is_rival = self.rungs.rivals_of(trial)
        reached = table["best_cost"][is_rival].min()
        if table["is_finished"].any():
            is_open = is_rival & ~table["has_ended"] & (table["reached"] >= column)
            hopes = [(ends.scale.of(reached), 0.0), *zip(ends.means[is_open], ends.deviations[is_open], strict=True)]
        else:  # forecasts from different levels have no common footing yet
            hopes = list(zip(means[is_rival[rows]], deviations[is_rival[rows]], strict=True))
        to_beat, its_deviation = min(hopes)
        # The chance that one uncertain end lies below another: their gap, over the deviation of that gap.
        chances = special.stdtr(_DEGREES_OF_FREEDOM, (to_beat - means) / np.hypot(deviations, its_deviation))
        of_rivals = chances[is_rival[rows]]
        # Even a blind draw would be the best one time in n + 1. So a row of hopeless trials does not lower the bar.
        usual_chance = max(of_rivals.mean(), 0.5 / (len(of_rivals) + 1))
        own = np.searchsorted(rows, row)
        cost, one_above, target = ends.scale.back(np.array([means[own], means[own] + deviations[own], to_beat]))
        return Forecast(
            level=self.rungs.levels[column],
            cost=cost,
            deviation=one_above - cost,
            to_beat=target,
            chance=chances[own],
            usual_chance=usual_chance,
            rivals=len(of_rivals) - 1,
            is_leading=table["best_cost"][row] <= reached,
        )


class _Ends:
    """Each trial's end on the `Scale`, as forecast from its last level. It is NaN before the first."""

    def __init__(self, rungs: Rungs, max_epochs: int) -> None:
        self._rungs = rungs
        self._max_epochs = max_epochs
        self.scale = Scale(rungs.table["best_cost"])
        self.means = np.where(rungs.table["is_finished"], self.scale.of(rungs.table["best_cost"]), np.nan)
        self.deviations = np.zeros(len(self.means))
        self.by_level: dict[int, tuple[NDArray[np.intp], Array, Array]] = {}
        """The rows that have reached a level, and the means and deviations of their ends as forecast from there."""

    def fit_down_to(self, lowest: int) -> None:
        """Fit the levels at which trials stand, the furthest first, since each learns from those beyond it."""
        table = self._rungs.table
        for column in np.unique(table["reached"][~table["is_finished"]])[::-1]:
            if column >= lowest and column not in self.by_level:
                self._fit(column)

    def _fit(self, column: int) -> None:
        table = self._rungs.table
        rows = np.flatnonzero(table["reached"] >= column)
        # Of very many, keep the latest, the best and the unended.
        best = rows[np.argsort(table["best_cost"][rows], kind="stable")[:MOST_POINTS]]
        rows = np.unique(np.concatenate([rows[-MOST_POINTS:], best, rows[~table["has_ended"][rows]]]))
        signals = signals_at(self._rungs, rows, column, self.scale, self._max_epochs)
        known = Gains(signals.blend - self.means[rows], self.deviations[rows] ** 2)
        gains = predict_gains(signals, np.nan_to_num(table["point"][rows], nan=0.5), known)
        # A trial's value is its best epoch, so it cannot end worse than it is.
        means = np.minimum(signals.blend - gains.means, signals.metric)
        deviations = np.sqrt(gains.variances)
        is_here = (table["reached"][rows] == column) & ~table["is_finished"][rows]
        self.means[rows[is_here]] = np.minimum(means, self.scale.of(table["best_cost"][rows]))[is_here]
        self.deviations[rows[is_here]] = deviations[is_here]
        self.by_level[column] = rows, means, deviations
