"""A small Gaussian process that takes a noise level for each observation, which Optuna's own does not."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, special

from tuner.search.forecast.encoding import Array

# The median of each hyperparameter's prior, and the deviation of its log.
LENGTH_PRIOR = (0.3, 0.75)  # its median grows with √dimensions
_SIGNAL_PRIOR = (1.0, 0.75)
_NOISE_PRIOR = (0.05, 1.0)
_MEAN_VARIANCE = 1  # added to every covariance, it lets the model find its own mean


class Hyperparameters(NamedTuple):
    weights: Array
    """For each axis, one over its length scale squared."""
    signal: float
    noise: float

    @classmethod
    def from_logs(cls, logs: Array) -> Self:
        """Build them from the logs of each length scale, of the signal's variance and of the noise's."""
        signal, noise = np.exp(logs[-2:])
        return cls(np.exp(-2 * logs[:-2]), signal, noise)


class GaussianProcess:
    """Fit a Matérn 5/2 kernel to targets of unit variance. On an unordered axis, points are equal or one apart."""

    def __init__(
        self,
        points: Array,
        targets: Array,
        variances: Array,
        is_ordered: NDArray[np.bool_],
        length_factors: Array | float = 1,
    ) -> None:
        """Fit the model. Each target has its own `variances`, on top of the noise that is fitted.

        `length_factors` are below 1 for the parameters that are expected to matter more.
        """
        self.points = points
        self._targets = targets
        self._variances = variances
        self._is_ordered = is_ordered
        dimensions = points.shape[1]
        self._own_gaps = self._squared_gaps(points).reshape(dimensions, -1)
        medians, self._prior_deviation = np.array([*[LENGTH_PRIOR] * dimensions, _SIGNAL_PRIOR, _NOISE_PRIOR]).T
        medians[:dimensions] *= np.sqrt(dimensions) * length_factors
        self._prior_mean = start = np.log(medians)
        # A few steps are enough, as the prior is close and a proposal must be quick.
        bounds = np.column_stack([start - 4 * self._prior_deviation, start + 4 * self._prior_deviation])
        options = {"maxfun": 12, "ftol": 1e-3}
        found = optimize.minimize(self.loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        self._fitted = Hyperparameters.from_logs(found.x)
        self._noise = self._fitted.noise + variances
        self._inverse, _ = _invert(self._covariance(points) + np.diag(self._noise))
        self._alpha = self._inverse @ targets

    def loss(self, logs: Array) -> tuple[float, Array]:
        """Return the negative log posterior of these log hyperparameters, less a constant, and its gradient."""
        hyper = Hyperparameters.from_logs(logs)
        kernel, kernel_slope = matern((hyper.weights @ self._own_gaps).reshape(len(self._targets), -1), hyper.signal)
        inverse, half_log_determinant = _invert(kernel + _MEAN_VARIANCE + np.diag(hyper.noise + self._variances))
        alpha = inverse @ self._targets
        z = (logs - self._prior_mean) / self._prior_deviation
        # yᵀK⁻¹y / 2 + log|K| / 2 for the data, and z² / 2 for the priors
        value = self._targets @ alpha / 2 + half_log_determinant + z @ z / 2

        # By the chain rule: the derivative by each entry of K, times that entry's by each log hyperparameter.
        by_entry = (inverse - np.outer(alpha, alpha)) / 2
        by_length = hyper.weights * (self._own_gaps @ (by_entry * kernel_slope).ravel())
        by_signal = (by_entry * kernel).sum()
        by_noise = hyper.noise * by_entry.trace()
        return value, np.array([*by_length, by_signal, by_noise]) + z / self._prior_deviation

    def _squared_gaps(self, others: Array) -> Array:
        """Return the squared gap on each axis, with the shape [axes, others, points]."""
        gaps = (others.T[:, :, None] - self.points.T[:, None, :]) ** 2
        gaps[~self._is_ordered] = gaps[~self._is_ordered] > 0
        return gaps

    def _covariance(self, others: Array) -> Array:
        squared_distance = np.tensordot(self._fitted.weights, self._squared_gaps(others), 1)
        return matern(squared_distance, self._fitted.signal)[0] + _MEAN_VARIANCE

    def add_pending(self, pending: Array) -> None:
        """Take the prediction at these points as observed: the mean stays, and the variance around them shrinks."""
        self.points = np.vstack([self.points, pending])
        self._noise = np.append(self._noise, np.full(len(pending), 1e-4))  # only to keep it invertible
        self._alpha = np.append(self._alpha, np.zeros(len(pending)))
        self._inverse, _ = _invert(self._covariance(self.points) + np.diag(self._noise))

    def gap(self, first: Array, second: Array) -> tuple[float, float]:
        """Return the mean and the standard deviation of the value at one point less that at another."""
        covariances = self._covariance(np.array([first, second]))
        apart = covariances[0] - covariances[1]
        squared_gaps = np.where(self._is_ordered, (first - second) ** 2, first != second)
        together = matern(np.array([self._fitted.weights @ squared_gaps]), self._fitted.signal)[0][0]
        # Var(a - b) = k(a, a) + k(b, b) - 2 k(a, b), less what the observations explain.
        variance = 2 * (self._fitted.signal - together) - apart @ self._inverse @ apart
        return float(apart @ self._alpha), float(np.sqrt(max(variance, 1e-12)))

    def predict(self, others: Array) -> tuple[Array, Array]:
        """Return the posterior mean and standard deviation at these points."""
        covariance = self._covariance(others)
        # The posterior has the mean kᵀK⁻¹y, and the prior's variance less kᵀK⁻¹k.
        explained = ((covariance @ self._inverse) * covariance).sum(1)
        variance = self._fitted.signal + _MEAN_VARIANCE - explained
        return covariance @ self._alpha, np.sqrt(variance.clip(1e-12))


def matern(squared_distance: Array, signal: float) -> tuple[Array, Array]:
    """Return the kernel, and -2 times its derivative by the squared distance."""
    r = np.sqrt(5 * squared_distance)
    falloff = signal * np.exp(-r)
    return (1 + r + r**2 / 3) * falloff, 5 / 3 * (1 + r) * falloff


def _invert(covariance: Array) -> tuple[Array, float]:
    """Return the inverse, and half the log of the determinant."""
    factor = linalg.cho_factor(covariance, check_finite=False)
    inverse = linalg.cho_solve(factor, np.eye(len(covariance)), check_finite=False)
    return inverse, np.log(factor[0].diagonal()).sum()


def expected_improvement(mean: Array, deviation: Array, best: float) -> Array:
    """Return the mean of max(0, best - y), for a normal y."""
    z = (best - mean) / deviation
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    return deviation * (z * special.ndtr(z) + density)
