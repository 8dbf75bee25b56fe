"""The sampler's mathematics, against finite differences and values worked out by hand."""

import math

import numpy as np
import pytest

from tuner.search.sampling.model import GaussianProcess, expected_improvement
from tuner.search.sampling.observations import Observation, forecast


@pytest.fixture
def model():
    random = np.random.default_rng(0)
    points = np.column_stack([random.random((15, 2)), random.integers(3, size=15)])
    targets = np.sin(5 * points[:, 0]) + (points[:, 2] == 1)
    return GaussianProcess(points, targets, random.random(15) / 10, np.array([True, True, False]))


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_is_that_of_finite_differences(model, seed):
    logs = np.random.default_rng(seed).normal(-1, 1, size=5)
    differences = [(model.loss(logs + step)[0] - model.loss(logs - step)[0]) / 2e-6 for step in 1e-6 * np.eye(5)]
    assert model.loss(logs)[1] == pytest.approx(differences, rel=1e-5, abs=1e-6)


def test_the_loss_of_one_observation():
    # K is signal 1 + mean 1 + noise 0.05 + its own 0.95 = 3. Only the length scale is off its prior, by one deviation.
    model = GaussianProcess(np.zeros((1, 1)), np.array([2.0]), np.array([0.95]), np.array([True]))
    logs = np.log([0.3 * math.exp(0.75), 1, 0.05])
    assert model.loss(logs)[0] == pytest.approx(2**2 / 3 / 2 + math.log(3) / 2 + 1 / 2)


def test_a_pending_point_keeps_its_mean_and_loses_its_variance(model):
    point = np.array([[0.95, 0.02, 2]])
    mean, deviation = model.predict(point)
    model.add_pending(point)
    assert model.predict(point)[0] == pytest.approx(mean)
    assert model.predict(point)[1] < 0.011 < deviation


def test_expected_improvement():
    # 2 φ(0), and Φ(1) + φ(1)
    found = expected_improvement(np.array([5.0, 4.0]), np.array([2.0, 1.0]), best=5)
    assert found == pytest.approx([2 * 0.39894, 0.84134 + 0.24197], abs=1e-4)


def test_the_forecast_of_each_kind_of_trial():
    # The best cost is 1 and the median finished one is 2, so a cost c becomes log(c - 1 + 1) = log c.
    # From the first rung the finished trials fell to 1/4, 1/4 and 1/2: by a median factor of 4.
    observations = [
        Observation([0], "finished", 1, [4]),
        Observation([0], "finished", 2, [8]),
        Observation([0], "finished", 4, [8], is_warm_start=True),
        Observation([0], "pending", 16, [16]),  # 16 / 4
        Observation([0], "pending", 2, [32]),  # 32 / 4, but it has reached 2 already
        Observation([0], "pruned", 4, [4]),  # 4 / 4, but no better than the median finished trial
        Observation([0], "bad", 1.5, []),  # one deviation past the worst
        Observation([0], "pending", math.nan, []),
    ]
    log2 = [0, 1, 2, 2, 1, 1]
    log2.append(2 + math.sqrt(17) / 6)  # the variance of those six is 11/6 - (7/6)² = 17/36
    targets, variances = forecast(observations)
    assert targets[:7] == pytest.approx((np.array(log2) - np.mean(log2)) / np.std(log2))
    assert math.isnan(targets[7])
    assert variances.tolist() == [0, 0, 0.35, 0.35, 0.35, 0.35, 0, 0]
