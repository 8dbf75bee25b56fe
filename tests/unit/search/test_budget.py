"""`search.trainings`: what is reserved, charged, held back and released."""

import dataclasses
import shlex

import pytest

from tests.helpers.contests import Contest, steady
from tests.helpers.folders import begin
from tests.helpers.searches import drive, feed, search_of, write_project
from tuner.record.events import Reported, Started, TrialId
from tuner.search.search import Search


def train_with_checkpoints(search, value_of):
    while trial := search.next():
        for epoch in range(trial.epochs + 1, search.spec.max_epochs + 1):
            if not search.report(trial, {"wer": value_of(trial, epoch)}, f"{trial.name}-{epoch}").goes_on:
                break
        else:
            search.finish(trial)
    return search.record.trials


def test_the_summary_counts_the_search_and_its_confirmation_apart(tmp_path):
    result = Contest(tmp_path, steady(50), steady(40), steady(25)).finish()

    assert dataclasses.asdict(result.trainings) == {"search": 3, "confirmation": 3, "total": 6, "pilots": 0}


def test_what_is_held_back_confirms_the_winner(tmp_path):
    contest = Contest(tmp_path, steady(50), *map(steady, [40, 25, 10, 5]), trainings=6)

    result = contest.finish()

    assert (len(result.trials), result.confirmation.verdict) == (3, "better")


def test_what_is_held_back_goes_to_the_search_if_there_is_nothing_to_confirm(tmp_path):
    contest = Contest(tmp_path, steady(20), *map(steady, [30, 40, 50, 60, 70, 80]), trainings=6)

    assert dataclasses.asdict(contest.finish().trainings) == {"search": 6, "confirmation": 0, "total": 6, "pilots": 0}


def test_what_a_plain_verdict_leaves_goes_to_the_search(tmp_path):
    # A quarter of the budget is held back, and the verdict takes three runs of those five.
    contest = Contest(tmp_path, steady(50), *map(steady, range(20, 49)), trainings=20)

    assert dataclasses.asdict(contest.finish().trainings) == {"search": 17, "confirmation": 3, "total": 20, "pilots": 0}


def test_two_close_trials_do_not_eat_into_the_confirmation():
    search = search_of(max_epochs=8, config={"x": 0.1}, search={"trainings": 6}, confirm=True)

    train_with_checkpoints(
        search, lambda trial, epoch: 2 - min(trial.params["x"], 0.3) + 1 / epoch + (trial.seed or 0) / 1e3
    )

    assert len(search.record.confirmations) == 3
    assert search.record.epochs_spent > 5 * 8


def test_runs_that_end_early_are_priced_by_their_own_length():
    # Patience ends each run after 3 of its 12 epochs, so 2 trainings pay for 8 runs: 5 trials, and 3 to confirm.
    search = search_of(max_epochs=12, patience=2, asha=False, config={"x": 0}, search={"trainings": 2}, confirm=True)

    drive(search, lambda trial: [9 - trial.number + (trial.seed or 0) / 100] * 12)

    assert (len(search.record.trials), len(search.record.confirmations)) == (5, 3)


def test_a_short_baseline_does_not_let_in_a_trial_that_cannot_end():
    search = search_of(search={"trainings": 2}, config={"x": 0.5}, max_epochs=10, patience=2, asha=False)

    trials = drive(search, lambda trial: [9] * 10 if trial.is_baseline else [9 - epoch / 2 for epoch in range(10)])

    assert [trial.epochs for trial in trials] == [3, 10]


@pytest.mark.parametrize(
    ("run", "trainings"), [({}, 1), ({"share": 1 / 16, "epochs": 4}, 1 / 16), ({"origin": "past"}, 0)]
)
def test_a_run_is_charged_by_its_share_of_the_data_and_a_past_one_is_free(run, trainings):
    search = search_of()

    trial = search.record.add(Started(TrialId(0), {"x": 0.5}, **run))
    for epoch in (1, 2, 3, 4):
        search.record.add(Reported(trial.id, epoch, {"wer": 1}))

    assert search.planner.ledger.trainings_spent().total == trainings


def test_too_small_a_budget_leaves_the_gain_unconfirmed_until_it_is_raised(tmp_path, cli):
    contest = Contest(tmp_path, steady(50), *map(steady, [40, 25, 60, 70]), trainings=3)

    assert "Finding out takes up to 7 more trainings." in contest.finish().conclusion
    status = " ".join(cli("status", tmp_path)[1].split())
    assert "3 of 3 trainings" in status
    assert ": ended" in status

    result = contest.resume(search={"sampler": "grid", "trainings": 6}).finish()
    assert (result.confirmation.verdict, result.trainings.total) == ("better", 6)


def test_the_dry_run_opens_with_the_most_that_it_can_cost(tmp_path, cli):
    out = cli("run", write_project(tmp_path, config={"x": 0}, confirm=True), "--dry-run", "--trainings", "7.5")[1]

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


def test_a_trial_whose_own_last_epoch_is_the_budgets_last_is_complete():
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


def test_several_configs_get_their_first_epochs_before_the_best_is_finished():
    search = search_of(max_epochs=16, config={"x": 0.9}, search={"trainings": 3})

    _, *trials = train_with_checkpoints(search, lambda trial, epoch: 50 * trial.params["x"] + 9 / epoch)

    assert len(trials) > 4
    assert [trial for trial in trials if trial.is_finished] == [min(trials, key=lambda trial: trial.params["x"])]


def test_a_limit_that_comes_while_configs_have_their_first_epochs_lets_the_best_finish():
    search = search_of(max_epochs=12, config={"x": 0.9}, search={"trainings": 12, "epochs": 22})

    trials = train_with_checkpoints(search, lambda trial, epoch: 50 * trial.params["x"] + 9 / epoch)

    assert any(trial.was_paused for trial in trials)
    assert min(trials, key=lambda trial: trial.params["x"]).state == "completed"


def test_one_trial_that_runs_out_of_patience_does_not_make_every_run_look_cheap():
    search = search_of(max_epochs=20, patience=2, asha=False, config={"x": 0}, search={"trainings": 3})
    feed(search, [40] * 20)

    # However many workers are free, all that starts can end.
    trials = list(iter(search.next, None))
    for epoch in range(1, 21):
        assert all(search.report(trial, {"wer": 30 - epoch - trial.number}).goes_on for trial in trials)
    assert trials


def test_a_retry_does_not_take_what_is_held_back(tmp_path):
    contest = Contest(tmp_path, steady(50), steady(25), steady(60), search={"sampler": "grid", "trainings": 6})
    contest.train(contest.search.next())
    contest.train(contest.search.next())

    # The third trial loses its worker half-way, and has no checkpoint.
    lost = contest.search.next()
    for _ in range(2):
        contest.search.report(lost, {"wer": 60})
    contest.search.lose(lost, "its node went")

    assert contest.finish().confirmation.verdict == "better"
    assert lost.cause == "out of budget"
