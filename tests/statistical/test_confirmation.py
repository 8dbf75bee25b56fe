"""Whole confirmations whose truth is known. The limits allow for the chance in so few searches."""

import pytest

from benchmarks.confirmation import NOISES, simulate, simulate_collapses, simulate_counts, simulate_pilots


@pytest.mark.parametrize("settings", [{"seeds": 2}, {"seeds": 5}, {"max_seeds": 10}], ids=str)
@pytest.mark.parametrize("noise", ["a noisy baseline", "noisy challengers"])
def test_your_own_numbers_seldom_call_luck_better(settings, noise):
    luck = simulate(0, NOISES[noise], settings, searches=120)
    assert luck.better <= 0.07


def test_five_seeds_find_a_plain_gain():
    assert simulate(5, NOISES["equal"], {"seeds": 5}, searches=60).better >= 0.9


@pytest.mark.parametrize("noise", ["equal", "all different"])
def test_max_seeds_find_a_fair_gain_and_save_runs(noise):
    real = simulate(2, NOISES[noise], {"max_seeds": 10}, searches=120)
    assert real.better >= 0.8
    assert real.runs < 30


@pytest.mark.parametrize("noise", ["equal", "all different"])
def test_the_default_pays_for_the_doubt_and_no_more(noise):
    luck, fair, plain = (simulate(gain, NOISES[noise], {}, searches=150, seed=gain) for gain in (0, 2, 5))
    assert luck.better <= 0.06
    assert luck.replaced <= 0.15
    assert fair.better >= 0.7
    assert fair.runs < 14
    assert plain.better == 1
    assert plain.runs < 4.7


def test_counts_that_tie_are_seldom_called_better():
    assert simulate_counts(3, {}, searches=200).better <= 0.06


def test_runs_that_collapse_are_seldom_called_better():
    assert simulate_collapses(0.2, {}, searches=200).better <= 0.06


@pytest.mark.parametrize("pilot_noise", [0.3, 1, 3])
def test_one_run_of_each_seldom_calls_luck_better_and_mostly_finds_a_plain_gain(pilot_noise):
    luck, plain = (simulate_pilots(gain, pilot_noise, searches=80, seed=gain) for gain in (0, 5))
    assert luck.better <= 0.06
    assert luck.replaced <= 0.2
    assert plain.better >= 0.8
