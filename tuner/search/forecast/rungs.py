"""Trials are compared at levels, which are points of progress: ASHA's rungs, and some steps between them.

Progress is a count of epochs in which warmup counts for less, as `curve` explains.
"""

import itertools
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tuner.record.trial import Trial
from tuner.search import constraints
from tuner.search.forecast.curve import Curve
from tuner.search.forecast.encoding import Array
from tuner.space.spec import AshaSettings, Spec

QUORUM = 3  # a rung with fewer trials stops none
STEPS_A_RUNG = 3  # a forecast is renewed this often between one rung and the next
LOOK_BACK = 2  # a trend is measured over this many steps
_ROUNDING = 1e-9
_TOO_LATE = 0.95  # of the run: stopping after that saves nothing


def _first_rung(max_epochs: int, settings: AshaSettings) -> float:
    return settings.grace_epochs or max(1, max_epochs / 8)


def rung_levels(max_epochs: int, settings: AshaSettings | None) -> list[float]:
    if settings is None:
        return []
    first = _first_rung(max_epochs, settings)
    levels = (first * settings.reduction_factor**index for index in itertools.count())
    return list(itertools.takewhile(lambda level: level < max_epochs, levels))


class Rungs:
    """This table holds the readings of the curves, with a row for each trial and a column for each level.

    A diverged or failed trial reaches no level, whatever it scored before. A finished one has reached them all.
    """

    def __init__(self, spec: Spec, trials: Iterable[Trial] = ()) -> None:
        self._spec = spec
        settings = spec.asha or AshaSettings()  # without pruning, the sampler still needs forecasts
        self.first_rung = _first_rung(spec.max_epochs, settings)
        # A pause can be undone, so it may come a rung sooner than a stop, unless the user has set the grace.
        earliest = settings.grace_epochs or max(1, self.first_rung / 2)
        step = settings.reduction_factor ** (1 / STEPS_A_RUNG)
        # How many of earliest, earliest · step, earliest · step², ... come before it is too late.
        count = max(0, math.ceil(math.log(_TOO_LATE * spec.max_epochs / earliest, step)))
        self.first_column = 2 * LOOK_BACK
        """The columns before it are there to look back on."""
        self.levels: Array = earliest * step ** np.arange(-self.first_column, count)

        self.trials: list[Trial] = []
        self.rows: dict[Trial, int] = {}
        self.curves: dict[Trial, Curve] = {}
        self.costs = np.empty((0, len(self.levels)))
        self.losses = np.empty((0, len(self.levels)))
        self.rates_ahead = np.empty((0, len(self.levels)))
        self.first_progress = np.empty(0)
        self.reached = np.empty(0, dtype=int)
        """It holds the column of each trial's last level, or -1."""
        self.best_costs = np.empty(0)
        """It holds each trial's best cost so far, which is infinite for a trial without a result."""
        self.is_finished = np.empty(0, dtype=bool)
        self.side_costs = np.empty((0, 2))
        """It holds each trial's `constraints.SideCosts`."""
        self._changed: set[Trial] = set()
        for trial in trials:
            self.update(trial)

    def update(self, trial: Trial) -> None:
        """Note a change in the trial. Its row is read again by `catch_up`."""
        if trial not in self.rows:
            self.rows[trial] = len(self.trials)
            self.trials.append(trial)
            self.curves[trial] = Curve(self._spec, trial)
        self.curves[trial].update()
        self._changed.add(trial)

    def catch_up(self) -> bool:
        """Read the rows of the trials that have changed, and say whether there were any."""
        has_news = bool(self._changed)
        self._add_rows(len(self.trials) - len(self.reached))
        while self._changed:
            self._read(self._changed.pop())
        return has_news

    def _add_rows(self, count: int) -> None:
        if count:
            blank = np.full((count, len(self.levels)), np.nan)
            self.costs = np.vstack([self.costs, blank])
            self.losses = np.vstack([self.losses, blank])
            self.rates_ahead = np.vstack([self.rates_ahead, blank])
            self.first_progress = np.append(self.first_progress, np.ones(count))
            self.reached = np.append(self.reached, np.full(count, -1))
            self.best_costs = np.append(self.best_costs, np.full(count, np.inf))
            self.is_finished = np.append(self.is_finished, np.zeros(count, dtype=bool))
            self.side_costs = np.vstack([self.side_costs, np.zeros((count, 2))])

    def _read(self, trial: Trial) -> None:
        """Read the trial's whole row again, since its progress changes when the end of its warmup shows."""
        row = self.rows[trial]
        curve = self.curves[trial]
        has_result = math.isfinite(curve.cost) and not trial.is_bad
        self.reached[row] = -1
        self.best_costs[row] = curve.cost if has_result else np.inf
        self.is_finished[row] = has_result and trial.is_finished
        self.side_costs[row] = constraints.side_costs(self._spec, trial)
        if not has_result:
            return
        along = curve.progress()
        self.costs[row], self.losses[row], self.rates_ahead[row] = curve.read_at(self.levels, along)
        self.first_progress[row] = along[0]
        progress = math.inf if trial.is_finished else along[-1]
        column = int(np.searchsorted(self.levels, progress + _ROUNDING, "right")) - 1
        if column >= self.first_column:
            self.reached[row] = column

    def rivals_of(self, row: int) -> NDArray[np.bool_]:
        """Say for each trial, this one included, whether it is a rival: no worse than this one on either side cost.

        Without constraints or a second objective, all are.
        """
        return (self.side_costs <= self.side_costs[row]).all(1)

    def level_of(self, trial: Trial) -> float:
        """Return the last level that the trial has reached, or 0."""
        column = self.reached[self.rows[trial]]
        return float(self.levels[column]) + _ROUNDING if column >= 0 else 0.0

    def costs_at_first_rung(self) -> dict[Trial, float]:
        self.catch_up()
        column = np.searchsorted(self.levels, self.first_rung - _ROUNDING)
        return {self.trials[row]: self.costs[row, column] for row in np.flatnonzero(self.reached >= column)}
