"""Trials are compared at levels, which are points of progress: ASHA's rungs, and some steps between them.

Progress is a count of epochs in which warmup counts for less, as `curve` explains.
"""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.record.trial import Trial
from tuner.search.forecast.curve import Curve
from tuner.search.forecast.encoding import Array, SpaceEncoder
from tuner.search.ranking import second_cost, violation
from tuner.space.spec import AshaSettings, Spec

QUORUM = 3  # fewer trials show nothing: a rung stops none, and no model is fitted
_STEPS_A_RUNG = 3  # a forecast is renewed this often between one rung and the next
LOOK_BACK = 2  # a trend is measured over this many steps


def _first_rung(max_epochs: int, settings: AshaSettings) -> float:
    return settings.grace_epochs or max(1, max_epochs / 8)


def rung_levels(max_epochs: int, settings: AshaSettings | None) -> list[float]:
    if settings is None:
        return []
    levels = (_first_rung(max_epochs, settings) * settings.reduction_factor**index for index in itertools.count())
    return list(itertools.takewhile(lambda level: level < max_epochs, levels))


class Rungs:
    """The readings of the curves, with a row for each trial and a column for each level.

    A diverged or failed trial reaches no level, whatever it scored before. A finished one has reached them all,
    but for a past run, of which only the end counts.
    """

    def __init__(self, spec: Spec, trials: Iterable[Trial] = ()) -> None:
        self._spec = spec
        self._encoder = SpaceEncoder(spec)
        settings = spec.asha or AshaSettings()  # without pruning, the sampler still needs forecasts
        self.first_rung = _first_rung(spec.max_epochs, settings)
        # A pause can be undone, so it may come a rung sooner than a stop, unless the user has set the grace.
        earliest = settings.grace_epochs or max(1, self.first_rung / 2)
        step = settings.reduction_factor ** (1 / _STEPS_A_RUNG)
        count = max(0, round(math.log(spec.max_epochs / earliest, step)))
        self.levels: Array = (earliest * step ** np.arange(-2 * LOOK_BACK, count)).round(9)
        """The first few are only there to look back on."""
        self.trials: list[Trial] = []
        self.rows: dict[Trial, int] = {}
        self.curves: dict[Trial, Curve] = {}
        columns: list[Any] = [
            ("point", float, (self._encoder.dimensions,)),  # the config, with NaN for a value that is not known
            ("readings", float, (3, len(self.levels))),  # see `Curve.read_at`
            ("first_progress", float),
            ("reached", int),  # the index of its last level, or -1
            ("best_cost", float),  # infinite for a trial without a result
            ("is_finished", bool),
            ("has_ended", bool),
            ("side_costs", float, (2,)),  # its excess over the constraints, and its cost on the second objective
        ]
        self.table = np.zeros(0, columns)
        for trial in trials:
            self.update(trial)

    def update(self, trial: Trial) -> None:
        """Read the trial's whole row again, since its progress changes when the end of its warmup shows."""
        if trial not in self.rows:
            self.rows[trial] = len(self.trials)
            self.trials.append(trial)
            self.curves[trial] = Curve(self._spec, trial)
            self.table = np.append(self.table, np.zeros(1, self.table.dtype))
            self.table[-1]["point"] = self._encoder.encode(trial.params)
        row, curve = self.table[self.rows[trial]], self.curves[trial]
        curve.update()
        row["has_ended"] = trial.has_ended
        row["side_costs"] = violation(self._spec, trial), second_cost(self._spec, trial)
        row["reached"], row["best_cost"], row["is_finished"] = -1, np.inf, False
        if math.isfinite(curve.cost) and not trial.is_bad:
            along = curve.progress()
            row["best_cost"], row["is_finished"] = curve.cost, trial.is_finished
            row["readings"], row["first_progress"] = curve.read_at(self.levels, along), along[0]
            progress = math.inf if trial.is_finished else round(along[-1], 9)
            column = np.searchsorted(self.levels, progress, "right") - 1
            row["reached"] = column if column >= 2 * LOOK_BACK and not trial.is_past else -1

    def rivals_of(self, trial: Trial) -> NDArray[np.bool_]:
        """Return which trials, this one included, do no worse than it on the constraints and the second objective."""
        side_costs = self.table["side_costs"]
        return (side_costs <= side_costs[self.rows[trial]]).all(1)
