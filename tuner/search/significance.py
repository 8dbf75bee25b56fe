"""Compare a challenger's runs with the baseline's.

Two questions have an answer each. Which config to take goes by ranks (Mann and Whitney, 1947), so no worse run can
help its own config. Whether luck is ruled out goes by Welch's t test (1947), which alone can tell that from three runs.

The baseline's run in the search counts in full, since it was not picked for its luck. The challenger's was, so it
never counts toward its mean, and toward its spread unless it is the one run that stands apart.

Three runs cannot tell a bad baseline from one that collapsed twice. So where half of all runs collapse, luck is called
`better` a little more often than the stated risk.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from tuner.reports.twins import ROUNDING
from tuner.result import Verdict
from tuner.search.forecast.encoding import Array
from tuner.search.noise import Noise

LEAST_RUNS = 2  # of each side
MOST_SEEDS = 1000
A_DOZEN = 12  # seeds. A gain that so few would show is worth taking, where pilots speak for it too
HUNDREDS = 100  # of seeds. Two configs that it takes so many to tell apart are as good as equal
_RISK_OF_A_CHANGE = 0.1  # that luck alone replaces the baseline, by the normal approximation of the ranks


class Comparison(NamedTuple):
    is_favoured: bool
    """Whether to take the challenger."""
    gain: float | None = None
    interval: tuple[float, float] | None = None
    seeds_needed: int | None = None
    """The seeds after which a true gain of this size has an even chance to show."""
    seeds_at_best: int | None = None
    """The same, if the true gain is a standard error larger."""

    @property
    def verdict(self) -> Verdict:
        low, high = self.interval or (0, 0)
        if low > 0:
            return "better"
        return "worse" if high < 0 else "unclear"


def compare(
    fresh: Sequence[float],
    own: float | None,
    baseline: Sequence[float],
    risk: float,
    last_risk: float,
    known: Noise | None = None,
) -> Comparison:
    """Compare two configs by the costs of their runs.

    Args:
        fresh: The challenger's costs on fresh seeds.
        own: Its cost in the search, or None if that is among the fresh ones.
        baseline: The baseline's costs. That of a run which diverged or failed is infinite.
        risk: The risk at each end of the interval.
        last_risk: That of the test after the last seed.
        known: What pilots or past runs have shown of the noise. Two runs of each side say little about it alone.
    """
    mine = np.array(fresh)
    is_favoured = _is_favoured(mine, np.array(baseline))
    theirs = np.array(baseline)[np.isfinite(baseline)]
    if len(theirs) < LEAST_RUNS:
        return Comparison(is_favoured)
    gain = float(theirs.mean() - mine.mean())
    is_left_out = own is None or (len(mine) > LEAST_RUNS and abs(own - mine.mean()) > 2 * np.ptp(mine))
    spread = mine if is_left_out else np.array([*fresh, own])
    sides = [spread, theirs]
    least_variance = _variance_of_rounding(sides, gain)
    low = _least_gain(mine, spread, theirs, least_variance, risk)
    high = -_least_gain(-mine, -spread, -theirs, least_variance, risk)
    if known:
        margin = _pooled_margin(mine, theirs, known, risk)
        low, high = max(low, gain - margin), min(high, gain + margin)
    variances = np.maximum([side.var(ddof=1) for side in sides], least_variance)
    error = np.sqrt(variances @ [1 / len(mine), 1 / len(theirs)])
    seeds = np.arange(len(mine) + 1, MOST_SEEDS + 1)
    margins = special.stdtrit(2 * seeds - 1, 1 - last_risk) * np.sqrt(variances.sum() / seeds)
    needed, at_best = (next(iter(seeds[margins < hoped].tolist()), None) for hoped in (gain, gain + error))
    return Comparison(is_favoured, gain, (low if is_favoured else min(low, 0), high), needed, at_best)


def _is_favoured(mine: Array, theirs: Array) -> bool:
    lead = np.sign(theirs[:, None] - mine).sum()  # the pairs of runs that it wins, less those that it loses
    if np.isinf(theirs).any():  # a baseline that breaks down gets no benefit of the doubt
        return bool(lead >= 0)
    lead_by_luck = np.sqrt(len(mine) * len(theirs) * (len(mine) + len(theirs) + 1) / 3)
    return bool(special.ndtr(-lead / lead_by_luck) < _RISK_OF_A_CHANGE and mine.mean() < theirs.mean())


def _least_gain(mine: Array, spread: Array, theirs: Array, least_variance: float, risk: float) -> float:
    """Return the low end of the gain's interval.

    A run that collapses widens the interval by more than it adds to the gain. So the baseline's worst runs and the
    challenger's best are left out wherever the challenger does better without them.
    """
    ends = []
    for kept in range(LEAST_RUNS, max(len(mine), len(theirs)) + 1):
        worst, best = np.sort(mine)[-kept:], np.sort(theirs)[:kept]
        scatter = spread if kept >= len(mine) else worst
        variances = np.maximum([scatter.var(ddof=1), best.var(ddof=1)], least_variance) / [len(worst), len(best)]
        shares = variances / variances.sum()
        freedom = 1 / (shares**2 / [len(scatter) - 1, len(best) - 1]).sum()  # by Welch and Satterthwaite
        ends.append(best.mean() - worst.mean() - special.stdtrit(freedom, 1 - risk) * np.sqrt(variances.sum()))
    return float(max(ends))


def _pooled_margin(mine: Array, theirs: Array, known: Noise, risk: float) -> float:
    """Return half of the gain's interval by Student's t test, with the known noise among its degrees of freedom."""
    freedom = known.freedom + len(mine) + len(theirs) - 2
    squares = known.freedom * known.deviation**2 + len(mine) * mine.var() + len(theirs) * theirs.var()
    return float(special.stdtrit(freedom, 1 - risk) * np.sqrt(squares / freedom * (1 / len(mine) + 1 / len(theirs))))


def _variance_of_rounding(sides: list[Array], gain: float) -> float:
    """Return the variance that a run has from the metric's coarseness alone.

    A metric that counts errors moves in steps, so a few seeds may agree by chance. That does not make them exact.
    The step is taken to be the smallest gap between two runs of one config, or else the gain.
    """
    gaps = [gap for side in sides for gap in np.diff(np.sort(side)) if gap > ROUNDING * np.abs(side).max()]
    return max(min(gaps, default=gain) ** 2 / 12, np.finfo(float).tiny)
