"""Forecast where the values of `constraints` and `tradeoff` will end, for an unfinished trial.

A value is taken to move as it did in finished trials: a speed hardly at all, an error rate a long way.
"""

import functools
import math
import statistics
from collections.abc import Sequence

from tuner.curves import lookup
from tuner.record.trial import Trial
from tuner.search.forecast.regression import MOST_POINTS
from tuner.search.forecast.rungs import QUORUM
from tuner.space.spec import Spec

_SAFETY = 2  # times the furthest that any of them moved


def _moves(trials: Sequence[Trial], name: str, epoch: int) -> list[float]:
    """Return how far the value moved from this epoch to the best one, in each recent finished trial."""
    examples = [trial for trial in trials if trial.is_finished and trial.epochs >= epoch][-MOST_POINTS:]
    pairs = [(lookup(trial.reports[epoch - 1], name), trial.reported(name)) for trial in examples]
    return [end - then for then, end in pairs if then is not None and end is not None and math.isfinite(end - then)]


def forecast_of(trials: Sequence[Trial], name: str) -> list[tuple[float, float]]:
    """Return each trial's forecast value and its deviation. The value is NaN if there is nothing to go on."""
    moves_from = functools.cache(functools.partial(_moves, trials, name))
    found = []
    for trial in trials:
        value = trial.reported(name)
        if value is None or trial.best_epoch is None or trial.is_bad or not math.isfinite(value):
            found.append((math.nan, 0.0))
        else:
            moves = [0.0] if trial.is_finished else moves_from(trial.best_epoch) or [0.0]
            found.append((value + statistics.median(moves), statistics.pstdev(moves)))
    return found


def out_of_reach(spec: Spec, trials: Sequence[Trial], trial: Trial) -> str | None:
    """Return the reason why the trial plainly cannot meet the constraints any more, or None."""
    for name, limit in spec.constraints.items():
        so_far = [value for report in trial.reports if (value := lookup(report, name)) is not None]
        moves = _moves(trials, name, trial.epochs)
        furthest = max(map(abs, moves), default=0)
        is_too_high = limit.max is not None and all(value - _SAFETY * furthest > limit.max for value in so_far)
        is_too_low = limit.min is not None and all(value + _SAFETY * furthest < limit.min for value in so_far)
        if so_far and len(moves) >= QUORUM and (is_too_high or is_too_low):
            return (
                f"{name} is {so_far[-1]:.4g} and must be {limit.describe()}, but in {len(moves)} finished trials "
                f"it moved by no more than {furthest:.2g} from here"
            )
    return None
