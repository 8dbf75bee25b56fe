"""Which runs confirmation makes, and what it concludes from them."""

import math
import shlex

import pytest

import tuner
from tests.helpers.contests import Contest, Scores, about, steady
from tests.helpers.searches import drive, feed, write_project
from tuner.record.folder import RunFolder
from tuner.search.search import Search
from tuner.space.document import parse_overrides
from tuner.space.load import load_space
from tuner.views.outputs import Outputs

DIVERGES = [math.nan] * 20


def test_a_plain_gain_takes_two_runs_of_the_best_config_and_one_of_the_baseline(tmp_path):
    contest = Contest(tmp_path, steady(50), steady(40), steady(25))

    result = contest.finish()

    assert contest.seeds_by_trial == {2: 2, 0: 1}
    assert (result.confirmation.verdict, result.best.trial) == ("better", 2)
    assert result.conclusion.startswith("Raise x from 0 to 2. WER falls from 50 to 25. On 2 fresh seeds")


def test_nothing_is_confirmed_if_nothing_beat_the_baseline(tmp_path):
    contest = Contest(tmp_path, steady(20), steady(40))

    assert "no trial beat yours" in contest.finish().conclusion
    assert contest.seeds_by_trial == {}


def test_a_config_that_was_only_lucky_gives_way_to_the_next(tmp_path):
    contest = Contest(tmp_path, steady(50), Scores(in_search=25, fresh=about(60)), steady(30))

    found = contest.finish().confirmation

    assert (found.verdict, found.winner) == ("better", 2)
    assert found.gain == pytest.approx(20, abs=0.2)
    assert contest.seeds_by_trial[2] == 2
    assert contest.seeds_by_trial[1] <= 3


def test_the_baseline_stays_without_evidence_and_the_challenger_has_its_own_file(tmp_path):
    contest = Contest(tmp_path, steady(10), Scores(in_search=9, fresh=[9, 11, 9.7]), confirm={"seeds": 3})
    contest.finish()

    result = Outputs(contest.run, contest.retention).finish()

    assert result.confirmation.verdict == "unclear"
    assert result.conclusion.startswith("Keep your config. ")
    assert tuner.load_best(tmp_path)["x"] == 0
    assert "x: 1\n" in (tmp_path / "challenger_config.yaml").read_text()


def test_a_config_that_diverges_on_a_fresh_seed_is_out(tmp_path):
    result = Contest(tmp_path, steady(50), Scores(in_search=25, fresh=[25, math.nan])).finish()

    assert (result.confirmation.verdict, result.best.trial) == ("worse", 0)


def test_a_config_that_diverges_late_gives_way_to_one_that_was_behind_it(tmp_path):
    late = Scores(in_search=8, fresh=[9.5, 6.5, 10.5, math.nan])
    contest = Contest(tmp_path, steady(10), late, Scores(9, about(9, noise=1)), confirm={"max_seeds": 10})

    found = contest.finish().confirmation

    assert (found.verdict, found.winner) == ("better", 2)


def test_a_config_whose_mean_breaks_a_constraint_is_out(tmp_path):
    contest = Contest(tmp_path, steady(50), steady(40), constraints={"ms": {"max": 10}})

    while trial := contest.search.next():
        is_slow = trial.number == 1 and trial.seed == 2
        contest.train(trial, ms=[30 if is_slow else 9] * 4)

    assert contest.result.best.trial == 0
    assert "Trial 1 is out" in contest.result.conclusion


def test_a_baseline_that_collapses_on_a_fresh_seed_is_replaced_although_the_budget_ends_there(tmp_path):
    contest = Contest(tmp_path, Scores(in_search=14, fresh=[50]), steady(9), trainings=5)

    result = contest.finish()

    assert (result.confirmation.verdict, result.best.trial) == ("unclear", 1)
    assert "WER probably falls from 14 to 9. On 2 fresh seeds, it leads, but luck is not ruled out" in result.conclusion


def test_one_more_run_of_a_baseline_that_collapses_settles_it(tmp_path):
    contest = Contest(tmp_path, Scores(in_search=14, fresh=[50, 14.1]), steady(9))

    while contest.seeds_by_trial.get(0, 0) < 2:
        contest.train(contest.search.next())

    assert contest.result.confirmation.verdict == "better"


def test_a_baseline_that_diverges_gives_way_to_the_best_mean(tmp_path):
    contest = Contest(tmp_path, Scores(50, DIVERGES), Scores(in_search=25, fresh=about(70)), steady(30), steady(40))

    assert contest.finish().conclusion.startswith(
        "Raise x from 0 to 2. WER probably falls from 50 to 30. Your own config diverged"
    )
    assert contest.seeds_by_trial == {1: 2, 2: 2, 0: 1}


def test_a_baseline_that_diverges_once_still_beats_a_config_that_is_far_worse(tmp_path):
    baseline = Scores(in_search=1, fresh=[1.01, 1.02, math.nan])

    result = Contest(tmp_path, baseline, steady(5), confirm={"seeds": 3}).finish()

    assert (result.confirmation.verdict, result.best.trial) == ("worse", 0)
    assert "Your own config diverged or failed on a fresh seed." in result.conclusion


def test_the_next_config_is_named_if_the_first_diverges_and_the_budget_is_spent(tmp_path):
    contest = Contest(tmp_path, steady(50), Scores(25, DIVERGES), steady(30), trainings=6)

    conclusion = contest.finish().conclusion

    assert conclusion.startswith("Raise x from 0 to 2, if fresh seeds confirm it.")
    assert "Trial 1 diverged or failed on a fresh seed." in conclusion


# Your own numbers


def test_top_and_seeds_give_each_of_those_configs_and_the_baseline_those_seeds(tmp_path):
    contest = Contest(tmp_path, steady(9), steady(1), steady(2), steady(3), confirm={"top": 2, "seeds": 3})

    runs = contest.finish().confirmation.runs

    assert [(run.trial, run.seed) for run in runs] == [(trial, seed) for trial in (1, 2, 0) for seed in (1, 2, 3)]


def test_max_seeds_go_only_to_a_config_whose_verdict_is_open(tmp_path):
    open_, behind = Scores(9, about(9, noise=1.5)), Scores(9.5, about(12))
    contest = Contest(tmp_path, steady(10), open_, behind, confirm={"max_seeds": 10})

    contest.finish()

    assert contest.seeds_by_trial[1] > 3
    assert contest.seeds_by_trial[2] == 3


def test_max_seeds_that_is_given_later_only_raises_the_limit(tmp_path):
    contest = Contest(tmp_path, steady(50), steady(40), steady(25))
    contest.finish()

    contest.resume(confirm={"max_seeds": 20}).finish()

    assert contest.seeds_by_trial == {2: 2, 0: 1}


@pytest.mark.parametrize(("fresh", "verdict", "winner"), [([9, 8, 2], "better", 2), ([1, 8, 9], "worse", 0)])
def test_confirmation_that_is_added_later_resumes_and_picks_the_best_mean(tmp_path, fresh, verdict, winner):
    configs = [Scores(in_search, about(mean)) for in_search, mean in zip([fresh[0], 1.5, 1.6], fresh, strict=True)]
    contest = Contest(tmp_path, *configs, confirm=False)
    assert "rests on one run" in contest.finish().conclusion

    # One run ends, and the driver is killed in the next.
    contest.resume(confirm={"top": 2})
    contest.train(contest.search.next())
    contest.search.next()
    assert contest.result.confirmation is None

    result = contest.resume().finish()
    assert (result.confirmation.verdict, result.best.trial) == (verdict, winner)


def test_several_workers_start_no_run_that_one_worker_would_not(tmp_path):
    configs = steady(50), Scores(48, about(48.5, noise=2)), Scores(49, about(50, noise=1))
    alone, together = Contest(tmp_path / "one", *configs), Contest(tmp_path / "many", *configs)

    running = []
    while running := running + list(iter(together.search.next, None)):
        together.train(running.pop())

    assert together.result.confirmation == alone.finish().confirmation
    assert len(alone.result.confirmation.runs) > 3


@pytest.mark.parametrize(
    ("written", "given", "most"),
    [({"max_seeds": 2}, {}, 2), ({"max_seeds": 3}, {"confirm.seeds": 5}, 5), (True, {"confirm.max_seeds": 25}, 25)],
)
def test_the_most_seeds_follow_the_file_and_the_flags(tmp_path, written, given, most):
    assert load_space(write_project(tmp_path, confirm=written), given).spec.confirm.most_seeds == most


# Seeds


def test_no_fresh_seed_is_one_that_the_config_has_or_that_a_trial_said_it_had(tmp_path):
    contest = Contest(tmp_path, steady(50), steady(25), config={"x": 0, "seed": 2}, max_epochs=1)

    # The script has seed=1 written in, whatever its config says.
    while not (trial := contest.search.next()).is_confirmation:
        contest.search.report(trial, {"wer": 50 - 25 * trial.number}, torch_seed=1)
        contest.search.finish(trial)

    assert [trial.seed, contest.search.next().seed] == [3, 4]


def test_a_seed_on_which_every_config_repeats_its_trial_is_no_evidence(tmp_path):
    # Both owe their scores to the search's seed, which the first fresh seed turns out to be.
    baseline, lucky = Scores(in_search=11, fresh=[11, 9.9]), Scores(in_search=9, fresh=[9, 9.01])
    contest = Contest(tmp_path, baseline, lucky, trainings=5)

    assert contest.finish().confirmation is None


def test_a_training_that_ignores_its_seed_proves_nothing(tmp_path):
    contest = Contest(tmp_path, Scores(50, [50] * 10), Scores(25, [25] * 10))

    result = contest.finish()

    assert (result.confirmation.verdict, result.best.trial) == ("unclear", 0)
    assert "the seed did nothing" in result.conclusion
    assert contest.seeds_by_trial == {1: 2, 0: 1}


def test_another_seed_key_voids_the_runs(tmp_path):
    contest = Contest(tmp_path, Scores(50, [50] * 10), Scores(25, [25] * 10))
    contest.finish()

    assert contest.resume(confirm={"seed_key": "random_seed"}).result.confirmation is None


def test_a_small_spread_beside_a_huge_gain_is_no_unused_seed(tmp_path):
    contest = Contest(tmp_path, Scores(7.4521, [7.4523]), Scores(0.010843, [0.010865, 0.010863]))

    assert contest.finish().confirmation.verdict == "better"


def test_runs_that_seed_only_their_evaluation_and_begin_at_a_wer_of_100_are_no_repeats(tmp_path):
    contest = Contest(tmp_path, steady(65), steady(25), max_epochs=2)

    while trial := contest.search.next():
        for wer in (100, 65 - 40 * trial.number + (trial.seed or 0)):
            contest.search.report(trial, {"wer": wer}, torch_seed=42)
        contest.search.finish(trial)

    assert contest.result.confirmation.verdict == "better"


def test_a_config_that_is_flawless_on_every_seed_is_confirmed(tmp_path):
    contest = Contest(tmp_path, Scores(20, about(20, noise=1)), Scores(0, [0] * 10))

    assert contest.finish().confirmation.verdict == "better"


# Faults


def test_seeds_on_which_a_machine_failed_are_made_up_for(tmp_path):
    contest = Contest(tmp_path, steady(50), steady(25))

    found = contest.finish(lambda search, run: run.seed < 3 and search.lose(run, "its node went")).confirmation

    assert found.verdict == "better"
    assert [run.seed for run in found.runs if run.state == "completed"] == [3, 4, 3]


@pytest.mark.parametrize("hit", [{0}, {1}, {0, 1}])
def test_runs_that_are_all_lost_leave_the_result_of_the_search(tmp_path, hit):
    contest = Contest(tmp_path, steady(50), steady(25), confirm={"seeds": 2})

    result = contest.finish(lambda search, run: run.number in hit and search.lose(run, "pre-empted"))

    assert result.conclusion.startswith("Raise x from 0 to 1, if fresh seeds confirm it.")


@pytest.mark.parametrize(
    ("hit", "opening"), [({0, 1}, "Keep your config."), ({0}, "Raise x from 0 to 1. WER probably")]
)
def test_a_config_that_raises_on_a_fresh_seed_is_blamed(tmp_path, hit, opening):
    contest = Contest(tmp_path, steady(50), steady(25))

    result = contest.finish(lambda search, run: run.number in hit and search.fail(run, "broken"))

    assert result.conclusion.startswith(opening)


def test_a_run_that_outlasts_max_epochs_ends_confirmation_and_says_so(tmp_path):
    def trains_on(search, run):
        return feed(search, [1] * 6, run, step=range(1, 7), total_steps=[9] * 6)

    result = Contest(tmp_path, steady(50), steady(25)).finish(trains_on)

    assert (result.best.trial, result.confirmation) == (1, None)
    assert (
        "This rests on one run of each config. Confirmation stopped, as trial 1 seed 1 was cut short "
        "at max_epochs (4): it was at step 4 of 9."
    ) in result.conclusion


def test_an_errors_words_decide_nothing(tmp_path):
    contest = Contest(tmp_path, steady(50), steady(25), confirm=False)

    contest.search.fail(contest.search.next(), "cut short by a user's own script, which gave the very same curve")

    assert contest.finish().best.trial == 1


def test_an_unconfirmed_gain_is_called_so_and_comes_with_the_command_that_confirms_it(tmp_path, cli):
    keys = {"config": {"x": 0}, "space": {"x": {"choices": [1, 2, 3]}}, "search": {"sampler": "grid"}, "asha": False}
    space = load_space(write_project(tmp_path / "a b", **keys), {"config.name": "it's 1e-5", "search.trials": 3})
    (tmp_path / "run").mkdir()
    run = RunFolder.begin(tmp_path / "run", space)
    drive(Search(run.spec, run.record), lambda trial: [9 - trial.number] * 4)

    lines = cli("status", "run")[1].splitlines()
    assert lines[1] == "Raise x from 0 to 2, if fresh seeds confirm it. WER fell from 9 to 7 in one run."
    assert lines[2] == "This rests on one run of each config. Finding out takes up to 7 more trainings."
    assert lines[3].startswith("The search cost 3 trainings")

    # The command starts confirmation, and no new trial.
    _, verb, file, _, out, *flags = shlex.split(lines[4].removeprefix("To find out: "))
    again = RunFolder.begin(tmp_path / out, load_space(file, parse_overrides(flags[1::2])))
    assert verb == "run"
    assert Search(again.spec, again.record).next().label == "trial 2 seed 1"
