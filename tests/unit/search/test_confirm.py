import math
import shlex

import pytest

import tuner
from tests.helpers.folders import begin
from tests.helpers.searches import drive, feed, write_project
from tuner.outcome.summary import summarize
from tuner.record.events import Ended, Reported, Started, TrialId
from tuner.record.folder import RunFolder
from tuner.search.search import Search
from tuner.space.document import parse_overrides
from tuner.space.load import load_space
from tuner.space.spec import ConfirmSettings
from tuner.views.outputs import Outputs


def test_with_one_candidate_the_interval_is_the_paired_t():
    found = compare({0: [10, 11, 12], 1: [9, 9, 9]})
    assert found.verdict == "unclear"
    assert found.gain == 2
    assert found.winner == 1
    assert found.interval == pytest.approx((2 - 4.3027 / math.sqrt(3), 2 + 4.3027 / math.sqrt(3)), abs=1e-3)
    assert found.seeds_needed == 4


def test_a_config_that_diverges_on_any_seed_is_out():
    found = compare({0: [5, 5], 1: [1, math.inf], 2: [4, 4.1]})
    assert found.challenger == 2
    assert found.winner == 2
    assert compare({0: [5, 5], 1: [1, math.inf]}).verdict == "worse"


KEYS = {
    "config": {"x": 0, "seed": 1},
    "space": {"x": {"choices": [1, 2, 3]}},
    "search": {"sampler": "grid"},
    "asha": False,
}


@pytest.mark.parametrize(("fresh", "verdict", "winner"), [([9, 8, 2], "better", 2), ([1, 8, 9], "worse", 0)])
def test_confirmation_can_be_added_later_resumes_and_picks_the_best_mean(tmp_path, fresh, verdict, winner):
    run, _, search = begin(tmp_path, **KEYS)
    drive(search, lambda trial: [[9, 1, 2, 3][trial.number]] * 4)
    assert summarize(run).best.trial == 1
    assert "rests on one run" in summarize(run).conclusion

    def curve(trial):
        return [fresh[trial.number] + (trial.seed * trial.number % 3) / 10] * 4

    run, _, search = begin(tmp_path, confirm={"top": 2}, **KEYS)
    feed(search, curve(first := search.next()), first)
    search.next()  # and is cut off
    assert summarize(run).confirmation is None
    run, _, search = begin(tmp_path, confirm={"top": 2}, **KEYS)
    drive(search, curve)
    result = summarize(run)
    assert result.confirmation.verdict == verdict
    assert result.best.trial == winner
    assert result.best.config["x"] == winner
    assert [(r.trial, r.seed) for r in result.confirmation.runs] == [(t, seed) for t in (1, 2, 0) for seed in (2, 3, 4)]
    assert len(result.trials) == 4
    assert run.spec.trial_config({"x": 1}, 3)["seed"] == 3


def test_a_worse_config_never_replaces_the_baseline():
    found = compare({0: [1, 1.01, math.inf], 1: [5, 5.02, 5.01]})
    assert found.verdict == "worse"
    assert found.winner == 0


def test_only_finished_trials_are_confirmed_and_a_seed_without_effect_is_pointed_out(tmp_path):
    keys = KEYS | {"asha": {}}
    run, _, search = begin(tmp_path, confirm={}, **keys)
    drive(search, lambda trial: [[2, 1, 8, 9][trial.number]] * 4)
    assert {rerun.trial for rerun in summarize(run).confirmation.runs} == {0, 1}
    assert "Every seed gave the same value" in summarize(run).conclusion
    assert summarize(begin(tmp_path, confirm={"seed_key": "random_seed"}, **keys)[0]).confirmation is None


def test_the_risks_of_all_looks_and_candidates_add_up_to_five_percent():
    assert 3 * sum(SeedPlan(3, 10, 3).tail(look) for look in range(3, 11)) == pytest.approx(0.05)


def confirmed(folder, fresh, **settings):
    """`fresh` has each trial's values on the seeds from 2 on. It is resumed before every run."""
    while True:
        run, retention, search = begin(folder, confirm={"top": 3} | settings, **KEYS)
        if (trial := search.next()) is None:
            return Outputs(run, retention).finish()
        seed = trial.seed
        feed(search, [fresh[trial.number][seed - 2] if seed else [9, 1, 2, 3][trial.number]] * 4, trial)


def test_seeds_go_only_to_contenders_whose_verdict_is_open(tmp_path):
    fresh = {0: [10] * 10, 1: [9, 8, 9, 8, 9, 8, 9, 8, 9, 8], 2: [11, 12, 10], 3: [1, math.nan, 1]}
    result = confirmed(tmp_path, fresh, max_seeds=10)
    assert [sum(run.trial == trial for run in result.confirmation.runs) for trial in fresh] == [6, 6, 3, 3]
    assert result.conclusion.startswith("Change to trial 1's config. ")
    assert not (tmp_path / "challenger_config.yaml").exists()


def test_a_contender_that_diverges_late_gives_way_to_one_that_it_had_pushed_out(tmp_path):
    steady = [9, 8, 9, 8, 9, 8, 9, 8, 9, 8]
    fresh = {0: [10] * 10, 1: [8.5, 7.5, 8.5, math.nan], 2: steady, 3: [11, 12, 10]}
    found = confirmed(tmp_path, fresh, max_seeds=10).confirmation
    assert found.verdict == "better"
    assert found.winner == 2


def test_the_baseline_stays_without_evidence_and_the_challenger_has_its_own_file(tmp_path):
    result = confirmed(tmp_path, {0: [10] * 3, 1: [11, 12, 10], 2: [9, 11, 9.7], 3: [12] * 3})
    assert result.confirmation.verdict == "unclear"
    assert result.best.trial == 0
    assert tuner.load_best(tmp_path)["x"] == 0
    assert "x: 2\n" in (tmp_path / "challenger_config.yaml").read_text()
    assert result.conclusion.startswith("Keep your config. ")


def test_an_unconfirmed_gain_is_called_so_and_comes_with_the_command_that_confirms_it(tmp_path, cli):
    space = load_space(write_project(tmp_path / "a b", **KEYS), {"config.name": "it's 1e-5", "search.trials": 3})
    (tmp_path / "run").mkdir()
    run = RunFolder.begin(tmp_path / "run", space)
    drive(Search(run.spec, run.record), lambda trial: [9 - trial.number] * 4)
    lines = cli("status", "run")[1].splitlines()
    assert lines[1] == "Confirm trial 2 before you change your config."
    assert "an unconfirmed gain of 2 " in lines[2]
    _, verb, file, _, out, *flags = shlex.split(lines[-2].removeprefix("To find out: "))
    again = RunFolder.begin(tmp_path / out, load_space(file, parse_overrides(flags[1::2])))
    assert verb == "run"
    assert Search(again.spec, again.record).next().label == "trial 2 seed 2"


def test_max_seeds_below_the_usual_three_is_kept_to(tmp_path):
    assert load_space(write_project(tmp_path, confirm={"max_seeds": 2})).spec.confirm.most_seeds == 2


def test_more_seeds_can_be_asked_of_a_space_that_has_max_seeds(tmp_path):
    assert (
        load_space(write_project(tmp_path, confirm={"max_seeds": 3}), {"confirm.seeds": 5}).spec.confirm.most_seeds == 5
    )


def with_faults(folder, fault, **settings):
    """Trial 1 is clearly the best. `fault` may end a confirmation run, and says if it did."""
    run, _, search = begin(
        folder, confirm={"top": 1} | settings, **KEYS | {"search": {"sampler": "grid", "retries": 0}}
    )
    while trial := search.next():
        seed = trial.seed
        if not (seed and fault(search, trial)):
            feed(search, [[9, 1, 2, 3][trial.number] + (seed or 0) * trial.number / 100] * 4, trial)
    return summarize(run)


@pytest.mark.parametrize(
    ("fault", "winner", "opening"),
    [
        (lambda search, trial: search.fail(trial, "broken"), 0, "Keep your config."),
        (lambda search, trial: search.lose(trial, "pre-empted"), 0, "Keep your config."),
        (lambda search, trial: trial.number == 0 and search.lose(trial, "pre-empted"), 0, "Keep your config."),
        (lambda search, trial: trial.number == 0 and search.fail(trial, "broken"), 1, "Change to trial 1's config, as"),
    ],
)
def test_a_confirmation_that_compared_nothing_replaces_only_a_baseline_that_failed(tmp_path, fault, winner, opening):
    result = with_faults(tmp_path, fault)
    assert result.best.trial == winner
    assert result.conclusion[: len(opening)] == opening
    assert "Every seed gave" not in result.conclusion


def test_a_confirmation_run_that_outlasts_max_epochs_ends_confirmation_and_says_so(tmp_path):
    def trains_on(search, trial):
        return feed(search, [1] * 6, trial, step=range(1, 7), total_steps=[9] * 6)

    result = with_faults(tmp_path, trains_on)
    assert (result.best.trial, result.confirmation) == (1, None)
    assert (
        "This rests on one run of each config. Confirmation stopped, as trial 1 seed 2 was cut short "
        "at max_epochs (4): it was at step 4 of 9."
    ) in result.conclusion


@pytest.mark.parametrize(
    ("fresh", "constraints", "challenger"),
    [
        ({2: [2.1, 2.2, 2.3], 1: [10.1, 10.3, 10.2, 10.4]}, {}, 1),  # trial 1 took the lead, and the seeds were raised
        ({1: [1.1, 1.2, 1.3], 2: [10.1, 10.3, 10.2, 10.4]}, {"size": {"max": 5}}, 2),  # a new limit put trial 1 out
    ],
)
def test_a_search_of_format_2_keeps_the_verdict_of_its_last_contenders(tmp_path, fresh, constraints, challenger):
    run, _, search = begin(tmp_path, **KEYS | {"confirm": False, "constraints": constraints})
    while trial := search.next():
        feed(search, [[9, 1, 2, 3][trial.number]] * 4, trial, size=[[1, 9, 1, 1][trial.number]] * 4)
        trial.format = 2
    for number, values in (fresh | {0: [9.1, 9.2, 9.3, 9.4]}).items():
        for seed, value in enumerate(values, 2):
            run_id = TrialId(number, seed)
            run.record.add(Started(run_id, run.record.trials[number].params))
            run.record.add(Reported(run_id, 1, {"wer": value}))
            run.record.add(Ended(run_id, "completed", ""))
    spec = run.spec.model_copy(update={"confirm": ConfirmSettings(top=1, seeds=4)})
    found = conclude(spec, run.record).confirmation
    assert (found.verdict, found.challenger, found.winner) == ("worse", challenger, 0)
    assert missing_trials(spec, run.record) == []


def test_an_errors_words_decide_nothing(tmp_path):
    run, _, search = begin(tmp_path, **KEYS)
    search.fail(search.next(), "cut short by a user's own script, which gave the very same curve")
    drive(search, lambda trial: [trial.params["x"]] * 4)
    assert summarize(run).best.trial == 1


def test_seeds_on_which_a_machine_failed_are_made_up_for(tmp_path):
    result = with_faults(tmp_path, lambda search, trial: trial.seed < 4 and search.lose(trial, "gone"), max_seeds=10)
    assert result.confirmation.verdict == "better"
    assert max(run.seed for run in result.confirmation.runs) == 6
