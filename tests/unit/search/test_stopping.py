import json
import math

import pytest

from tests.helpers.searches import feed, search_of, shared
from tuner.curves import Goal
from tuner.search.forecast.curve import progress
from tuner.search.ranking import ranked

OVERFIT = [81.9, 74.0, 61.1, 52.0, 48.5, 46.2366, 47.5, 46.9, 49.0, 40.0]


@pytest.mark.parametrize("source", ["made", "real"])
def test_patience_stops_an_overfitting_run_which_wins_by_its_best_epoch(source):
    values = OVERFIT
    if source == "real":
        history = json.loads(shared("runs/whisper_tiny_overfit.json").read_text())["log_history"]
        values = [row["eval_wer"] for row in history if "eval_wer" in row]
    search = search_of(max_epochs=20, patience=3)
    steady, overfit = feed(search, [47.0] * 20), feed(search, values)
    assert overfit.state == "converged"
    assert overfit.epochs == 9
    assert overfit.best_epoch == 6
    assert round(overfit.value, 4) == 46.2366
    assert ranked(search.spec, search.record.trials) == [overfit, steady]


def stop_epoch(goal, values, rates=None):
    reports = [{"m": value} | ({"learning_rate": rates[i]} if rates else {}) for i, value in enumerate(values)]
    return next((epoch for epoch in range(1, len(values) + 1) if goal.out_of_patience(reports[:epoch])), None)


def test_patience_by_mode_delta_and_warmup():
    assert stop_epoch(Goal("m", "max", 2), [1, 2, 3, 3, 2, 9]) == 5
    assert stop_epoch(Goal("m", "min", 2, 0.5), [9, 8.9, 8.8, 1]) == 3
    assert stop_epoch(Goal("m", "min", 2, 0.5), [9, 8.7, 8.4, 8.1, 7.8]) is None  # small gains add up
    assert stop_epoch(Goal("m", "min", 0), [1, 2, 3]) is None
    rates = [1, 2, 3, 4, 4, 4, 4]
    assert stop_epoch(Goal("m", "min", 2), [5] * 7, rates) == 6
    assert stop_epoch(Goal("m", "min", 2, warmup_aware=False), [5] * 7, rates) == 3


def test_progress_counts_warmup_by_its_share_of_the_peak():
    assert progress([1, 2, 3, 4, 3, 2], None, 12).tolist() == [0.125, 0.5, 1.125, 2, 3, 4]
    assert progress([1, 2], 4, 12).tolist() == [0.125, 0.5]
    for peak in (None, 1000):
        assert progress([1, 2], peak, 8).tolist() == [0.0625, 0.25]  # as if warmup took the whole run
    assert progress([4, 3, 2], 5, 12).tolist() == [1, 2, 3]


def with_peers(**keys):
    search = search_of(max_epochs=12, **{"asha": {"grace_epochs": 2}} | keys)
    for offset in range(3):
        feed(search, [value + offset for value in range(80, 20, -5)], learning_rate=[1] * 12, perplexity=[9] * 12)
    return search


@pytest.mark.parametrize(("aware", "state"), [(True, "completed"), (False, "pruned")])
def test_a_good_trial_with_a_long_warmup_survives_unless_the_rule_is_plain_asha(aware, state):
    values, rates = [98, 92, 80, 66, 55, 45, 36, 30, 25, 21, 18, 15], [1, 2, 3, 4, 5, 6, 6, 6, 6, 6, 6, 6]
    assert feed(with_peers(warmup_aware=aware), values, learning_rate=rates).state == state


def test_a_poor_trial_stops_at_the_first_rung_unless_asha_is_off_or_it_is_the_baseline():
    assert feed(with_peers(), [95] * 12).epochs == 2
    assert feed(with_peers(asha=False), [95] * 12).state == "completed"
    search = search_of(config={"x": 0.5})
    baseline = search.next()
    for _ in range(4):
        feed(search, [4, 3, 2, 1])
    assert feed(search, [99] * 4, baseline).state == "completed"


def test_perplexity_decides_while_wer_sits_at_100():
    search = search_of(asha={"grace_epochs": 2})
    for wer, perplexity in [(100, 50), (100, 60), (101, 70)]:
        feed(search, [wer] * 4, perplexity=[perplexity] * 4)
    assert feed(search, [120] * 4, perplexity=[10] * 4).state == "completed"
    assert feed(search, [100] * 4, perplexity=[90] * 4).state == "pruned"


@pytest.mark.parametrize("fault", [math.nan, math.inf, -math.inf, "raises"])
def test_a_faulty_trial_leaves_the_rungs_and_cannot_win(fault):
    search = search_of(asha={"grace_epochs": 1})
    for _ in range(3):
        trial = search.next()
        assert search.report(trial, {"wer": 1}).goes_on
        if fault == "raises":
            search.fail(trial, "ValueError")
        else:
            assert not search.report(trial, {"wer": fault}).goes_on
        assert trial.state == ("failed" if fault == "raises" else "diverged")
        assert trial.value == 1
    sound = [feed(search, [value] * 4) for value in (50, 51, 90)]
    assert [trial.state for trial in sound] == ["completed", "completed", "pruned"]
    assert ranked(search.spec, search.record.trials) == sound


def test_a_pruned_trial_wins_only_where_none_finished():
    search = with_peers()
    pruned = feed(search, [95] * 12)
    pruned.best_report["wer"] = 1.0
    assert ranked(search.spec, search.record.trials)[0].state == "completed"
    assert ranked(search.spec, [pruned]) == [pruned]


def test_reports_without_the_metric_and_past_the_end_are_no_epochs():
    search = search_of(max_epochs=2)
    trial = search.next()
    for metrics in ({"lr": 0.5}, {"eval/wer": 9}, {"loss": 1}, {"eval/wer": 8}, {"eval/wer": 1}):
        assert search.report(trial, metrics).goes_on
    search.finish(trial)
    assert trial.state == "completed"
    assert trial.epochs == 2
    assert trial.value == 8
    assert trial.reports[0]["lr"] == 0.5
    silent = search.next()
    search.report(silent, {"loss": 1, "cer": 2})
    search.finish(silent)
    assert silent.state == "failed"
    assert silent.reason == "never reported 'wer', only loss, cer"
