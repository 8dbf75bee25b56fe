"""`sampler: auto` spreads its first trials out, and then goes by a Gaussian process and expected improvement.

See Jones, Schonlau and Welch, "Efficient Global Optimization of Expensive Black-Box Functions", 1998.
Where a key is the learning rate, the `Prior` chooses the first trials, and weighs on the later ones.
An unfinished trial enters the model as its forecast, with its uncertainty. Constraints follow Gardner and others, 2014.
"""

import functools

import numpy as np
import threadpoolctl

from tuner.search.forecast.encoding import NO_CHOICE, Array, SpaceEncoder
from tuner.search.forecast.gaussian_process import GaussianProcess, expected_improvement
from tuner.search.forecast.regression import MOST_POINTS
from tuner.search.forecast.rungs import QUORUM
from tuner.search.samplers.base import CANDIDATES, Params, Sampler
from tuner.search.samplers.feasibility import Feasibility
from tuner.search.samplers.observations import Observations, observe, targets_of
from tuner.search.samplers.prior import Prior, rate_key
from tuner.space.spec import Spec

_STARTUP = 6  # trials that are spread out before any model is fitted
_CENTRES = 5  # the best points, around which more candidates are drawn
_NEAR = 0.35  # how far from the baseline the first trials go, as a share of each range


class AutoSampler(Sampler):
    def _propose(self, fixed: Params) -> Params | None:
        proposal = _Proposal(self._spec, observe(self._forecaster, self._warm_start), self._seed(), fixed)
        with _blas().limit(limits=1):  # the other cores belong to trials
            points = proposal.untried_points()
        for point in points:
            params = proposal.encoder.decode(point) | fixed
            if self._accepts(params):
                break
        return params


class _Proposal:
    """It holds what one proposal knows, and ranks the candidates for it."""

    def __init__(self, spec: Spec, seen: Observations, seed: list[int], fixed: Params) -> None:
        self.encoder = SpaceEncoder(spec)
        self._spec = spec
        self._seen = seen
        self._fixed = fixed
        self._random = np.random.default_rng(seed)
        key = rate_key(spec)
        self._prior = Prior(spec, self.encoder, key) if key else None
        # People put a range around what they believe in, so its middle stands in for a baseline.
        self._centre = np.full(self.encoder.dimensions, 0.5)
        if spec.baseline:
            self._centre = np.nan_to_num(self.encoder.encode(spec.baseline), nan=0.5)

    def untried_points(self) -> Array:
        """Return the candidates, most promising first. There is always at least one."""
        candidates = self._candidates()
        own_points = self._seen.points[~self._seen.is_warm_start]
        taken = set(map(tuple, own_points.round(9).tolist()))  # decoding each candidate of a full grid would be slow
        untried = candidates[[tuple(point) not in taken for point in candidates.round(9).tolist()]]
        return untried if len(untried) else candidates[:1]

    def _candidates(self) -> Array:
        points = self._seen.points
        anywhere = self.encoder.sample(self._random, CANDIDATES)
        if len(points) < _STARTUP and self._prior is None:
            return self._spread_out(anywhere, points)
        targets, variances = targets_of(self._seen)
        known = targets[np.isfinite(targets)]
        if len(known) < QUORUM or not (np.ptp(known) or self._spec.side_metrics):
            spread_out = self._spread_out(anywhere, points)
            if self._prior is None or len(points) >= _STARTUP:
                return spread_out
            best = points[np.nan_to_num(targets, nan=np.inf).argmin()] if len(points) else None
            return np.vstack([self._snap(self._prior.opening_moves(best, points, anywhere)), spread_out])
        return self._by_expected_improvement(anywhere, targets, variances)

    def _by_expected_improvement(self, anywhere: Array, targets: Array, variances: Array) -> Array:
        """Rank candidates from anywhere and from around the best trials, then more from around the best of those."""
        points = self._seen.points
        feasibility = Feasibility(self._spec, self._seen, self._random)
        is_feasible = feasibility.is_met()
        is_known = np.isfinite(targets)
        best_first = np.lexsort([targets, ~is_feasible, ~is_known])[: is_known.sum()]  # the last key sorts first
        fitted = self._thinned(best_first)
        feasibility.fit(fitted, self.encoder.is_ordered)
        lengths = self._prior.length_factors if self._prior else None
        model = GaussianProcess(points[fitted], targets[fitted], variances[fitted], self.encoder.is_ordered, lengths)
        # Running trials are taken as known, so that new ones go elsewhere.
        pending = np.flatnonzero(self._seen.is_pending)
        model.add_pending(points[pending])
        rivals = [row for row in [*fitted, *pending] if is_feasible[row] and self.encoder.is_inside(points[row])]
        best = model.predict(points[rivals or fitted])[0].min()

        def by_promise(candidates: Array) -> Array:
            mean, deviation = model.predict(candidates)
            promise = feasibility.log_chance(candidates)
            if self._seen.is_warm_start.all():  # first see whether the earlier search's best still holds
                promise -= mean
            elif is_feasible.any():  # else any trial that meets the constraints is a gain
                promise += np.log(expected_improvement(mean, deviation, best).clip(1e-300))
                if self._prior:
                    promise += self._prior.log_weight(candidates, trials=len(fitted))
            return candidates[np.argsort(-promise)]

        near_best = self._neighbours(points[best_first[:_CENTRES]], radius=0.2)
        coarse = by_promise(np.vstack([self._snap(anywhere), near_best]))
        fine = self._neighbours(coarse[:_CENTRES], radius=0.1)
        return by_promise(np.vstack([coarse[:CANDIDATES], fine]))

    def _snap(self, points: Array) -> Array:
        return self.encoder.snap(points, self._fixed)

    def _thinned(self, best_first: np.ndarray) -> np.ndarray:
        """Return the rows to fit. Of too many, keep the best and a random draw from the rest."""
        if len(best_first) <= 2 * MOST_POINTS:
            return best_first
        best, rest = np.split(best_first, [MOST_POINTS])
        return np.concatenate([best, self._random.choice(rest, MOST_POINTS, replace=False)])

    def _neighbours(self, centres: Array, radius: float) -> Array:
        """Return points near the centres: a tenth of the parameters are redrawn, half move a little, the rest stay."""
        points = centres[self._random.integers(len(centres), size=CANDIDATES // 2)]
        fresh = self.encoder.sample(self._random, len(points))
        points = np.where(~self.encoder.is_ordered & (points == NO_CHOICE), fresh, points)
        moved = np.where(self.encoder.is_ordered, points + self._random.normal(0, radius, points.shape), fresh)
        draw = self._random.random(points.shape)
        return self._snap(np.select([draw < 0.1, draw < 0.6], [fresh, moved], points))

    def _spread_out(self, anywhere: Array, points: Array) -> Array:
        """Return candidates, led by the one of a few draws that is furthest from all earlier trials.

        For the first trials, those draws lie near the baseline.
        """
        few = anywhere[:8]
        if len(points) < _STARTUP:
            near = self._centre.clip(_NEAR / 2, 1 - _NEAR / 2) + self._random.uniform(-_NEAR, _NEAR, few.shape)
            few = np.where(self.encoder.is_ordered, near, few)
        few = self._snap(few)
        if len(points):
            # Summed over the axes, on each of which two points are at most 1 apart.
            distances = np.abs(few[:, None] - points[-MOST_POINTS:]).clip(max=1).sum(2)
            few = few[np.argsort(-distances.min(1))]
        return np.vstack([few, self._snap(anywhere)])


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()
