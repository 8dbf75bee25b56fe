"""What the trials of a search say about its parameters and its rungs."""

from collections.abc import Sequence

import numpy as np

from tuner.record.folder import RunFolder
from tuner.search.sampling.encoding import SpaceEncoder
from tuner.search.sampling.model import GaussianProcess
from tuner.search.sampling.observations import observe, targets_of
from tuner.search.stopping.forecast import Forecaster

ENOUGH_TRIALS = 8
_MOST_POINTS = 200
_SAMPLES = 1024


def importances(run: RunFolder) -> dict[str, float]:
    """Each parameter's share of the variation that the sampler's own model sees: Sobol's total effect.

    Pruned, diverged and failed trials count, as they do for the sampler. Empty with too few trials.
    """
    encoder = SpaceEncoder(run.spec)
    seen = observe(Forecaster(run.spec, [trial for trial in run.record.trials if trial.has_ended]))
    if len(seen.points) < ENOUGH_TRIALS or encoder.dimensions < 2:
        return {}
    targets, variances = targets_of(seen)
    known = np.flatnonzero(np.isfinite(targets))
    if len(known) < ENOUGH_TRIALS or np.ptp(targets[known]) == 0:
        return {}
    random = np.random.default_rng(0)
    known = random.permutation(known)[:_MOST_POINTS]
    model = GaussianProcess(seen.points[known], targets[known], variances[known], encoder.is_ordered)

    # Jansen's estimator: the mean squared change in the prediction when one parameter alone is drawn afresh.
    points = encoder.sample(random, _SAMPLES)
    others = encoder.sample(random, _SAMPLES)
    before = model.predict(encoder.snap(points))[0]
    effects = {}
    for index, key in enumerate(encoder.params):
        changed = points.copy()
        changed[:, index] = others[:, index]
        effects[key] = float(np.mean((model.predict(encoder.snap(changed))[0] - before) ** 2))
    total = sum(effects.values()) or 1.0
    return {key: effects[key] / total for key in sorted(effects, key=effects.__getitem__, reverse=True)}


def agreement(pairs: Sequence[tuple[float, float]]) -> float | None:
    """Spearman's rank correlation, or None with too few pairs or none that differ."""
    from scipy import stats

    if len(pairs) < 6 or any(len(set(side)) < 2 for side in zip(*pairs, strict=True)):
        return None
    return float(stats.spearmanr(pairs).statistic)
