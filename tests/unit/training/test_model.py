"""The sampler's mathematics, against finite differences and values worked out by hand."""

import math

import numpy as np
import pytest

from tuner.search.forecast.gaussian_process import GaussianProcess, expected_improvement
from tuner.search.samplers.observations import Observations, targets_of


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


def test_the_target_of_each_kind_of_trial():
    # The best cost is 1 and the median finished one is 2, so a cost c becomes log(c - 1 + 1) = log c.
    kinds = np.array(["finished", "finished", "warm start", "pending", "pruned", "pruned", "bad", "pending"])
    seen = Observations(
        points=np.zeros((8, 1)),
        costs=np.array([1, 2, 4, 4, 2, 2, math.nan, math.nan]),
        deviations=np.array([0, 0, 0, 4, 2 * 2**0.25 - 2, 0, 0, 0]),  # a doubling, and a quarter of one
        is_finished=np.isin(kinds, ["finished", "warm start"]),
        is_bad=kinds == "bad",
        is_pending=kinds == "pending",
        is_warm_start=kinds == "warm start",
        is_guessed=np.zeros(8, dtype=bool),
        side_values=np.empty((8, 0, 2)),
    )
    log2 = [0, 1, 2, 2, 1, 1]
    log2.append(2 + math.sqrt(17) / 6)  # one deviation past the worst: their variance is 11/6 - (7/6)² = 17/36
    targets, variances = targets_of(seen)
    assert targets[:7] == pytest.approx((np.array(log2) - np.mean(log2)) / np.std(log2))
    assert math.isnan(targets[7])
    assert variances == pytest.approx([0, 0, 0.35, 0.35, 0.25**2 / np.var(log2), 0, 0, 0])
