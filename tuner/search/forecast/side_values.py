"""Forecast where the values of `constraints` and `tradeoff` will end, for an unfinished trial."""

import math
import statistics
from collections.abc import Sequence

from tuner.curves import lookup
from tuner.record.trial import Trial
from tuner.search.forecast.regression import MOST_POINTS
from tuner.search.forecast.rungs import QUORUM
from tuner.space.spec import Spec

_SAFETY = 2  # times the furthest that any of them moved


class SideForecast:
    """A value is taken to move as it did in finished trials: a speed hardly at all, an error rate a long way."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self._examples = [trial for trial in trials if trial.is_finished][-MOST_POINTS:]
        self._moves: dict[tuple[str, int], list[float]] = {}

    def moves(self, name: str, epoch: int) -> list[float]:
        """Return how far the value moved from this epoch to the best one, in each recent finished trial."""
        if (name, epoch) not in self._moves:
            examples = [trial for trial in self._examples if trial.epochs >= epoch]
            pairs = [(lookup(trial.reports[epoch - 1], name), trial.reported(name)) for trial in examples]
            moves = [end - then for then, end in pairs if then is not None and end is not None]
            self._moves[name, epoch] = list(filter(math.isfinite, moves))
        return self._moves[name, epoch]

    def of(self, trial: Trial, name: str) -> tuple[float, float]:
        """Return the forecast value and its deviation. The value is NaN if there is nothing to go on."""
        value = trial.reported(name)
        if value is None or trial.best_epoch is None or trial.is_bad or not math.isfinite(value):
            return math.nan, 0.0
        moves = [] if trial.is_finished else self.moves(name, trial.best_epoch)
        return (value + statistics.median(moves), statistics.pstdev(moves)) if moves else (value, 0.0)

    def out_of_reach(self, spec: Spec, trial: Trial) -> str | None:
        """Return the reason why the trial plainly cannot meet the constraints any more, or None."""
        for name, limit in spec.constraints.items():
            so_far = [value for report in trial.reports if (value := lookup(report, name)) is not None]
            moves = self.moves(name, trial.epochs)
            if not so_far or len(moves) < QUORUM:
                continue
            furthest = max(map(abs, moves))
            lowest = min(so_far) - _SAFETY * furthest
            highest = max(so_far) + _SAFETY * furthest
            if (limit.max is not None and lowest > limit.max) or (limit.min is not None and highest < limit.min):
                return (
                    f"{name} is {so_far[-1]:.4g} and must be {limit.describe()}, but in {len(moves)} finished trials "
                    f"it moved by no more than {furthest:.2g} from here"
                )
        return None
