"""`sampler: auto` opens with the `Prior`'s moves, and then goes by a Gaussian process and expected improvement.

See Jones, Schonlau and Welch, "Efficient Global Optimization of Expensive Black-Box Functions", 1998.
An unfinished trial enters the model as its forecast, with its uncertainty. Constraints follow Gardner and others, 2014.
"""

import functools

import numpy as np
import threadpoolctl

from tuner.search.forecast.encoding import NO_CHOICE, Array
from tuner.search.forecast.gaussian_process import GaussianProcess, expected_improvement
from tuner.search.forecast.regression import MOST_POINTS
from tuner.search.forecast.rungs import QUORUM
from tuner.search.samplers.base import CANDIDATES, Params, Sampler
from tuner.search.samplers.observations import Feasibility, Observations, observe, targets_of
from tuner.search.samplers.prior import Prior

_NEAR = 0.2  # how far a neighbour of the best trial lies from it, as a share of each range


class AutoSampler(Sampler):
    def _propose(self, fixed: Params) -> Params | None:
        seen = observe(self._forecaster, self._warm_start)
        with _blas().limit(limits=1):  # the other cores belong to trials
            points = self._candidates(seen, fixed)
        taken = set(map(tuple, seen.points[~seen.is_warm_start].round(9).tolist()))
        untried = (point for point in points if tuple(point.round(9)) not in taken)  # decoding all would be slow
        configs = (self._encoder.decode(point) | fixed for point in untried)
        return next(filter(self._accepts, configs), self._encoder.decode(points[0]) | fixed)

    @functools.cached_property
    def _prior(self) -> Prior:
        return Prior(self._spec, self._encoder)

    def _candidates(self, seen: Observations, fixed: Params) -> Array:
        """Return points, the most promising first."""
        anywhere = self._encoder.snap(self._encoder.sample(self._random, CANDIDATES), fixed)
        targets, variances = targets_of(seen)
        known = targets[np.isfinite(targets)]
        if len(known) >= QUORUM and (np.ptp(known) or self._spec.side_metrics):
            return self._by_expected_improvement(seen, targets, variances, anywhere, fixed)
        best = seen.points[np.nan_to_num(targets, nan=np.inf).argmin()] if len(targets) else anywhere[0]
        opening = self._prior.opening_moves(seen.points[-MOST_POINTS:], best, self._random)
        return np.vstack([self._encoder.snap(opening, fixed), anywhere])

    def _by_expected_improvement(
        self, seen: Observations, targets: Array, variances: Array, anywhere: Array, fixed: Params
    ) -> Array:
        """Rank candidates from anywhere and from around the best trial, then more from around the best of those."""
        points = seen.points
        feasibility = Feasibility(self._spec, seen, self._random)
        is_feasible = feasibility.is_met
        is_known = np.isfinite(targets)
        best_first = np.lexsort([targets, ~is_feasible, ~is_known])[: is_known.sum()]  # the last key sorts first
        # Of very many, keep the best and a random draw from the rest.
        fitted = np.append(best_first[:MOST_POINTS], self._random.permutation(best_first[MOST_POINTS:])[:MOST_POINTS])
        log_chances = feasibility.fit(fitted, self._encoder.is_ordered)
        lengths = self._prior.length_factors
        model = GaussianProcess(points[fitted], targets[fitted], variances[fitted], self._encoder.is_ordered, lengths)
        # Running trials are taken as known, so that new ones go elsewhere.
        pending = np.flatnonzero(seen.is_pending)
        model.add_pending(points[pending])
        rivals = [row for row in [*fitted, *pending] if is_feasible[row] and self._encoder.is_inside(points[row])]
        best = model.predict(points[rivals or fitted])[0].min()

        def by_promise(candidates: Array) -> Array:
            mean, deviation = model.predict(candidates)
            promise = sum((log_chance(candidates) for log_chance in log_chances), np.zeros(len(candidates)))
            if seen.is_warm_start.all():  # first see whether the earlier search's best still holds
                promise -= mean
            elif is_feasible.any():  # else any trial that meets the constraints is a gain
                promise += np.log(expected_improvement(mean, deviation, best).clip(1e-300))
                promise += self._prior.log_weight(candidates, trials=len(fitted))
            return candidates[np.argsort(-promise)]

        coarse = by_promise(np.vstack([anywhere, self._neighbours(points[best_first[0]], _NEAR, fixed)]))
        return by_promise(np.vstack([coarse[:CANDIDATES], self._neighbours(coarse[0], _NEAR / 2, fixed)]))

    def _neighbours(self, centre: Array, radius: float, fixed: Params) -> Array:
        """Return points near this one: a tenth of the parameters are redrawn, half move a little, the rest stay."""
        is_ordered = self._encoder.is_ordered
        fresh = self._encoder.sample(self._random, CANDIDATES // 2)
        points = np.where(~is_ordered & (centre == NO_CHOICE), fresh, centre)
        moved = np.where(is_ordered, points + self._random.normal(0, radius, points.shape), fresh)
        draw = self._random.random(points.shape)
        return self._encoder.snap(np.select([draw < 0.1, draw < 0.6], [fresh, moved], points), fixed)


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()
