"""Adaptive confirmation compares one challenger at a time with the baseline, and tests after every run.

The baseline's run in the search counts in full, since it was not picked for its luck. A challenger's was, so it counts
towards the challenger's spread and never towards its mean.
The test is Welch's (1947), repeated at small risks as in a group sequential design (Pocock, 1977). The risks were
set by simulation, so that they add up to 5% or less: `benchmarks/confirmation.py` measures that.
"""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from tuner.result import Verdict
from tuner.search.confirmation.significance import MOST_SEEDS_NEEDED, Finding, rounding

FIRST_SEEDS = 2  # of a challenger. The baseline has its own run, and so needs one fewer
CONFIDENCE = 0.9
# The first tests end most confirmations of a plain gain. The late ones are alike, so together they risk little more.
_EARLY_RISKS = (0.01, 0.008, 0.004, 0.002, *[0.001] * 6)
_LATE_RISK = 0.004  # of each later test, if the seeds are no more than usual
_USUAL_SEEDS = 10
_RISK_OF_A_CHANGE = 0.1  # that luck alone is enough to replace the baseline
_HOPELESS = 0.03  # the chance of being shown better by the last seed


class ChallengerRuns:
    """These are the runs so far of one challenger and of the baseline, and what they show.

    Args:
        own: The challenger's cost in the search.
        fresh: Its costs on two or more fresh seeds.
        baseline: The baseline's cost in the search, and on one or more fresh seeds.
        turn: How many challengers were tried before this one. A later one gets less of the risk.
        most_seeds: The most fresh seeds that a config may get.
    """

    def __init__(
        self, own: float, fresh: Sequence[float], baseline: Sequence[float], turn: int, most_seeds: int
    ) -> None:
        self.gain = statistics.fmean(baseline) - statistics.fmean(fresh)
        self._seeds = len(fresh)
        self._baseline_runs = len(baseline)
        self._most_seeds = most_seeds
        self._share = 1 / (1 + 4 * turn)
        least = rounding(np.array([own, *fresh, *baseline])) ** 2 / 2
        self._variance = max(least, statistics.variance([own, *fresh]))
        self._baseline_variance = max(least, statistics.variance(baseline))

    def finding(self, challenger: int, baseline: int) -> Finding:
        risk = _risk(self._seeds, self._baseline_runs, self._most_seeds)
        margin = self._margin(risk, self._seeds, self._baseline_runs)
        verdict: Verdict = "better" if self.gain > margin else "worse" if self.gain < -margin else "unclear"
        is_favoured = self.gain > self._margin(_RISK_OF_A_CHANGE, self._seeds, self._baseline_runs)
        is_unclear = verdict == "unclear"
        return Finding(
            verdict,
            challenger,
            winner=challenger if is_favoured else baseline,
            gain=self.gain,
            interval=(self.gain - margin, self.gain + margin),
            seeds_needed=self._seeds_needed() if is_unclear else None,
            still_open=[challenger] if is_unclear and self._chance_of_a_verdict() >= _HOPELESS else [],
        )

    def _error(self, seeds: int, baseline_runs: int) -> float:
        return math.sqrt(self._variance / seeds + self._baseline_variance / baseline_runs)

    def _margin(self, risk: float, seeds: int, baseline_runs: int) -> float:
        from scipy import special

        quantile = special.stdtrit(_freedom(seeds, baseline_runs), 1 - risk * self._share)
        return float(quantile) * self._error(seeds, baseline_runs)

    def _seeds_needed(self) -> int | None:
        """Return how many seeds the interval needs to leave out 0, if the gain and its spread stay as they are."""
        counts = range(self._seeds + 1, MOST_SEEDS_NEEDED + 1) if self.gain > 0 else []
        return next((n for n in counts if self._margin(_risk(n, n + 1, n), n, n + 1) < self.gain), None)

    def _chance_of_a_verdict(self) -> float:
        """Return the chance of being shown better at the last seed: the predictive power, with a flat prior."""
        from scipy import special

        last = (self._most_seeds, self._most_seeds + 1)
        # How far the gain over all the seeds may yet lie from the gain so far.
        variance = self._error(self._seeds, self._baseline_runs) ** 2 - self._error(*last) ** 2
        if variance <= 0:
            return 0
        shortfall = self._margin(_risk(*last, self._most_seeds), *last) - self.gain
        return float(special.stdtr(_freedom(self._seeds, self._baseline_runs), -shortfall / math.sqrt(variance)))


def _risk(seeds: int, baseline_runs: int, most_seeds: int) -> float:
    """Return the risk of calling luck better in the test after this many runs."""
    tests_before = seeds + min(baseline_runs, seeds + 1) - 2 * FIRST_SEEDS
    if tests_before < len(_EARLY_RISKS):
        return _EARLY_RISKS[tests_before]
    return _LATE_RISK * min(1, _USUAL_SEEDS / most_seeds)


def _freedom(seeds: int, baseline_runs: int) -> int:
    """Return the degrees of freedom. Many runs of one side tell little while the other side has few."""
    return min(seeds + baseline_runs - 1, 2 * min(seeds, baseline_runs - 1) + 1)
