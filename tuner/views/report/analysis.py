"""Work out what the trials of a search say about its parameters and its rungs."""

import functools
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.search.forecast.encoding import SpaceEncoder
from tuner.search.forecast.forecaster import Forecaster
from tuner.search.forecast.gaussian_process import GaussianProcess
from tuner.search.samplers.observations import observe, targets_of
from tuner.views.leaderboard import never_varied

ENOUGH_TRIALS = 8
_MOST_POINTS = 200
_SAMPLES = 1024
_STEP = 0.1  # of a range, over which a slope is taken


class Surface:
    """The sampler's own model, fitted to the search. Pruned, diverged and failed trials count, as for the sampler."""

    def __init__(self, run: RunFolder) -> None:
        self._spec = run.spec
        self._encoder = SpaceEncoder(run.spec)
        self._never_varied = never_varied(run)
        self._model: GaussianProcess | None = None
        seen = observe(Forecaster(run.spec, [trial for trial in run.record.trials if trial.has_ended]))
        if len(seen.points) < ENOUGH_TRIALS:
            return
        targets, variances = targets_of(seen)
        known = np.flatnonzero(np.isfinite(targets))
        if len(known) >= ENOUGH_TRIALS and np.ptp(targets[known]) > 0:
            known = np.random.default_rng(0).permutation(known)[:_MOST_POINTS]
            self._first_point = seen.points[0]
            self._model = GaussianProcess(
                seen.points[known], targets[known], variances[known], self._encoder.is_ordered
            )

    @functools.cached_property
    def importances(self) -> dict[str, float]:
        """Each varied parameter's share of the variation (Sobol's total effect), or nothing with too few trials."""
        encoder = self._encoder
        if self._model is None or encoder.dimensions - len(self._never_varied) < 2:
            return {}
        # Jansen's estimator: the mean squared change in the prediction when one parameter alone is drawn afresh.
        random = np.random.default_rng(0)
        points = encoder.sample(random, _SAMPLES)
        others = encoder.sample(random, _SAMPLES)
        for index, key in enumerate(encoder.params):
            if key in self._never_varied:  # of whose other values the model knows nothing
                points[:, index] = np.nan_to_num(self._first_point[index], nan=0.5)
        before, _ = self._model.predict(encoder.snap(points))
        effects = {}
        for index, key in enumerate(encoder.params):
            if key in self._never_varied:
                continue
            changed = points.copy()
            changed[:, index] = others[:, index]
            after, _ = self._model.predict(encoder.snap(changed))
            effects[key] = float(np.mean((after - before) ** 2))
        total = sum(effects.values()) or 1.0
        return {key: effects[key] / total for key in sorted(effects, key=effects.__getitem__, reverse=True)}

    def chance_of_improving_at(self, trial: Trial, key: str, is_top: bool) -> float:
        """Return the chance that the metric still improves toward that end of the key's range.

        The other keys are held at the trial's values.
        """
        if self._model is None:
            return 0.0
        index = list(self._encoder.params).index(key)
        at_the_end = np.nan_to_num(self._encoder.encode(self._spec.values_of(trial.params)), nan=0.5)
        at_the_end[index] = 1 if is_top else 0
        inward = at_the_end.copy()
        inward[index] = 1 - _STEP if is_top else _STEP
        return 1 - NormalDist(*self._model.gap(inward, at_the_end)).cdf(0)


def agreement(pairs: Sequence[tuple[float, float]]) -> float | None:
    """Return Spearman's rank correlation, or None if there are too few pairs or one side is constant."""
    if len(pairs) < 6 or any(len(set(side)) < 2 for side in zip(*pairs, strict=True)):
        return None
    from scipy import stats  # which takes half a second

    return float(stats.spearmanr(pairs).statistic)
