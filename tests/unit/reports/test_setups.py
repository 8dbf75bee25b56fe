"""The search compares what a trial trains with to what it asked for, and to the other trials."""

import pytest

from tests.helpers.searches import feed, search_of, space_of
from tuner.outcome.summary import summarize
from tuner.record.folder import RunFolder
from tuner.record.setup import DataFingerprint, Setup
from tuner.search.budget import Ledger
from tuner.search.search import Search
from tuner.space.load import load_space

RATE = {"lr": {"type": "float", "low": 1e-4, "high": 1, "log": True}}
PROGRAM = {"train": None, "command": "python p.py", "metric": "eval_loss", "config": {"lr": 0.01}, "space": RATE}
PROGRAM |= {"asha": False}


def rows(name, count=100):
    return DataFingerprint(count, name)


def setup_of(trial, **facts):
    usual = {"values": {"lr": [trial.params["lr"]]}, "epochs": 4, "train": rows("train"), "dev": {"": rows("dev")}}
    return Setup(**usual | {"batch": 8, "versions": {"transformers": "5.0"}} | facts)


def train(search, **facts):
    trial = search.next()
    assert search.setup_checks.changes(trial, setup_of(trial, **facts)) == []
    assert search.set_up(trial, setup_of(trial, **facts)).goes_on
    return feed(search, [trial.params["lr"] + 1 / epoch for epoch in range(1, 5)], trial)


def open_search(folder, accepts_changes=False, **keys):
    run = RunFolder.begin(folder, load_space(space_of(**PROGRAM | keys)))
    return run, Search(run.spec, run.record, accepts_changes=accepts_changes)


def test_a_rate_that_is_written_in_ends_the_search_before_the_second_training(tmp_path):
    _, search = open_search(tmp_path)
    baseline, second = search.next(), search.next()
    assert search.set_up(baseline, setup_of(baseline)).goes_on

    assert not search.set_up(second, setup_of(second, values={"lr": [0.01]})).goes_on

    assert baseline.has_ended  # which was training beside it
    assert search.next() is None
    result = summarize(RunFolder.read(tmp_path))
    assert result.best is None
    assert f"lr does not reach its trainer, which has 0.01 where trial 1 asks for {second.params['lr']}" in (
        result.conclusion
    )


@pytest.mark.parametrize("is_scaled", [False, True])
def test_a_first_trial_with_another_rate_waits_for_the_second_to_show_whether_rates_arrive(is_scaled):
    search = search_of(**PROGRAM)
    baseline = search.next()
    assert not search.set_up(baseline, setup_of(baseline, values={"lr": [0.04]})).goes_on

    second = search.next()
    rate = 4 * second.params["lr"] if is_scaled else 0.04
    assert search.set_up(second, setup_of(second, values={"lr": [rate]})).goes_on == is_scaled

    assert search.next() is (baseline if is_scaled else None)
    assert search.record.epochs_spent == 0


def test_a_rate_may_be_for_the_second_of_two_trainings():
    search = search_of(**PROGRAM)
    for _ in range(2):
        trial = search.next()
        assert search.set_up(trial, setup_of(trial, values={"lr": [0.5]}, epochs=2)).goes_on
        assert search.set_up(trial, setup_of(trial, training=1, epochs=2)).goes_on
        assert feed(search, [trial.params["lr"] + 1 / epoch for epoch in range(1, 5)], trial).is_finished


def test_a_dev_set_that_is_drawn_anew_ends_the_search_and_a_training_set_does_not():
    search = search_of(**PROGRAM)
    train(search)
    train(search, train=rows("another sample"))
    train(search, train=rows("a third"))
    other = search_of(**PROGRAM)
    train(other)

    trial = other.next()
    decision = other.set_up(trial, setup_of(trial, dev={"": rows("another split")}))

    assert "its dev set differs from that of trial 0" in decision.reason
    assert trial.voids_the_search


@pytest.mark.parametrize(("metric", "goes_on"), [("eval_loss", False), ("eval_wer", True)])
def test_another_tokenizer_changes_a_loss_but_not_an_error_rate(metric, goes_on):
    keys = {"metric": metric, "config": {"lr": 0.01, "model": "a"}, "space": RATE | {"model": {"choices": ["a", "b"]}}}
    search = search_of(**PROGRAM | keys, search={"enqueue": [{"model": "b"}]})
    train(search)

    trial = search.next()
    setup = setup_of(trial, train=rows("encoded otherwise"), dev={"": rows("encoded otherwise")})

    assert search.setup_checks.changes(trial, setup) == []
    assert search.set_up(trial, setup).goes_on == goes_on


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"train": rows("edited")}, "the rows of the training set"),
        ({"dev": {"": rows("dev", 99)}}, "the rows of the dev set"),
        ({"batch": 16}, "the total batch: was 8, now 16"),
        ({"versions": {"transformers": "5.1"}}, "transformers: was 5.0, now 5.1"),
    ],
)
def test_what_has_changed_since_the_last_driver_is_named_until_it_is_accepted(tmp_path, facts, words):
    train(open_search(tmp_path)[1])

    search = open_search(tmp_path)[1]
    trial = search.next()
    assert search.setup_checks.changes(trial, setup_of(trial, **facts)) == [words]

    train(open_search(tmp_path, accepts_changes=True)[1], **facts)
    train(open_search(tmp_path)[1], **facts)


def test_a_dev_set_that_follows_the_seed_stops_confirmation_and_keeps_the_search(tmp_path):
    run, search = open_search(tmp_path, confirm=True, search={"trials": 2, "enqueue": [{"lr": 0.001}]})
    train(search)
    train(search)

    again = search.next()
    search.set_up(again, setup_of(again, dev={"": rows("of a fresh seed")}))

    assert search.next() is None
    conclusion = summarize(run).conclusion
    assert conclusion.startswith("Lower lr from 1e-2 to 1e-3, if fresh seeds confirm it.")
    assert "Confirmation stopped" in conclusion


def test_a_probe_can_stop_a_trial_but_is_not_its_score():
    search = search_of(**PROGRAM)
    trial = search.next()
    for value, origin in [(3, "probe"), (2, "own"), (1, "probe"), (2.5, "added")]:
        search.report(trial, {"eval_loss": value}, origin=origin)
    assert trial.value == 1

    search.finish(trial)

    assert (trial.value, trial.best_epoch) == (2, 2)


def test_a_whole_training_is_billed_as_one_although_max_epochs_is_higher():
    search = search_of(**PROGRAM, max_epochs=16, search={"trainings": 3})
    while trial := search.next():
        feed(search, [trial.params["lr"] + 1 / epoch for epoch in range(1, 5)], trial)

    assert [trial.epochs for trial in search.record.trials] == [4, 4, 4]
    assert Ledger(search.spec, search.record).trainings_spent().total == 3


def test_a_refusal_that_was_overruled_stays_so(tmp_path):
    search = open_search(tmp_path)[1]
    train(search)
    trial = search.next()
    assert not search.set_up(trial, setup_of(trial, values={"lr": [0.01]})).goes_on

    train(open_search(tmp_path, accepts_changes=True)[1], values={"lr": [0.01]})

    assert train(open_search(tmp_path)[1], values={"lr": [0.01]}).is_finished


def test_a_trial_that_cannot_resume_keeps_its_epochs_if_the_budget_cannot_start_it_over():
    search = search_of(**PROGRAM, search={"trainings": 2})
    train(search)
    trial = search.next()
    for value in (0.3, 0.2, 0.1):
        search.report(trial, {"eval_loss": value})

    assert not search.rewind(trial, 0, difference="the next batch").goes_on

    assert (trial.state, trial.cause, trial.value) == ("pruned", "out of budget", 0.1)
