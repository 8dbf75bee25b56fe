"""The forecast, against values worked out by hand, and what the search learns from it."""

import math
import random
import re

import numpy as np
import pytest

from tests.helpers.searches import X, drive, feed, search_of
from tuner.search.forecast.regression import Gains, Scale, Signals, predict_gains, signals_at

UNKNOWN = Gains(np.full(2, np.nan), np.full(2, np.nan))
FAR_APART = np.array([[0.0], [1.0]])


def two_trials(gap=0.0, slow_start=0.0, decay_ahead=(0, 0)):
    standing = np.array([1, 1 + gap])
    return Signals(standing, standing, np.full(2, 0.8), np.array([0, slow_start]), np.array(decay_ahead))


def test_gains_before_anything_is_known():
    # The usual gain is 0.375 · 0.8 = 0.3, so the leader gains 0.33 · 0.3 + 0.25 · 0.8 = 0.299.
    gains = predict_gains(two_trials(gap=0.4), FAR_APART, UNKNOWN)
    assert gains.means == pytest.approx([0.299, 0.299 + 0.35 * 0.4])
    # The leader has half its noise of 0.1² · (0.3² + 0.3²). The gap adds 0.1² · 0.2² of noise, and (0.25 · 0.4)².
    assert gains.variances == pytest.approx([0.0009, 0.0009 + 0.0004 + 0.01])
    slow = predict_gains(two_trials(gap=0.4, slow_start=0.4), FAR_APART, UNKNOWN)
    assert slow.means[1] == pytest.approx(gains.means[1] + 0.4 * 0.4)
    undecayed = predict_gains(two_trials(decay_ahead=(-0.5, 0.5)), FAR_APART, UNKNOWN)
    assert undecayed.means == pytest.approx([0.299 - 0.3 * 0.3 / 2, 0.299 + 0.3 * 0.3 / 2])


def test_a_twin_that_is_further_on_moves_the_forecast():
    # Both have the variance (0.5 · 0.3)² + (0.2 · 0.8)² + 0.0009 = 0.049 in common, and 0.0009 of their own.
    # The twin gained one deviation more than the prior's 0.299, so the noise is as supposed.
    error = math.sqrt(0.0499)
    known = Gains(np.array([0.299 + error, np.nan]), np.array([1e-12, np.nan]))
    gains = predict_gains(two_trials(), np.zeros((2, 1)), known)
    assert gains.means[1] == pytest.approx(0.299 + error * 0.049 / 0.0499)
    assert gains.variances[1] == pytest.approx(0.0009)  # while none has finished, what they share cancels

    # Finished with just the prior's gain, it leaves the mean, and the noise is 4/5 of what was supposed.
    gains = predict_gains(two_trials(), np.zeros((2, 1)), Gains(np.array([0.299, np.nan]), np.array([0, np.nan])))
    shared, own = 0.0481 + 0.8 * 0.0009, 0.8 * 0.0009
    assert (gains.means[1], gains.variances[1]) == pytest.approx((0.299, shared - shared**2 / (shared + own) + own))


def test_a_high_rate_promises_nothing_where_the_rate_stays_constant():
    search = search_of(metric="loss", max_epochs=8, asha=False)
    feed(search, [1 + 1 / epoch for epoch in range(1, 9)], learning_rate=[2e-4] * 8)
    ahead, behind = search.next(), search.next()

    for epoch in (1, 2):
        search.report(ahead, {"loss": 0.9 + 1 / epoch, "learning_rate": 1e-3})
        search.report(behind, {"loss": 1 + 1 / epoch, "learning_rate": 1e-2})

    forecaster = search.planner.forecaster
    assert forecaster.forecast(ahead).cost < forecaster.forecast(behind).cost


def test_the_signals_of_a_power_law_and_of_a_slow_starter():
    search = search_of(metric="perplexity", max_epochs=64, asha=False)
    feed(search, [100 / math.sqrt(epoch) for epoch in range(1, 65)])
    feed(search, [100 * math.exp(-((epoch / 30) ** 2)) for epoch in range(1, 65)])
    rungs = search.planner.forecaster.rungs
    column = int(np.argmin(abs(rungs.levels - 16)))
    signals = signals_at(rungs, np.arange(2), column, Scale(np.ones(1)), 64)
    assert (signals.metric[0], signals.trend[0]) == pytest.approx((math.log(25), 0.5 * math.log(4)))
    assert signals.slow_start == pytest.approx([0, signals.blend[1] - signals.blend[0]], abs=1e-6)


def late_share_of_epochs(early_order_tells):
    """Of the last 20 of 50 random trials. Each runs at one level and then steps down to its end."""
    draw = random.Random(0)

    def curve(trial):
        early = draw.uniform(20, 30)
        return [early] * 7 + [early - 10 if early_order_tells else draw.uniform(10, 20)]

    trials = drive(search_of(max_epochs=8, search={"sampler": "random", "trials": 50}), curve)
    return sum(trial.epochs for trial in trials[30:]) / (20 * 8)


def test_it_prunes_hard_where_the_early_order_tells_and_little_where_it_does_not():
    assert late_share_of_epochs(early_order_tells=True) < 0.4
    assert late_share_of_epochs(early_order_tells=False) > 0.7


@pytest.mark.parametrize("sign", [1, -1])
def test_a_stop_gives_its_figures_in_the_metrics_own_terms(sign):
    search = search_of(metric="m", mode="min" if sign > 0 else "max", max_epochs=8)
    for level in (10, 10.1, 10.2, 30):
        trial = feed(search, [50 + sign * (level + 8 / epoch) for epoch in range(1, 9)])
    figures = re.fullmatch(r"after epoch \d, unlikely to beat \w+ (\S+): forecast (\S+) ± \S+", trial.reason)
    assert trial.state == "pruned"
    assert float(figures[1]) == 50 + sign * 11
    assert 11 < sign * (float(figures[2]) - 50) <= 38


def after_four_peers(**keys):
    search = search_of(**{"max_epochs": 16} | keys)
    for level in (1, 1.01, 1.02, 1.03):
        values = [level * (20 + 40 / epoch) for epoch in range(1, 17)]
        feed(search, values, perplexity=[value / 10 for value in values])
    return search


def test_perplexity_outweighs_an_early_wer():
    wers = [1.2 * (20 + 40 / epoch) for epoch in range(1, 17)]
    assert feed(after_four_peers(), wers, perplexity=[wer / 10 for wer in wers]).epochs == 2
    assert feed(after_four_peers(), wers, perplexity=[wer / 14 for wer in wers]).epochs > 8


def test_a_slow_starter_is_kept_while_it_speeds_up():
    search = search_of(metric="perplexity", max_epochs=27)
    for level in (2.25, 2.26, 2.27):
        feed(search, [3.4, 2.8] + [level] * 25)
    slow = [2.21 + 1.4 / (1 + math.exp(0.6 * (epoch - 7))) for epoch in range(1, 28)]
    assert feed(search, slow).state == "completed"
    assert feed(search, [3.3 + 0.3 / epoch for epoch in range(1, 28)]).state == "pruned"


@pytest.mark.parametrize("seed", range(4))
def test_a_trial_with_its_decay_ahead_gets_further_than_one_that_has_spent_it(seed):
    def after_three_decays():
        search = search_of(metric="perplexity", max_epochs=20, search={"seed": seed})
        for start in (1, 4, 8):
            rates = [min(1, (20 - epoch) / (20 - start)) for epoch in range(1, 21)]
            values = [18 + 10 / epoch + 5 * rate - start / 100 for epoch, rate in enumerate(rates, 1)]
            assert feed(search, values, learning_rate=rates).state == "completed"
        return search

    values = [18 + 10 / epoch + 5 for epoch in range(1, 21)]
    ahead = feed(after_three_decays(), values, learning_rate=[1] * 20)
    spent = feed(after_three_decays(), values, learning_rate=[1 / epoch**2 for epoch in range(1, 21)])

    assert spent.state == "pruned"
    assert ahead.epochs >= 10 > spent.epochs


@pytest.mark.parametrize(
    ("key", "choices", "reported"),
    [("training.num_train_epochs", [4, 16], {}), ("max_steps", [250, 1000], {}), ("x", [4, 16], {"step": 10})],
)
def test_progress_is_a_share_of_the_trials_own_length(key, choices, reported):
    search = search_of(max_epochs=16, space={key: {"choices": choices}}, search={"sampler": "grid"})
    for length in (4, 16):
        trial = search.next()
        search.report(trial, {"wer": 9} | reported | ({"total_steps": 10 * length} if reported else {}))
        assert search.planner.forecaster.rungs.curves[trial].progress().tolist() == [16 / length]


@pytest.mark.parametrize("values", [[0.0] * 4, [-3, -4, -5, -6], [1e300, 1e-300, 1, 1], [5, 0, -5, 0]], ids=str)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_finite_values_can_be_forecast(values):
    search = search_of(space=X | {"y": X["x"]}, search={"trials": 12})
    trials = drive(search, lambda trial: values if trial.number % 2 else [4, 3, 2, trial.params["x"]])
    assert len(trials) == 12
    assert not np.isnan(search.planner.forecaster.forecasts()[0]).any()


def test_the_length_of_a_part_of_the_run_is_not_the_runs():
    search = search_of(max_epochs=16, space={"warmup.epochs": {"choices": [2]}})
    search.report(trial := search.next(), {"wer": 9})
    assert search.planner.forecaster.rungs.curves[trial].progress().tolist() == [1]


@pytest.mark.parametrize(
    ("metric", "mode", "values"),
    [("wer", "min", [2.3, 2.4, 2.5, 1.65]), ("neg_bleu", "min", [-9, -8, -7, -20]), ("1_wer", "max", [0.9] * 3 + [1])],
)
def test_a_good_value_is_not_taken_for_a_ceiling(metric, mode, values):
    search = search_of(metric=metric, mode=mode, max_epochs=8)
    trials = [feed(search, [value] * 8, loss=[35] * 8) for value in values]
    assert trials[-1].state == "completed"


@pytest.mark.parametrize(("wers", "is_said"), [([110, 110, 110, 105], True), ([20, 21, 22, 90], False)])
def test_a_reason_says_when_its_figures_are_not_the_metrics(wers, is_said):
    search = search_of(max_epochs=8)
    trials = [feed(search, [wer] * 8, loss=[loss] * 8) for wer, loss in zip(wers, [1, 1.1, 1.2, 6], strict=True)]
    assert trials[-1].state == "pruned"
    assert ("wer has not begun to move" in trials[-1].reason) is is_said


def test_a_very_long_search_forecasts_only_some_trials_and_still_stops_a_poor_one(monkeypatch):
    monkeypatch.setattr("tuner.search.forecast.forecaster.MOST_POINTS", 4)
    search = search_of(search={"sampler": "random", "trials": 99})
    oldest = search.next()
    search.report(oldest, {"wer": 95})
    for number in range(40):
        feed(search, [20 + number + 10 / epoch for epoch in range(1, 5)])
    assert search.planner.forecaster.forecast(oldest).rivals <= 8
    assert not search.report(oldest, {"wer": 94}).goes_on


@pytest.mark.parametrize(("lag", "state"), [(2, "completed"), (8, "pruned")])
def test_a_warmup_that_cannot_be_seen_may_explain_some_lag(lag, state):
    search = search_of(max_epochs=16, space={"warmup": X["x"]})
    for offset in range(4):
        feed(search, [20 + offset + 60 / epoch for epoch in range(1, 17)])

    assert feed(search, [20 + 60 * lag / epoch for epoch in range(1, 17)]).state == state
