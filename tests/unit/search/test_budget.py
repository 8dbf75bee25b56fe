"""`search.trainings`, and the confirmation that it pays for."""

import dataclasses
import math
import shlex

import pytest

from tests.helpers.folders import begin
from tests.helpers.searches import drive, feed, search_of, write_project
from tuner.outcome.summary import summarize
from tuner.search.samplers.prior import rate_key
from tuner.search.search import Search
from tuner.space.load import load_space

RATE = {"type": "float", "low": 1e-5, "high": 1e-1, "log": True}
GRID = {"config": {"x": 0}, "space": {"x": {"choices": [1, 2, 3]}}, "asha": False, "confirm": True}


def start(folder, trainings=None, **keys):
    run, _, search = begin(folder, **GRID | {"search": {"sampler": "grid", "trainings": trainings}} | keys)
    return run, search


def curves(in_search, fresh=None, noise=0.1):
    def curve(trial):
        mean = (in_search if trial.seed is None else fresh or in_search)[trial.number]
        return [mean + noise * math.sin(7 * (trial.seed or 0) + trial.number)] * 4

    return curve


def test_a_plain_gain_is_confirmed_in_three_runs_of_one_challenger(tmp_path):
    run, search = start(tmp_path)
    drive(search, curves([50, 40, 25, 30]))
    result = summarize(run)
    assert [run.trial for run in result.confirmation.runs] == [2, 2, 0]
    assert (result.confirmation.verdict, result.best.trial) == ("better", 2)
    assert dataclasses.asdict(result.trainings) == {"search": 4, "confirmation": 3, "total": 7}


def test_the_challengers_lucky_run_in_the_search_is_no_part_of_its_gain(tmp_path):
    run, search = start(tmp_path)
    drive(search, curves([50, 60, 25, 30], fresh=[50, 60, 55, 30]))
    found = summarize(run).confirmation
    assert (found.verdict, found.winner) == ("better", 3)
    assert found.gain == pytest.approx(20, abs=0.2)
    assert 1 not in {run.trial for run in found.runs}


def test_nothing_is_confirmed_if_nothing_beat_the_baseline(tmp_path):
    run, search = start(tmp_path)
    drive(search, curves([20, 40, 25, 30]))
    assert not run.record.confirmations
    assert "no trial beat the baseline" in summarize(run).conclusion


def test_a_challenger_that_diverges_is_out_and_a_seed_that_is_ignored_proves_nothing(tmp_path):
    run, search = start(tmp_path / "diverges")
    drive(search, curves([50, 60, 25, 60], fresh=[50, 60, math.nan, 60]))
    assert (summarize(run).confirmation.verdict, summarize(run).best.trial) == ("worse", 0)
    run, search = start(tmp_path / "ignored")
    drive(search, curves([50, 60, 25, 60], noise=0))
    assert (summarize(run).confirmation.verdict, summarize(run).best.trial) == ("unclear", 0)
    assert len(run.record.confirmations) == 3


def test_the_next_challenger_gets_its_turn_when_the_first_falls_behind_or_breaks_down(tmp_path):
    for name, fresh in {"behind": [50, 40, 60, 30], "baseline diverges": [math.nan, 40, 70, 30]}.items():
        run, search = start(tmp_path / name)
        drive(search, curves([50, 40, 25, 30], fresh))
        assert summarize(run).best.trial == 3
        assert len(run.record.confirmations) == 5
    run, search = start(tmp_path / "no budget for it", trainings=7)
    drive(search, curves([50, 40, 25, 30], [50, 40, math.nan, 30]))
    assert summarize(run).conclusion.startswith("Confirm trial 3")


def test_a_constraint_holds_over_all_the_fresh_seeds(tmp_path):
    run, search = start(tmp_path, constraints={"ms": {"max": 10}})
    curve = curves([50, 60, 48, 60], fresh=[50, 60, 49, 60], noise=1)
    while trial := search.next():
        feed(search, curve(trial), trial, ms=[30 if trial.number == 2 and trial.seed == 3 else 9] * 4)
    assert summarize(run).best.trial == 0
    assert "Trial 2 is out" in summarize(run).conclusion


def test_more_seeds_can_be_set_where_the_file_says_true(tmp_path):
    assert load_space(write_project(tmp_path, **GRID), {"confirm.max_seeds": 25}).spec.confirm.max_seeds == 25


def test_a_short_baseline_does_not_let_in_a_trial_that_cannot_end():
    search = search_of(search={"trainings": 2}, config={"x": 0.5}, max_epochs=10, patience=2, asha=False)
    trials = drive(search, lambda trial: [9] * 10 if trial.number == 0 else [9 - epoch / 2 for epoch in range(10)])
    assert [trial.epochs for trial in trials] == [3, 10]


def test_with_several_workers_confirmation_starts_no_run_that_one_worker_would_not(tmp_path):
    curve = curves([50, 49, 48, 49.5], fresh=[50, 50, 48.5, 50], noise=1)
    alone, search = start(tmp_path / "one")
    drive(search, curve)
    together, search = start(tmp_path / "many")
    running = []
    while running := running + list(iter(search.next, None)):
        trial = running.pop()
        feed(search, curve(trial), trial)
    assert len(alone.record.confirmations) > 3
    assert summarize(together).confirmation == summarize(alone).confirmation


def test_too_small_a_budget_leaves_the_gain_unconfirmed_and_the_command_to_find_out_only_confirms(tmp_path, cli):
    keys = GRID | {"space": {"x": {"choices": [1, 2, 3, 4, 5, 6]}}, "search": {"sampler": "grid", "trainings": 3}}
    run, _, search = begin(tmp_path, **keys)
    drive(search, curves([50, 40, 25]))
    assert "Confirming takes at least 3 more trainings, and search.trainings leaves 0." in summarize(run).conclusion
    status = cli("status", run.path)[1]
    assert "3 of 3 trainings" in " ".join(status.split())
    assert ": ended" in status
    run, _, search = begin(tmp_path, **keys | {"search": {"sampler": "grid", "trainings": 6, "trials": 3}})
    drive(search, curves([50, 40, 25]))
    assert summarize(run).confirmation.verdict == "better"
    assert summarize(run).trainings.total == 6


def test_the_dry_run_opens_with_the_most_that_it_can_cost(tmp_path, cli):
    space = write_project(tmp_path, **GRID)
    out = cli("run", space, "--dry-run", "--trainings", "7.5")[1]
    assert shlex.split(out.splitlines()[0])[:5] == ["Costs", "at", "most", "7.5", "trainings"]


def test_a_training_that_never_ends_is_charged_for_it_and_is_then_stopped_in_time():
    search = search_of(search={"trainings": 4}, asha=False)
    trained = 0
    while trial := search.next():
        while (trained := trained + 1) and search.report(trial, {"wer": 1 / trained}).goes_on:
            pass
    assert [trial.epochs_spent for trial in search.record.trials] == [6, 4, 4]
    assert search.record.epochs_spent == trained


def test_many_workers_leave_budget_for_what_the_first_trials_show():
    search = search_of(search={"trainings": 8}, config={"x": 0.5})
    assert 2 <= len(list(iter(search.next, None))) <= 5


def test_a_lower_budget_after_a_kill_is_not_passed():
    search = search_of(search={"trainings": 8}, config={"x": 0.5})
    feed(search, [4, 3, 2, 1])
    search.report(search.next(), {"wer": 1})
    search.record.cut_off()
    search = Search(search_of(search={"trainings": 2}, config={"x": 0.5}).spec, search.record)
    assert search.next() is None
    assert search.record.trials[1].state == "pruned"


@pytest.mark.parametrize(
    ("key", "is_rate"), [("learning_rate", True), ("optim.lr", True), ("lr_decay", False), ("dropout_rate", False)]
)
def test_which_key_is_the_rate(key, is_rate):
    assert rate_key(search_of(space={key: RATE}).spec) == (key if is_rate else None)


def test_the_first_move_is_the_rate_toward_the_middle_and_evidence_overrules_the_prior():
    search = search_of(space={"lr": RATE}, config={"lr": 1e-4}, search={"trials": 14}, asha=False)
    trials = drive(search, lambda trial: [1 + (math.log10(trial.params["lr"]) + 1.2) ** 2] * 4)
    assert 3e-4 <= trials[1].params["lr"] < 1e-3
    assert min(trials, key=lambda trial: trial.cost).params["lr"] == pytest.approx(0.063, rel=0.5)


def test_a_trial_whose_own_last_epoch_is_the_budgets_last_is_whole():
    search = search_of(max_epochs=10, asha=False, search={"trainings": 4})
    trials = drive(search, lambda trial: [20 - trial.number - epoch for epoch in range(8)])
    assert [(trial.state, trial.epochs) for trial in trials] == [("completed", 8)] * 5


def test_a_program_that_was_cut_off_after_its_last_epoch_starts_again_only_if_a_whole_run_is_left(tmp_path):
    keys = {"train": None, "command": "t", "search": {"trainings": 1}}
    search = begin(tmp_path, **keys)[2]
    trial = search.next()
    for wer in (4, 3, 2, 1):
        search.report(trial, {"wer": wer})
    search = begin(tmp_path, **keys)[2]
    assert search.next() is None
    assert search.record.trials[0].state == "completed"


def test_a_limit_that_comes_while_configs_have_their_first_epochs_leaves_the_best_a_whole_run():
    search = search_of(max_epochs=12, config={"x": 0.9}, search={"trainings": 12, "epochs": 22})
    while trial := search.next():
        for epoch in range(trial.epochs + 1, 13):
            if not search.report(trial, {"wer": 50 * trial.params["x"] + 9 / epoch}, f"{trial.name}-{epoch}").goes_on:
                break
        else:
            search.finish(trial)
    assert any(trial.was_paused for trial in search.record.trials)
    assert min(search.record.trials, key=lambda trial: trial.params["x"]).state == "completed"
