"""`sampler: auto`: a spread-out start, then a Gaussian process with expected improvement."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import optuna
import threadpoolctl
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial

from tuner.search.sampling.encoding import NO_CHOICE, Array, SpaceEncoder
from tuner.search.sampling.feasibility import Feasibility
from tuner.search.sampling.model import GaussianProcess, expected_improvement
from tuner.search.sampling.observations import Observations, targets_of
from tuner.search.sampling.optuna_space import OptunaSpace
from tuner.space.spec import Spec

_STARTUP = 6  # trials that are spread out before any model is fitted
_LEAST_KNOWN = 3  # targets, to fit one
_MOST_POINTS = 120  # bounds the cost of a proposal, however long the search
_CANDIDATES = 400
_CENTRES = 5  # the best points, around which more candidates are drawn
_NEAR = 0.35  # how far from the baseline the first trials go, as a share of each range


class AutoSampler(optuna.samplers.BaseSampler):
    """It learns from `seen` and not from the study, where the forecast of an ended trial could not change.

    It proposes a config with the `given` values, and one that `is_new` for as long as it can find any.
    """

    def __init__(
        self,
        spec: Spec,
        seen: Observations,
        seed: Sequence[int],
        given: Mapping[str, Any],
        is_new: Callable[[dict[str, Any]], bool],
    ) -> None:
        self._spec = spec
        self._encoder = SpaceEncoder(spec)
        self._space = OptunaSpace(spec.space)
        self._seen = seen
        self._given = given
        self._is_new = is_new
        self._random = np.random.default_rng(seed)
        # People put a range around what they believe in, so its middle stands in for a baseline.
        self._centre = np.full(self._encoder.dimensions, 0.5)
        if spec.baseline:
            self._centre = np.nan_to_num(self._encoder.encode(spec.baseline), nan=0.5)

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._space.distributions

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return optuna.samplers.RandomSampler(0).sample_independent(study, trial, param_name, param_distribution)

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        with _blas().limit(limits=1):  # the other cores belong to trials
            candidates = self._candidates()
        own_points = self._seen.points[~self._seen.is_warm_start]
        taken = set(map(tuple, own_points.round(9).tolist()))  # decoding each candidate of a full grid would be slow
        untried = candidates[[tuple(point) not in taken for point in candidates.round(9).tolist()]]
        for point in untried if len(untried) else candidates[:1]:
            params = self._encoder.decode(point)
            if self._is_new(params | dict(self._given)):
                break
        return self._space.to_optuna(params)

    def _candidates(self) -> Array:
        """The most promising first."""
        points = self._seen.points
        anywhere = self._encoder.sample(self._random, _CANDIDATES)
        if len(points) < _STARTUP:
            return self._spread_out(anywhere, points)
        targets, variances = targets_of(self._seen)
        known = targets[np.isfinite(targets)]
        if len(known) < _LEAST_KNOWN or not (np.ptp(known) or self._spec.side_metrics):
            return self._spread_out(anywhere, points)
        return self._by_expected_improvement(anywhere, targets, variances)

    def _by_expected_improvement(self, anywhere: Array, targets: Array, variances: Array) -> Array:
        """Candidates from anywhere and from around the best trials, then more from around the best of those."""
        points = self._seen.points
        feasibility = Feasibility(self._spec, self._seen, self._random)
        is_feasible = feasibility.is_met()
        is_known = np.isfinite(targets)
        best_first = np.lexsort([targets, ~is_feasible, ~is_known])[: is_known.sum()]  # the last key sorts first
        fitted = self._thinned(best_first)
        feasibility.fit(fitted, self._encoder.is_ordered)
        model = GaussianProcess(points[fitted], targets[fitted], variances[fitted], self._encoder.is_ordered)
        # Running trials are taken as known, so that new ones go elsewhere.
        pending = np.flatnonzero(self._seen.is_pending)
        model.add_pending(points[pending])
        rivals = [row for row in [*fitted, *pending] if is_feasible[row] and self._encoder.is_inside(points[row])]
        best = model.predict(points[rivals or fitted])[0].min()

        def by_promise(candidates: Array) -> Array:
            mean, deviation = model.predict(candidates)
            promise = feasibility.log_chance(candidates)
            if self._seen.is_warm_start.all():  # first see whether the earlier search's best still holds
                promise -= mean
            elif is_feasible.any():  # else any trial that meets the constraints is a gain
                promise += np.log(expected_improvement(mean, deviation, best).clip(1e-300))
            return candidates[np.argsort(-promise)]

        near_best = self._neighbours(points[best_first[:_CENTRES]], radius=0.2)
        coarse = by_promise(np.vstack([self._snap(anywhere), near_best]))
        fine = self._neighbours(coarse[:_CENTRES], radius=0.1)
        return by_promise(np.vstack([coarse[:_CANDIDATES], fine]))

    def _snap(self, points: Array) -> Array:
        return self._encoder.snap(points, self._given)

    def _thinned(self, best_first: np.ndarray) -> np.ndarray:
        """Of too many trials, the best and a random draw from the rest."""
        if len(best_first) <= _MOST_POINTS:
            return best_first
        half = _MOST_POINTS // 2
        return np.concatenate([best_first[:half], self._random.choice(best_first[half:], half, replace=False)])

    def _neighbours(self, centres: Array, radius: float) -> Array:
        """A tenth of their parameters are drawn afresh, half are moved a little, and the rest stay."""
        points = centres[self._random.integers(len(centres), size=_CANDIDATES // 2)]
        fresh = self._encoder.sample(self._random, len(points))
        points = np.where(~self._encoder.is_ordered & (points == NO_CHOICE), fresh, points)
        moved = np.where(self._encoder.is_ordered, points + self._random.normal(0, radius, points.shape), fresh)
        draw = self._random.random(points.shape)
        return self._snap(np.select([draw < 0.1, draw < 0.6], [fresh, moved], points))

    def _spread_out(self, anywhere: Array, points: Array) -> Array:
        """Of a few draws, first the one furthest from all earlier trials. The first draws lie near the baseline."""
        few = anywhere[:8]
        if len(points) < _STARTUP:
            near = self._centre.clip(_NEAR / 2, 1 - _NEAR / 2) + self._random.uniform(-_NEAR, _NEAR, few.shape)
            few = np.where(self._encoder.is_ordered, near, few)
        few = self._snap(few)
        if len(points):
            # Summed over the axes, on each of which two points are at most 1 apart.
            distances = np.abs(few[:, None] - points[-_MOST_POINTS:]).clip(max=1).sum(2)
            few = few[np.argsort(-distances.min(1))]
        return np.vstack([few, self._snap(anywhere)])


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()
