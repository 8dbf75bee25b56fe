"""This module tests whether a few configs beat the baseline on shared seeds, and whether another seed is worthwhile.

It is a group sequential paired t test (Pocock, 1977), whose risk is spent unevenly (Lan and DeMets, 1983).
It has a stop for futility by predictive power (Spiegelhalter, Freedman and Blackburn, 1986).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tuner.result import Verdict

Costs = Mapping[int, Sequence[float]]
"""It maps each trial to its cost on each seed so far, in order. A run that diverged or failed has an infinite cost."""

_RISK = 0.05  # that luck is called better, over all candidates and all tests
_SHARE_OF_THE_LAST_TEST = 0.5  # of that risk. The tests after fewer seeds share the rest evenly
_RISK_OF_A_CHANGE = 0.15  # that luck alone is enough to replace the baseline
_HOPELESS = 0.05  # a candidate's chance of being shown better by the last seed
_CLEARLY_BEHIND = 0.025  # the p-value of its gap to the leader
MOST_SEEDS_NEEDED = 1000
_FLOAT_NOISE = 1e-6  # of a value, as when a count is summed and divided in 32 bits


class SeedPlan(NamedTuple):
    least_seeds: int
    most_seeds: int
    candidates: int
    """It counts the searched configs that entered, including those that are out by now."""

    @property
    def is_sequential(self) -> bool:
        return self.most_seeds > self.least_seeds

    @property
    def confidence(self) -> float:
        """Return the interval's confidence.

        A fixed plan splits the risk between the two ends, and a sequential one gives it to each.
        """
        return 1 - 2 * _RISK if self.is_sequential else 1 - _RISK

    def tail(self, seed_count: int) -> float:
        """Return the risk of one end of one candidate's interval, after this many seeds."""
        if not self.is_sequential:
            return (1 - (1 - _RISK) ** (1 / self.candidates)) / 2  # Šidák
        earlier_tests = self.most_seeds - self.least_seeds
        share = (
            _SHARE_OF_THE_LAST_TEST if seed_count >= self.most_seeds else (1 - _SHARE_OF_THE_LAST_TEST) / earlier_tests
        )
        return _RISK * share / self.candidates  # Bonferroni, which holds however the tests depend on each other


@dataclass(frozen=True)
class Finding:
    """A finding is the result of one test. The challenger is the searched config with the best mean cost."""

    verdict: Verdict
    challenger: int | None
    winner: int | None
    gain: float | None = None
    interval: tuple[float, float] | None = None
    seeds_needed: int | None = None
    still_open: list[int] = field(default_factory=list)
    """These candidates are worth another seed."""


class _Gain(NamedTuple):
    """A gain is how much lower one config's cost is than another's, on the same seeds."""

    mean: float
    deviation: float
    """This is the standard deviation over the seeds."""
    seeds: int
    freedom_a_seed: int = 1
    """Each seed adds this many degrees of freedom, which is more than 1 if the deviation is pooled over configs."""

    def margin(self, tail: float, seeds: int | None = None) -> float:
        """Return half the width of the t interval, with the seeds so far or with the given number."""
        from scipy import special

        seeds = seeds or self.seeds
        quantile = float(special.stdtrit(self.freedom_a_seed * (seeds - 1), 1 - tail))
        return quantile * self.deviation / math.sqrt(seeds)

    def is_shown(self, tail: float) -> bool:
        return self.mean > self.margin(tail)


def weigh(costs: Costs, baseline: int | None, plan: SeedPlan, seed_count: int) -> Finding:
    """Compare the configs that are still in, after `seed_count` seeds.

    One that diverged or failed on any seed is out. Of those with equal means, the first in `costs` is the challenger.
    """
    means = {trial: float(np.mean(row)) for trial, row in costs.items() if row and np.isfinite(row).all()}
    candidates = sorted((trial for trial in means if trial != baseline), key=means.__getitem__)
    if not candidates:
        return Finding("worse", None, baseline) if baseline in means else Finding("unclear", None, None)
    challenger = candidates[0]
    if baseline is None or np.isfinite(costs[baseline]).sum() < 2:
        return Finding("unclear", challenger, baseline if baseline in means else challenger)

    table = np.array([costs[trial] for trial in (baseline, *candidates)])
    table = table[:, np.isfinite(table[0])]  # [configs, the seeds on which the baseline gave a result]
    # Pooling helps few seeds, but is not exact under unequal noise, least of all at a sequential plan's small risks.
    gain = _gain(table[0], table[1], table) if plan.is_sequential else _pooled_gain(table)
    margin = gain.margin(plan.tail(seed_count))
    interval = (gain.mean - margin, gain.mean + margin)
    if interval[0] > 0:
        return Finding("better", challenger, challenger, gain.mean, interval)
    if interval[1] < 0:
        return Finding("worse", challenger, baseline, gain.mean, interval)

    is_favoured = baseline not in means or gain.is_shown(_RISK_OF_A_CHANGE / plan.candidates)
    winner = challenger if is_favoured else baseline
    goes_on = seed_count < plan.most_seeds and baseline in means
    still_open = _still_open(candidates, table, plan) if goes_on else []
    return Finding("unclear", challenger, winner, gain.mean, interval, _seeds_needed(gain, plan), still_open)


def _seeds_needed(gain: _Gain, plan: SeedPlan) -> int | None:
    """Return how many seeds the interval needs to leave out 0, if the gain and its spread stay as they are."""
    tail = plan.tail(plan.most_seeds)
    counts = range(gain.seeds + 1, MOST_SEEDS_NEEDED + 1)
    return next((seeds for seeds in counts if gain.margin(tail, seeds) < abs(gain.mean)), None)


def _still_open(candidates: list[int], table: np.ndarray, plan: SeedPlan) -> list[int]:
    """Return the candidates worth another seed. The table has the baseline's row, and then theirs, best first."""
    still_open = [trial for trial, row in zip(candidates, table[1:], strict=True) if _is_open(row, table, plan)]
    challenger = candidates[0]
    if still_open and challenger not in still_open:  # or a worse one would be left to win
        still_open.insert(0, challenger)
    return still_open


def _is_open(row: np.ndarray, table: np.ndarray, plan: SeedPlan) -> bool:
    """Say whether a candidate is worth another seed. Dropping one can only make a false `better` rarer."""
    is_behind_the_leader = _gain(row, table[1], table).is_shown(_CLEARLY_BEHIND)
    return not is_behind_the_leader and _chance_of_a_verdict(_gain(table[0], row, table), plan) >= _HOPELESS


def _chance_of_a_verdict(gain: _Gain, plan: SeedPlan) -> float:
    """Return the chance of being shown better at the last seed: the predictive power, with a flat prior on the gain."""
    from scipy import special

    if gain.deviation == 0:
        return float(gain.mean > 0)
    needed = gain.margin(plan.tail(plan.most_seeds), plan.most_seeds)
    # How far the mean over all the seeds may yet lie from the mean so far.
    spread = gain.deviation * math.sqrt(1 / gain.seeds - 1 / plan.most_seeds)
    return float(special.ndtr((gain.mean - needed) / spread))


def _gain(old: np.ndarray, new: np.ndarray, table: np.ndarray) -> _Gain:
    differences = old - new
    return _Gain(float(differences.mean()), max(float(differences.std(ddof=1)), rounding(table)), len(differences))


def rounding(table: np.ndarray) -> float:
    """Return the deviation that a difference of two runs has from the metric's coarseness alone.

    A metric that counts errors moves in steps, so a few seeds may agree by chance. That does not make them exact.
    The step is taken to be the smallest gap between two values, and each run to be rounded to it.
    """
    gaps = np.diff(np.unique(table))
    steps = gaps[gaps > _FLOAT_NOISE * np.abs(table).max()]
    return float(steps.min()) / math.sqrt(6) if steps.size else 0.0


def _pooled_gain(table: np.ndarray) -> _Gain:
    """Return the gain of the second row over the first, with the noise pooled over all rows."""
    configs, seeds = table.shape
    # A two-way analysis of variance: what is left once each config's and each seed's own effect is taken out.
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    noise = (residuals**2).sum() / ((configs - 1) * (seeds - 1))
    pooled = math.sqrt(2 * noise)  # a difference has the noise of two runs
    own = _gain(table[0], table[1], table)
    # The pair's own spread guards against unequal noise.
    return _Gain(own.mean, max(pooled, own.deviation), seeds, freedom_a_seed=configs - 1)
