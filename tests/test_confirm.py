import math

import numpy as np
import pytest

from tests.conftest import drive, feed
from tests.test_resume import begin
from tuner.search.confirm import compare
from tuner.search.outcome import summarize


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
        found.append(compare(costs, 0, []).verdict)
    return found


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("noise", [(1, 1), (3, 1), (1, 3)])
def test_luck_is_seldom_called_better(seeds, noise):
    assert verdicts(0, seeds, noise).count("better") <= 0.07 * 400


def test_a_real_gain_is_found():
    assert verdicts(5, 5).count("better") >= 0.9 * 400


def test_with_one_candidate_the_interval_is_the_paired_t():
    found = compare({0: [10, 11, 12], 1: [9, 9, 9]}, 0, [])
    assert (found.verdict, found.gain, found.winner) == ("unclear", 2, 1)
    assert found.interval == pytest.approx((2 - 4.3027 / math.sqrt(3), 2 + 4.3027 / math.sqrt(3)), abs=1e-3)
    assert found.seeds_needed == 4


def test_a_config_that_diverges_on_any_seed_is_out():
    found = compare({0: [5, 5], 1: [1, math.inf], 2: [4, 4.1]}, 0, [])
    assert (found.challenger, found.winner) == (2, 2)
    assert compare({0: [5, 5], 1: [1, math.inf]}, 0, []).verdict == "worse"


KEYS = {
    "config": {"x": 0, "seed": 1},
    "space": {"x": {"choices": [1, 2, 3]}},
    "search": {"sampler": "grid"},
    "asha": False,
}


@pytest.mark.parametrize(("fresh", "verdict", "winner"), [([9, 8, 2], "better", 2), ([1, 8, 9], "worse", 0)])
def test_confirmation_can_be_added_later_resumes_and_picks_the_best_mean(tmp_path, fresh, verdict, winner):
    run, _, search = begin(tmp_path, **KEYS)
    drive(search, lambda trial: [[9, 1, 2, 3][trial.number]] * 4)
    assert (summarize(run).best.trial, "rests on one run" in summarize(run).conclusion) == (1, True)

    def curve(trial):
        return [fresh[trial.number] + (trial.seed * trial.number % 3) / 10] * 4

    run, _, search = begin(tmp_path, confirm={"top": 2}, **KEYS)
    feed(search, curve(first := search.next()), first)
    search.next()  # and is cut off
    assert summarize(run).confirmation is None
    run, _, search = begin(tmp_path, confirm={"top": 2}, **KEYS)
    drive(search, curve)
    result = summarize(run)
    assert (result.confirmation.verdict, result.best.trial, result.best.config["x"]) == (verdict, winner, winner)
    assert [(r.trial, r.seed) for r in result.confirmation.runs] == [(t, seed) for t in (1, 2, 0) for seed in (2, 3, 4)]
    assert (len(result.trials), run.spec.trial_config({"x": 1}, 3)["seed"]) == (4, 3)


def test_a_worse_config_never_replaces_the_baseline():
    found = compare({0: [1, 1.01, math.inf], 1: [5, 5.02, 5.01]}, 0, [])
    assert (found.verdict, found.winner) == ("worse", 0)


def test_only_finished_trials_are_confirmed_and_a_seed_without_effect_is_pointed_out(tmp_path):
    keys = KEYS | {"asha": {}}
    run, _, search = begin(tmp_path, confirm={}, **keys)
    drive(search, lambda trial: [[2, 1, 8, 9][trial.number]] * 4)
    assert {rerun.trial for rerun in summarize(run).confirmation.runs} == {0, 1}
    assert "Every seed gave the same value" in summarize(run).conclusion
    assert summarize(begin(tmp_path, confirm={"seed_key": "random_seed"}, **keys)[0]).confirmation is None
