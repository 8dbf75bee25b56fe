"""`sampler: auto`: a spread-out start, then a Gaussian process with expected improvement."""

import functools
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import optuna
import threadpoolctl
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial

from tuner.search.cube import Array, Cube
from tuner.search.evidence import Evidence, forecast
from tuner.search.gp import GaussianProcess, expected_improvement
from tuner.search.study import Codec

EVIDENCE = "evidence"  # the user attribute of an Optuna trial that this sampler reads
_STARTUP = 6
_MOST_POINTS = 120  # bounds the cost of a proposal, however long the search
_CANDIDATES = 400
_NEAR = 0.35  # how far from the baseline the first trials go, as a share of each range


class AutoSampler(optuna.samplers.BaseSampler):
    """It never proposes a config in `tried` while it can find another."""

    def __init__(
        self,
        cube: Cube,
        codec: Codec,
        seed: Sequence[int],
        tried: Container[tuple[str, ...]],
        baseline: dict[str, Any] | None,
    ) -> None:
        self.cube, self.codec, self.tried = cube, codec, tried
        # People put a range around what they believe in, so its middle stands in for a baseline.
        self.home = np.nan_to_num(cube.encode(baseline) if baseline else [0.5] * len(cube.axes), nan=0.5)
        self.random = np.random.default_rng(seed)

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.codec.distributions

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return optuna.samplers.RandomSampler(0).sample_independent(study, trial, param_name, param_distribution)

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        seen = [found for past in study.get_trials(deepcopy=False) if (found := past.user_attrs.get(EVIDENCE))]
        with _blas().limit(limits=1):  # the other cores belong to trials
            candidates = self._ordered_candidates(seen)
        for point in candidates:
            params = self.cube.decode(point)
            if self.cube.key(params) not in self.tried:
                break
        return self.codec.to_optuna(params)

    def _ordered_candidates(self, seen: list[Evidence]) -> Array:
        axes = len(self.cube.axes)
        points = np.array([trial.point for trial in seen]).reshape(-1, axes)
        anywhere = self.cube.spread(self.random.random((_CANDIDATES, axes)))
        targets, doubts = forecast(seen) if len(seen) >= _STARTUP else (np.zeros(0), np.zeros(0))
        known = np.isfinite(targets)
        if known.sum() < 3 or not np.ptp(targets[known]):
            return self._spread_out(anywhere, points)

        order = np.argsort(targets)[: known.sum()]  # NaN sorts last
        if len(order) > _MOST_POINTS:
            half = _MOST_POINTS // 2
            order = np.concatenate([order[:half], self.random.choice(order[half:], half, replace=False)])
        model = GaussianProcess(points[order], targets[order], doubts[order], self.cube.is_ordered)
        # Running trials are taken as known, so that new ones go elsewhere.
        running = points[[trial.kind == "running" for trial in seen]]
        model.settle(running)
        best = model.predict(model.points)[0].min()

        def by_promise(candidates: Array) -> Array:
            return candidates[np.argsort(-expected_improvement(*model.predict(candidates), best))]

        candidates = by_promise(np.vstack([anywhere, self._around(points[order[:5]], 0.2)]))
        return by_promise(np.vstack([candidates[:_CANDIDATES], self._around(candidates[:5], 0.1)]))

    def _around(self, centres: Array, radius: float) -> Array:
        """Neighbours that differ in some of the parameters."""
        points = centres[self.random.integers(len(centres), size=_CANDIDATES // 2)]
        fresh = self.cube.spread(self.random.random(points.shape))
        moved = np.where(self.cube.is_ordered, points + self.random.normal(0, radius, points.shape), fresh)
        change = self.random.random(points.shape)
        return self.cube.snap(np.where(change < 0.1, fresh, np.where(change < 0.6, moved, points)))

    def _spread_out(self, anywhere: Array, points: Array) -> Array:
        """Of a few draws, first the one furthest from all earlier trials. The first draws lie near the baseline."""
        few = anywhere[:8]
        if len(points) < _STARTUP:
            near = self.home.clip(_NEAR / 2, 1 - _NEAR / 2) + self.random.uniform(-_NEAR, _NEAR, few.shape)
            few = self.cube.snap(np.where(self.cube.is_ordered, near, few))
        if len(points):
            gaps = np.abs(few[:, None] - points[-_MOST_POINTS:]).clip(max=1)
            few = few[np.argsort(-gaps.sum(2).min(1))]
        return np.vstack([few, anywhere])


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()
