"""Hearing the learning rate, and what patience makes of warmup and of a metric at its ceiling."""

import pytest

from tests.helpers.searches import feed, space_of
from tuner.curves import Goal
from tuner.rates import in_warmup, is_rate, rates_of, rising_epochs
from tuner.record.record import Record
from tuner.search.search import Search
from tuner.space.load import load_space

RATES = [
    "LR",
    "train/lr",
    "train/learning_rate",
    "LearningRate",
    "lr-AdamW",
    "lr-Adam-1/no_decay",
    "optim0_lr0",
    "lr_0",
]
OTHERS = [
    "lr_decay",
    "max_lr",
    "lr-AdamW-momentum",
    "lr-SGD/pg1-weight_decay",
    "error_rate",
    "clr",
    "learning_rate_min",
]


def listening(**keys):
    notes = []
    spec = load_space(space_of(**keys)).spec
    return Search(spec, Record(spec.goal), say=notes.append), notes


def test_which_names_are_rates():
    assert list(filter(is_rate, RATES + OTHERS)) == RATES


def test_the_highest_group_counts_and_a_gap_takes_the_last_rate():
    reports = [{}, {"lr/pg1": 0, "lr/pg2": 2}, {}, {"lr/pg1": 0.3, "lr/pg2": 3}]
    assert rates_of(reports) == [2, 2, 2, 3]
    assert rates_of([{"lr": 0.0}, {"lr": 0.0}]) == []


def test_a_rounded_warmup_is_a_warmup():
    rates = [round(4e-4 * min(epoch / 10, 1), 4) for epoch in range(1, 14)]  # 0, 1, 1, 2, 2, 2, 3, 3, 4, 4, ...
    assert [in_warmup(rates[:epochs], 4e-4) for epochs in range(1, 14)] == [True] * 8 + [False] * 5
    # Without the config's peak, the first stair cannot be told from the end of a warmup. The later ones can.
    assert [in_warmup(rates[:epochs], None) for epochs in range(4, 14)] == [True] * 8 + [False] * 2
    assert rising_epochs(rates) == 9
    assert not in_warmup([1e-3] * 2, None)
    assert not in_warmup([1e-3] * 4, 5e-3)  # a constant that is not the config's


def test_a_rate_on_an_earlier_line_is_read_and_its_absence_is_noted_once():
    search, notes = listening()
    trial = search.next()
    for epoch in range(1, 4):
        search.report(trial, {"lr-AdamW": epoch / 10})
        search.report(trial, {"wer": 9})
    assert search.planner.forecaster.rungs.curves[trial].rates() == [0.1, 0.2, 0.3]
    assert notes == []
    for keys, count in [({}, 1), ({"asha": False}, 0)]:
        search, notes = listening(**keys)
        feed(search, [4, 3, 2, 1])
        feed(search, [4, 3, 2, 1])
        assert ["No learning rate is reported" in note for note in notes] == [True] * count


@pytest.mark.parametrize(
    ("metric", "values", "stops_at"),
    [
        ("wer", [100] * 9, 7),
        ("eval_wer", [1.0, 1.3] + [1.0] * 7, 7),
        ("bleu", [0] * 9, 7),
        ("chrf", [0] * 9, 7),
        ("chrf", [0.3] + [0] * 8, 7),
        ("accuracy", [0.25] * 9, 7),
        ("accuracy", [0.1] + [0.9] * 8, 4),
        ("wer", [60] * 9, 3),
        ("wer", [0.6] * 9, 3),
        ("wer", [30] + [1.0] * 8, 4),  # one percent
    ],
)
def test_patience_follows_perplexity_while_the_metric_is_at_its_ceiling(metric, values, stops_at):
    goal = Goal(metric, "min" if "wer" in metric else "max", patience=2)
    perplexities = [90, 80, 70, 60, 50, 50, 51, 50, 52]
    reports = [{metric: value, "perplexity": second} for value, second in zip(values, perplexities, strict=True)]
    assert next(epoch for epoch in range(1, 10) if goal.out_of_patience(reports[:epoch])) == stops_at


def test_a_function_that_goes_on_reporting_is_stopped_two_epochs_past_the_end():
    search, _ = listening(asha=False)
    for _ in range(2):
        trial = search.next()
        assert [search.report(trial, {"wer": 9 - epoch}).goes_on for epoch in range(1, 7)] == [True] * 5 + [False]
        assert trial.state == "completed"
        assert trial.epochs == 4
        assert trial.value == 5
        assert trial.reason == "stopped 2 epochs past max_epochs (4)"
