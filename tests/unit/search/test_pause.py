"""Pausing and promotion, and crashes that are the config's fault."""

import math
from types import SimpleNamespace

import pytest

from tests.helpers.folders import begin
from tests.helpers.searches import feed, search_of
from tuner.masking import Masker
from tuner.outcome.summary import summarize
from tuner.record.events import TrialId
from tuner.runtime.protocol import Assignment
from tuner.runtime.worker.attempt import Attempt
from tuner.search.pruners.base import Action
from tuner.search.search import MOST_PAUSED
from tuner.views.crashes import crash_patterns


def value(level, epoch):
    return level * (20 + 40 / epoch)


def one_epoch(search, level, trial=None, **options):
    trial = trial or search.next()
    epoch = trial.epochs + 1
    return trial, search.report(trial, {"wer": value(level, epoch)}, f"{trial.name}-{epoch}", **options)


def two_leaders(**keys):
    search = search_of(**{"max_epochs": 8} | keys)
    return search, [one_epoch(search, level)[0] for level in (1, 1.01)]


def test_a_trial_that_is_behind_is_paused_and_promoted_once_the_leaders_are_out():
    search, leaders = two_leaders()
    trial, decision = one_epoch(search, 1.5)
    assert decision.action == Action.PAUSE
    assert trial.state == "paused"
    assert "unlikely to beat" in trial.reason
    assert search.next().number == 3
    search.report(leaders[0], {"wer": math.nan})
    assert search.next() == trial
    assert trial.state == "running"
    assert trial.epochs == 1
    assert trial.reason == ""


def test_once_a_resume_has_proved_to_be_another_training_no_trial_is_paused():
    search, leaders = two_leaders()
    search.rewind(leaders[1], 0, difference="the model")
    one_epoch(search, 1.01, leaders[1])

    assert one_epoch(search, 1.5)[1].action != Action.PAUSE


@pytest.mark.parametrize("keys", [{"warmup_aware": False}, {"asha": False}, {}])
def test_nothing_is_paused_under_other_rules_or_without_a_checkpoint_to_go_on_from(keys):
    search, _ = two_leaders(**keys)
    expected = Action.CONTINUE if "asha" in keys else Action.STOP
    assert one_epoch(search, 3, can_resume=bool(keys))[1].action is expected
    assert search.report(search.next(), {"wer": value(3, 1)}).action is expected


def test_few_trials_are_paused_at_once_and_the_worst_are_given_up():
    search, _ = two_leaders(search={"trials": 99})
    behind = []
    for index in range(MOST_PAUSED + 3):
        behind.append(one_epoch(search, 1.5 + index / 10)[0])
        one_epoch(search, 1)  # or new trials would be no better than the paused ones
    assert [trial.state for trial in behind] == ["paused"] * MOST_PAUSED + ["pruned"] * 3


@pytest.mark.parametrize("budget", [{"trials": 3}, {"epochs": 3}])
def test_what_is_still_paused_at_the_end_is_pruned(budget):
    search, leaders = two_leaders(search=budget)
    paused = one_epoch(search, 3)[0]
    for leader in leaders:
        assert search.next() is None
        assert paused.state == "paused"
        feed(search, [value(1, epoch) for epoch in range(2, 9)], leader)
    assert search.next() is None
    assert not search.planner.has_work()
    assert paused.state == "pruned"
    assert "unlikely to beat" in paused.reason


def test_a_paused_trial_keeps_its_checkpoint_through_a_resume(tmp_path):
    (saved := tmp_path / "saved").mkdir()
    run, retention, search = begin(tmp_path / "run", max_epochs=8)
    for number, level in enumerate((1, 1.01, 1.5)):
        retention.store.put(saved, f"trial_{number:04d}-1")
        one_epoch(search, level)
    run, retention, search = begin(tmp_path / "run", max_epochs=8)
    assert [trial.state for trial in summarize(run).trials] == ["running", "running", "paused"]
    search.fail(search.next(), "broken")
    search.fail(search.next(), "broken")
    assert search.next().checkpoints == {1: "trial_0002-1"}
    assert "trial_0002-1" in retention.store.names()


def test_a_trainer_that_saves_after_its_report_is_paused_at_the_save():
    search = search_of(max_epochs=8)
    whole = search.next()  # it shows that every epoch has its save
    for epoch in range(1, 9):
        search.report(whole, {"wer": value(1, epoch)})
        search.report(whole, {}, f"{whole.name}-{epoch}")
    search.finish(whole)
    for level in (1.01, 1.5):
        trial = search.next()
        assert search.report(trial, {"wer": value(level, 1)}).goes_on
        decision = search.report(trial, {}, f"{trial.name}-1")
    assert decision.action == Action.PAUSE
    assert trial.checkpoints == {1: "trial_0002-1"}


def test_a_resume_pauses_no_trial_that_would_start_over(tmp_path):
    search = begin(tmp_path, max_epochs=8)[2]
    for level in (1.5, 1, 1.01):
        one_epoch(search, level, can_resume=False)
    assert [trial.state for trial in begin(tmp_path, max_epochs=8)[0].record.trials] == ["pruned", "cut off", "cut off"]


@pytest.mark.parametrize("asks_first", [True, False])
def test_only_a_function_that_asks_before_its_first_report_can_resume(tmp_path, asks_first):
    job = SimpleNamespace(masker=Masker({}), spec=SimpleNamespace(metric="wer", command=None))
    libraries = SimpleNamespace(torch_seed=lambda: None)
    process = SimpleNamespace(job=job, scratch=tmp_path, libraries=libraries, new_modules=list)
    attempt = Attempt(process, Assignment(TrialId(0), {}, None))
    steps = [attempt.last_checkpoint, lambda: attempt.report({"parameters": 5}, None)]
    for step in [*(steps if asks_first else steps[::-1]), lambda: attempt.report({"wer": 1}, None)]:
        attempt.go_on()
        step()
    assert list(attempt.messages.queue)[-1].can_resume is asks_first


@pytest.mark.parametrize(
    ("crashes", "blamed"), [([1, 1, 1], True), ([1, 0, 1], False), ([1, 1, 0], False), ([1], False)]
)
def test_a_config_is_blamed_only_if_it_crashes_again_and_again(crashes, blamed):
    search = search_of(search={"retries": len(crashes) - 1})
    for crashed in crashes:
        search.lose(trial := search.next(), "killed", bool(crashed))
    assert trial.state == "failed"
    assert trial.blamed == blamed


@pytest.mark.parametrize("seed", range(3))
def test_the_sampler_leaves_a_region_that_crashes_and_the_parameter_is_named(seed):
    space = {"size": {"type": "int", "low": 8, "high": 512, "log": True}, "x": {"type": "float", "low": 0, "high": 1}}
    search = search_of(max_epochs=1, space=space, search={"trials": 30, "seed": seed})
    while trial := search.next():
        if trial.params["size"] > 200:
            search.lose(trial, "killed", crashed=True)
        else:
            feed(search, [30 - 2 * math.log(trial.params["size"]) + (trial.params["x"] - 0.3) ** 2], trial)
    assert 1 <= sum(trial.state == "failed" for trial in search.record.trials) <= 6
    assert "size above" in next(crash_patterns(search.spec, search.record.trials))
