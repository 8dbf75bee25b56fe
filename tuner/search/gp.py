"""A small Gaussian process with a noise level for each observation, which Optuna's own lacks."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, special

from tuner.search.cube import Array

_LENGTH, _LENGTH_SPREAD = 0.3, 0.75  # a log-normal prior on length scales; its centre grows with √dimensions
_NOISE, _NOISE_SPREAD = 0.05, 1.0
_SIGNAL_SPREAD = 0.75


class GaussianProcess:
    """Matérn 5/2, on targets of unit variance. Unordered axes are equal or one apart."""

    def __init__(self, points: Array, targets: Array, doubts: Array, is_ordered: NDArray[np.bool_]) -> None:
        """`doubts` is the variance of each target, on top of the noise that is fitted."""
        self.points, self.is_ordered = points, is_ordered
        count, axes = points.shape
        gaps = self._gaps(points).reshape(axes, -1)
        centre = np.log([*[_LENGTH * np.sqrt(axes)] * axes, 1.0, _NOISE])
        spread = np.array([*[_LENGTH_SPREAD] * axes, _SIGNAL_SPREAD, _NOISE_SPREAD])

        def objective(logs: Array) -> tuple[float, Array]:
            """The negative log posterior and its gradient. Leaves the model set to these values."""
            self.weights, (self.signal, noise) = np.exp(-2 * logs[:-2]), np.exp(logs[-2:])
            distance = np.sqrt(5 * self.weights @ gaps).reshape(count, count)
            fall = self.signal * np.exp(-distance)
            kernel = (1 + distance + distance**2 / 3) * fall
            self.noise = noise + doubts
            factor = linalg.cho_factor(kernel + 1 + np.diag(self.noise), check_finite=False)  # 1: a free mean
            self.inverse = linalg.cho_solve(factor, np.eye(count), check_finite=False)
            self.alpha = self.inverse @ targets
            slope = (self.inverse - np.outer(self.alpha, self.alpha)) / 2
            by_length = self.weights * (gaps @ (slope * 5 / 3 * (1 + distance) * fall).ravel())
            gradient = np.array([*by_length, (slope * kernel).sum(), noise * slope.trace()])
            offset = (logs - centre) / spread
            value = targets @ self.alpha / 2 + np.log(factor[0].diagonal()).sum() + offset @ offset / 2
            return value, gradient + offset / spread

        bounds = np.column_stack([centre - 4 * spread, centre + 4 * spread])
        options = {"maxfun": 12, "ftol": 1e-3}
        objective(optimize.minimize(objective, centre, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x)

    def _gaps(self, others: Array) -> Array:
        """Squared distances on each axis: [axes, others, points]."""
        gaps = (others.T[:, :, None] - self.points.T[:, None, :]) ** 2
        gaps[~self.is_ordered] = gaps[~self.is_ordered] > 0
        return gaps

    def _kernel(self, others: Array) -> Array:
        distance = np.sqrt(5 * np.tensordot(self.weights, self._gaps(others), 1))
        return self.signal * (1 + distance + distance**2 / 3) * np.exp(-distance) + 1

    def settle(self, pending: Array) -> None:
        """Take the prediction at these points as observed: the mean stays, and the doubt around them shrinks."""
        self.points = np.vstack([self.points, pending])
        self.noise = np.append(self.noise, [1e-4] * len(pending))
        self.alpha = np.append(self.alpha, np.zeros(len(pending)))
        self.inverse = np.linalg.inv(self._kernel(self.points) + np.diag(self.noise))

    def predict(self, others: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation."""
        kernel = self._kernel(others)
        variance = self.signal + 1 - ((kernel @ self.inverse) * kernel).sum(1)
        return kernel @ self.alpha, np.sqrt(variance.clip(1e-12))


def expected_improvement(mean: Array, deviation: Array, best: float) -> Array:
    z = (best - mean) / deviation
    return deviation * (z * special.ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
