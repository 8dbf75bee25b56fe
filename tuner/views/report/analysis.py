"""What the trials of a search say about its parameters and its rungs."""

from collections.abc import Sequence

import numpy as np

from tuner.search.asha import Asha
from tuner.search.cube import Cube
from tuner.search.evidence import evidence_of, forecast
from tuner.search.folder import RunFolder
from tuner.search.gp import GaussianProcess

ENOUGH_TRIALS = 8
_MOST_POINTS, _SAMPLES = 200, 1024


def importances(run: RunFolder) -> dict[str, float]:
    """Each parameter's share of the variation that the sampler's own model sees: Sobol's total effect.

    Pruned, diverged and failed trials count, as they do for the sampler. Empty with too few trials.
    """
    cube, asha = Cube(run.spec.space), Asha(run.spec)
    ended = [trial for trial in run.record.trials if trial.state != "running"]
    seen = [found for trial in ended if (found := evidence_of(trial, cube, asha.goal, asha.marks_of(trial)))]
    if len(seen) < ENOUGH_TRIALS or len(cube.axes) < 2:
        return {}
    targets, doubts = forecast(seen)
    known = np.flatnonzero(np.isfinite(targets))
    if len(known) < ENOUGH_TRIALS or np.ptp(targets[known]) == 0:
        return {}
    random = np.random.default_rng(0)
    known = random.permutation(known)[:_MOST_POINTS]
    model = GaussianProcess(
        np.array([trial.point for trial in seen])[known], targets[known], doubts[known], cube.is_ordered
    )
    points, others = (cube.spread(random.random((_SAMPLES, len(cube.axes)))) for _ in range(2))
    before, effects = model.predict(points)[0], {}
    for index, key in enumerate(cube.axes):
        changed = np.where(np.arange(len(cube.axes)) == index, others, points)
        effects[key] = float(np.mean((model.predict(changed)[0] - before) ** 2))
    total = sum(effects.values()) or 1.0
    return {key: effects[key] / total for key in sorted(effects, key=effects.__getitem__, reverse=True)}


def agreement(pairs: Sequence[tuple[float, float]]) -> float | None:
    """Spearman's rank correlation, or None with too few pairs or none that differ."""
    from scipy import stats

    if len(pairs) < 6 or any(len(set(side)) < 2 for side in zip(*pairs, strict=True)):
        return None
    return float(stats.spearmanr(pairs).statistic)
