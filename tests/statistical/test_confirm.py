import numpy as np
import pytest

from benchmarks.confirmation import NOISES, simulate
from tests.helpers.spaces import compare


def verdicts(gain, seeds, noise=(1, 1)):
    """Searches of 40 noisy configs and a baseline. Config 1 has the true gain, and is among those confirmed."""
    random, found = np.random.default_rng(0), []
    for _ in range(400):
        truth = np.zeros(41)
        truth[1] = -gain
        top = (np.argsort(truth[1:] + random.normal(size=40))[:3] + 1).tolist()
        top = top if not gain or 1 in top else [1, *top[:2]]
        luck = random.normal(size=seeds) / 2  # what a seed does to all configs alike
        costs = {n: (truth[n] + luck + noise[bool(n)] * random.normal(size=seeds)).tolist() for n in [0, *top]}
        found.append(compare(costs).verdict)
    return found


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("noise", [(1, 1), (3, 1), (1, 3)])
def test_luck_is_seldom_called_better(seeds, noise):
    assert verdicts(0, seeds, noise).count("better") <= 0.07 * 400


def test_a_real_gain_is_found():
    assert verdicts(5, 5).count("better") >= 0.9 * 400


@pytest.mark.parametrize("noise", ["equal", "all different"])
def test_sequential_confirmation_is_seldom_fooled_finds_a_real_gain_and_saves_runs(noise):
    luck, real = (simulate(gain, NOISES[noise], {"max_seeds": 10}, searches=120) for gain in (0, 2))
    assert luck.better <= 0.07
    assert luck.replaced <= 0.2
    assert real.better >= 0.8
    assert luck.runs < real.runs < 30


@pytest.mark.parametrize("noise", ["equal", "all different"])
def test_adaptive_confirmation_pays_for_the_doubt_and_no_more(noise):
    luck, fair, plain = (simulate(gain, NOISES[noise], {}, searches=150, seed=gain) for gain in (0, 2, 5))
    assert luck.better <= 0.06
    assert luck.replaced <= 0.15
    assert fair.better >= 0.75
    assert fair.runs < 14
    assert plain.better == 1
    assert plain.runs < 4.5
