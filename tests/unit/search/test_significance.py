"""The comparison of two configs, against a value worked out by hand, and its properties on seeded random runs."""

import math

import numpy as np
import pytest
from scipy import stats

from tuner.search.significance import compare

RISK = 0.01
CASES = 400


def compared(fresh, own, baseline):
    return compare(list(fresh), own, list(baseline), RISK, RISK)


def random_runs(seed):
    """Yield runs of a challenger and of the baseline: smooth or counted, with any gain, and some that collapse."""
    random = np.random.default_rng(seed)
    for _ in range(CASES):
        fresh = random.normal(-random.uniform(-2, 8), random.uniform(0.2, 3), random.integers(2, 8))
        baseline = random.normal(0, 1, random.integers(2, 8))
        for runs in (fresh, baseline):
            runs += 100 * (random.random(len(runs)) < 0.1)
        if random.random() < 0.3:
            fresh, baseline = fresh.round(), baseline.round()
        yield fresh, fresh.min() - random.random(), baseline, random


def one_moved(runs, by, random):
    moved = runs.copy()
    moved[random.integers(len(runs))] += by
    return moved


def test_runs_with_an_even_spread_have_welchs_interval():
    fresh, baseline = [7, 9, 11], [8, 11, 14]
    welch = stats.ttest_ind(baseline, fresh, equal_var=False).confidence_interval(1 - 2 * RISK)

    found = compared(fresh, -50, baseline)  # its run in the search stands apart

    assert found.gain == 2
    assert found.interval == pytest.approx(tuple(welch))


@pytest.mark.parametrize("by", [0.3, 3, 300, math.inf])
def test_a_worse_run_of_the_baseline_never_lets_it_stay(by):
    for fresh, own, baseline, random in random_runs(seed=0):
        if compared(fresh, own, baseline).is_favoured:
            assert compared(fresh, own, one_moved(baseline, by, random)).is_favoured


@pytest.mark.parametrize("by", [0.3, 3, 300])
def test_a_better_run_of_the_challenger_never_makes_it_lose(by):
    for fresh, own, baseline, random in random_runs(seed=1):
        if compared(fresh, own, baseline).is_favoured:
            assert compared(one_moved(fresh, -by, random), own, baseline).is_favoured
            assert compared(fresh, own - by, baseline).is_favoured


@pytest.mark.parametrize("by", [0.3, 3, 300])
def test_a_larger_gain_is_never_less_sure(by):
    order = ["worse", "unclear", "better"]
    for fresh, own, baseline, _ in random_runs(seed=2):
        before, after = compared(fresh, own, baseline), compared(fresh - by, own - by, baseline)
        assert order.index(after.verdict) >= order.index(before.verdict)
        assert after.is_favoured >= before.is_favoured


def test_a_further_run_in_which_the_baseline_collapses_never_takes_a_verdict_away():
    for fresh, own, baseline, _ in random_runs(seed=3):
        if len(baseline) >= len(fresh) and compared(fresh, own, baseline).verdict == "better":
            assert compared(fresh, own, [*baseline, 1000]).verdict == "better"


def test_a_config_that_is_called_better_is_always_taken():
    found = [compared(fresh, own, baseline) for fresh, own, baseline, _ in random_runs(seed=4)]

    assert {one.is_favoured for one in found if one.verdict == "better"} == {True}


def test_a_challenger_that_mostly_wins_but_collapses_is_not_taken():
    assert not compared([9, 9.1, 9.2, 8.9, 9.3, 50], 9, [10, 10.1, 10.2, 9.9, 10.3, 9.8]).is_favoured


def test_counts_that_agree_by_chance_are_not_exact():
    assert compared([3, 3], 3, [4, 4]).verdict == "unclear"
