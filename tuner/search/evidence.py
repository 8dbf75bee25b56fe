"""What each trial says about the final value of its config, finished or not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tuner.curves import Goal
from tuner.search.cube import Array, Cube
from tuner.search.ranking import Score, early_score
from tuner.search.record import Trial

_DOUBT = 0.35  # the variance of a forecast from the first rung, as a share of all targets'; later rungs have less


@dataclass(frozen=True)
class Evidence:
    point: Sequence[float]
    kind: Literal["finished", "pruned", "running", "bad"]
    cost: float
    """Its best so far. NaN before the first report."""
    marks: Sequence[float]
    """Its cost at each rung that it reached."""
    is_foreign: bool = False
    """From the search of `warm_start`, whose data or length may have been different."""


def _one_number(score: Score) -> float:
    """The cost, nudged by far less than any real difference so that perplexity orders ties."""
    cost, second = score
    return cost + 1e-7 * (abs(cost) or 1) * math.asinh(second)


def cost_so_far(trial: Trial, goal: Goal) -> float:
    return _one_number(min((early_score(goal, report) for report in trial.reports), default=(math.nan, 0.0)))


def evidence_of(
    trial: Trial, cube: Cube, goal: Goal, marks: Sequence[Score], is_foreign: bool = False
) -> Evidence | None:
    """None if it lies far outside the space, or failed through no fault of its config."""
    point = cube.encode(trial.params)
    if not trial.blamed or np.isnan(point).any():
        return None
    kind: Any = "bad" if trial.is_bad else "finished" if trial.is_finished else trial.state
    return Evidence(point, kind, cost_so_far(trial, goal), list(map(_one_number, marks)), is_foreign)


def forecast(seen: Sequence[Evidence]) -> tuple[Array, Array]:
    """For each trial a standardised target (NaN if there is nothing to go on yet) and its variance.

    A trial that is not finished gets what finished trials went on to gain from the same rung. A pruned one is never
    put above the median finished trial, and a bad one goes below all others.
    """
    kinds = np.array([trial.kind for trial in seen])
    costs = np.array([trial.cost for trial in seen])
    reached = np.array([len(trial.marks) for trial in seen])
    marks = np.full((len(seen), reached.max() + 1), np.nan)
    for row, trial in zip(marks, seen, strict=True):
        row[: len(trial.marks)] = trial.marks
    finished, bad = kinds == "finished", kinds == "bad"
    targets, doubts = np.full(len(seen), np.nan), np.zeros(len(seen))

    known = np.isfinite(costs) & ~bad
    if not known.any():
        return np.where(bad, 1.0, np.nan), doubts
    # On a log scale above the best, small differences among good trials count and disasters do not swamp them.
    best = costs[known].min()
    pool = costs[finished] if finished.sum() >= 3 else costs[known]
    offset = (np.median(pool) - best) or (costs[known].max() - best) or 1.0

    def warp(values: Array) -> Array:
        return np.log((values - best).clip(0) + offset)

    targets[finished] = warp(costs[finished])
    for rung in range(reached.max()):
        waiting = known & ~finished & (reached == rung + 1)
        guides = finished & (reached > rung)
        if guides.any():
            gain = np.median(targets[guides] - warp(marks[guides, rung]))
            targets[waiting] = np.minimum(warp(marks[waiting, rung]) + gain, warp(costs[waiting]))
        elif not finished.any():
            targets[waiting] = warp(marks[waiting, 0])
        doubts[waiting] = _DOUBT / (rung + 1)

    pruned = kinds == "pruned"
    targets[pruned & np.isnan(targets)] = warp(costs[pruned & np.isnan(targets)])
    if finished.any():
        targets[pruned] = np.maximum(targets[pruned], np.median(targets[finished]))
    usable = targets[np.isfinite(targets)]
    if not len(usable):
        return np.where(bad, 1.0, np.nan), doubts
    targets[bad] = usable.max() + (usable.std() or 1.0)
    doubts += _DOUBT * np.array([trial.is_foreign for trial in seen])
    return (targets - np.nanmean(targets)) / (np.nanstd(targets) or 1.0), doubts
