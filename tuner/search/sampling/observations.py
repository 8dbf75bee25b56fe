"""What each trial says about the final value of its config, finished or not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tuner.record.trial import Trial
from tuner.search.ranking import Score, early_score
from tuner.search.sampling.encoding import Array, SpaceEncoder

Kind = Literal["finished", "pruned", "pending", "bad"]
_VARIANCE = 0.35  # of a forecast from the first rung, as a share of all targets'; later rungs have less


@dataclass(frozen=True)
class Observation:
    point: Sequence[float]
    kind: Kind
    cost: float
    """Its best so far. NaN before the first report."""
    rung_costs: Sequence[float]
    """At each rung that it reached."""
    is_warm_start: bool = False
    """From an earlier search, whose data or length may have been different."""


def _one_number(score: Score) -> float:
    """The cost, nudged by far less than any real difference so that perplexity orders ties."""
    return score.cost + 1e-7 * (abs(score.cost) or 1) * math.asinh(score.tie_break)


def cost_so_far(trial: Trial) -> float:
    scores = (early_score(trial.goal, report) for report in trial.reports)
    return _one_number(min(scores, default=Score(math.nan, 0.0)))


def observe(
    trial: Trial, encoder: SpaceEncoder, rung_scores: Sequence[Score], is_warm_start: bool = False
) -> Observation | None:
    """None if it lies far outside the space, or failed through no fault of its config."""
    point = encoder.encode(trial.params)
    if not trial.blamed or np.isnan(point).any():
        return None
    return Observation(point, _kind(trial), cost_so_far(trial), list(map(_one_number, rung_scores)), is_warm_start)


def _kind(trial: Trial) -> Kind:
    if trial.is_bad:
        return "bad"
    if trial.is_finished:
        return "finished"
    return "pruned" if trial.state == "pruned" else "pending"


def forecast(observations: Sequence[Observation]) -> tuple[Array, Array]:
    """For each trial a standardised target (NaN if there is nothing to go on yet) and its variance.

    A trial that is not finished gets what finished trials went on to gain from the same rung. A pruned one is never
    put above the median finished trial, and a bad one goes below all others.
    """
    kinds = np.array([seen.kind for seen in observations])
    costs = np.array([seen.cost for seen in observations])
    rungs_reached = np.array([len(seen.rung_costs) for seen in observations])
    rung_costs = np.full((len(observations), rungs_reached.max() + 1), np.nan)
    for row, seen in zip(rung_costs, observations, strict=True):
        row[: len(seen.rung_costs)] = seen.rung_costs
    finished = kinds == "finished"
    bad = kinds == "bad"
    scored = np.isfinite(costs) & ~bad
    targets = np.full(len(observations), np.nan)
    variances = np.zeros(len(observations))
    if not scored.any():
        return np.where(bad, 1.0, np.nan), variances

    # On a log scale above the best, small differences among good trials count and disasters do not swamp them.
    best = costs[scored].min()
    typical = np.median(costs[finished] if finished.sum() >= 3 else costs[scored])
    offset = (typical - best) or (costs[scored].max() - best) or 1.0
    log_costs = np.log((costs - best).clip(0) + offset)
    log_rung_costs = np.log((rung_costs - best).clip(0) + offset)

    targets[finished] = log_costs[finished]
    for rung in range(rungs_reached.max()):
        at_rung = scored & ~finished & (rungs_reached == rung + 1)
        passed_it = finished & (rungs_reached > rung)
        if passed_it.any():
            change = np.median(targets[passed_it] - log_rung_costs[passed_it, rung])
            targets[at_rung] = np.minimum(log_rung_costs[at_rung, rung] + change, log_costs[at_rung])
        elif not finished.any():  # only the first rung is common to all
            targets[at_rung] = log_rung_costs[at_rung, 0]
        variances[at_rung] = _VARIANCE / (rung + 1)

    pruned = kinds == "pruned"
    without_forecast = pruned & np.isnan(targets)
    targets[without_forecast] = log_costs[without_forecast]
    if finished.any():
        targets[pruned] = np.maximum(targets[pruned], np.median(targets[finished]))
    usable = targets[np.isfinite(targets)]
    if not len(usable):
        return np.where(bad, 1.0, np.nan), variances
    targets[bad] = usable.max() + (usable.std() or 1.0)
    variances[[seen.is_warm_start for seen in observations]] += _VARIANCE
    return (targets - np.nanmean(targets)) / (np.nanstd(targets) or 1.0), variances
