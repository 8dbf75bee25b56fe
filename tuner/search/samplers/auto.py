"""`sampler: auto` opens with the `Prior`'s moves, and then goes by a Gaussian process and expected improvement.

See Jones, Schonlau and Welch, "Efficient Global Optimization of Expensive Black-Box Functions", 1998.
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
from tuner.search.samplers.prior import Prior
from tuner.space.spec import Spec

_NEAR = 0.2  # how far a neighbour of the best trial lies from it, as a share of each range


class AutoSampler(Sampler):
    def _propose(self, fixed: Params) -> Params | None:
        seen = observe(self._forecaster, self._warm_start)
        with _blas().limit(limits=1):  # the other cores belong to trials
            points = _Proposal(self._spec, self._encoder, seen, self._seed(), fixed).candidates()
        taken = set(map(tuple, seen.points[~seen.is_warm_start].round(9).tolist()))
        untried = (point for point in points if tuple(point.round(9)) not in taken)  # decoding all would be slow
        configs = (self._encoder.decode(point) | fixed for point in untried)
        return next(filter(self._accepts, configs), self._encoder.decode(points[0]) | fixed)


class _Proposal:
    def __init__(self, spec: Spec, encoder: SpaceEncoder, seen: Observations, seed: list[int], fixed: Params) -> None:
        self._spec = spec
        self._encoder = encoder
        self._seen = seen
        self._snap = functools.partial(encoder.snap, given=fixed)
        self._random = np.random.default_rng(seed)
        self._prior = Prior(spec, encoder)

    def candidates(self) -> Array:
        """Return points, the most promising first."""
        points = self._seen.points
        anywhere = self._snap(self._encoder.sample(self._random, CANDIDATES))
        targets, variances = targets_of(self._seen)
        known = targets[np.isfinite(targets)]
        if len(known) >= QUORUM and (np.ptp(known) or self._spec.side_metrics):
            return self._by_expected_improvement(anywhere, targets, variances)
        best = points[np.nan_to_num(targets, nan=np.inf).argmin()] if len(points) else anywhere[0]
        return np.vstack([self._snap(self._prior.opening_moves(points[-MOST_POINTS:], best, self._random)), anywhere])

    def _by_expected_improvement(self, anywhere: Array, targets: Array, variances: Array) -> Array:
        """Rank candidates from anywhere and from around the best trial, then more from around the best of those."""
        points = self._seen.points
        feasibility = Feasibility(self._spec, self._seen, self._random)
        is_feasible = feasibility.is_met()
        is_known = np.isfinite(targets)
        best_first = np.lexsort([targets, ~is_feasible, ~is_known])[: is_known.sum()]  # the last key sorts first
        # Of very many, keep the best and a random draw from the rest.
        fitted = np.append(best_first[:MOST_POINTS], self._random.permutation(best_first[MOST_POINTS:])[:MOST_POINTS])
        feasibility.fit(fitted, self._encoder.is_ordered)
        lengths = self._prior.length_factors
        model = GaussianProcess(points[fitted], targets[fitted], variances[fitted], self._encoder.is_ordered, lengths)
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
                promise += self._prior.log_weight(candidates, trials=len(fitted))
            return candidates[np.argsort(-promise)]

        coarse = by_promise(np.vstack([anywhere, self._neighbours(points[best_first[0]], _NEAR)]))
        return by_promise(np.vstack([coarse[:CANDIDATES], self._neighbours(coarse[0], _NEAR / 2)]))

    def _neighbours(self, centre: Array, radius: float) -> Array:
        """Return points near this one: a tenth of the parameters are redrawn, half move a little, the rest stay."""
        is_ordered = self._encoder.is_ordered
        fresh = self._encoder.sample(self._random, CANDIDATES // 2)
        points = np.where(~is_ordered & (centre == NO_CHOICE), fresh, centre)
        moved = np.where(is_ordered, points + self._random.normal(0, radius, points.shape), fresh)
        draw = self._random.random(points.shape)
        return self._snap(np.select([draw < 0.1, draw < 0.6], [fresh, moved], points))


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()
