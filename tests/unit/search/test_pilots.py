"""Pilots find the rate, whole runs check it, and `trainings: auto` ends once little is left to gain."""

import itertools
import math

import pytest

from tests.helpers.rates import RATE, RateSearch, bowl
from tuner.space.pilot import pilot_config
from tuner.views.time_left import seconds_left


class Counted(RateSearch):
    """Its bowl is steep, and a pilot has this many updates."""

    def __init__(self, folder, updates, **keys):
        super().__init__(folder, **keys)
        self.updates = updates

    def reports(self, run):
        total = self.updates if run.is_pilot else 16 * self.updates
        curve = [20 * (report["loss"] - 2 - run.is_pilot) + 5 for report in super().reports(run)]
        return [{"loss": loss, "step": total * n / 4, "total_steps": total} for n, loss in enumerate(curve, 1)]


def rates_of(runs):
    return [run.params["lr"] for run in runs]


def test_a_plain_gain_costs_the_baseline_the_winner_and_a_few_pilots(tmp_path):
    result = RateSearch(tmp_path).finish()

    assert [trial.params["lr"] for trial in result.trials] == [1e-4, pytest.approx(1e-3, rel=0.2)]
    assert (result.best.trial, result.confirmation.verdict, result.confirmation.runs) == (1, "better", [])
    # Each pilot is charged a sixteenth, and is listed apart from the trials.
    assert result.trainings.pilots == len(result.pilots) / 16
    assert result.trainings.total == 2 + result.trainings.pilots < 2.8


def test_the_time_left_counts_no_whole_runs_while_pilots_may_settle_the_verdict(tmp_path):
    search = RateSearch(tmp_path)
    ticks = itertools.count()
    search.record.clock = lambda: next(ticks)  # an epoch takes a second
    while (run := search.search.next()).seed is None:
        search.train(run)

    assert run.is_pilot
    assert seconds_left(search.run.spec, search.record) < 4


def test_a_config_that_is_right_is_trained_only_once(tmp_path):
    result = RateSearch(tmp_path, best=1e-4).finish()

    assert (len(result.trials), result.best.trial) == (1, 0)
    assert result.conclusion.startswith("Keep your config.")
    assert "about what you have" in result.conclusion


def test_whole_runs_overrule_the_pilots_and_the_search_looks_between(tmp_path):
    result = RateSearch(tmp_path, best=3e-4, best_of_pilots=2e-3).finish()

    assert result.best.params["lr"] == pytest.approx(4.5e-4, rel=0.2)
    assert "the whole runs overrule them" in result.conclusion


def test_pilots_look_on_both_sides_of_a_rate_that_sits_at_chance(tmp_path):
    class Cliff(RateSearch):
        def reports(self, run):
            return [{"loss": 9 - 0.01 * epoch} for epoch in range(4)] if run.params["lr"] > 2e-5 else bowl_of(run)

    search = Cliff(tmp_path, best=1e-5)
    bowl_of = super(Cliff, search).reports

    assert search.finish().best.params["lr"] < 2e-5


def test_a_pilot_cannot_win_however_well_it_scores(tmp_path):
    class Flattering(RateSearch):
        def reports(self, run):
            return [{"loss": report["loss"] - 2 * run.is_pilot} for report in super().reports(run)]

    result = Flattering(tmp_path).finish()

    assert min(pilot.value for pilot in result.pilots) < result.best.value == result.trials[1].value


def test_pilots_go_by_the_held_out_loss_where_the_metric_is_noise(tmp_path):
    class Speech(RateSearch):
        def reports(self, run):
            wer = 100 + 1e3 * run.params["lr"] if run.is_pilot else 20 * bowl(run.params["lr"], self.best)
            return [{"wer": wer, "eval_loss": report["loss"]} for report in super().reports(run)]

    result = Speech(tmp_path, metric="wer").finish()

    assert {pilot.scored_by for pilot in result.pilots} == {"eval_loss"}
    assert result.best.params["lr"] == pytest.approx(1e-3, rel=0.2)


def test_without_pilots_auto_triples_the_rate_while_that_helps(tmp_path):
    result = RateSearch(tmp_path, pilot=False, confirm=False).finish()

    assert result.pilots == []
    assert rates_of(result.trials) == [1e-4, 3e-4, 9e-4, 2.7e-3]


def test_pilots_that_fail_leave_the_search_to_whole_trials(tmp_path):
    class NoPilots(RateSearch):
        def train(self, run):
            return self.search.fail(run, "too few rows") if run.is_pilot else super().train(run)

    result = NoPilots(tmp_path).finish()

    assert [pilot.state for pilot in result.pilots] == ["failed"]
    assert result.best.params["lr"] == 9e-4


@pytest.mark.parametrize("trainings", [1, 2, 2.2, 2.5, 3, 6])
def test_pilots_never_pass_a_budget_or_take_what_the_winner_needs(tmp_path, trainings):
    result = RateSearch(tmp_path, search={"trainings": trainings}).finish()

    assert trainings - 1 < result.trainings.total <= trainings
    assert (len(result.trials) > 1) == (trainings >= 2)


def test_a_larger_budget_goes_on_to_the_other_keys_near_the_pilots_rate(tmp_path):
    keys = {"config": {"lr": 1e-4, "rows": 1600, "warmup_ratio": 0.1}, "search": {"trainings": 8}, "confirm": False}
    space = {"lr": RATE, "warmup_ratio": {"type": "float", "low": 0, "high": 0.5}}
    result = RateSearch(tmp_path, space=space, **keys).finish()

    assert {pilot.params["warmup_ratio"] for pilot in result.pilots} == {0.1}
    assert len({trial.params["warmup_ratio"] for trial in result.trials}) > 3
    assert all(3e-4 < rate < 3e-3 for rate in rates_of(result.trials[1:]))


def test_a_search_that_is_killed_after_any_run_ends_with_the_same_answer(tmp_path):
    undisturbed = RateSearch(tmp_path / "a").finish()
    search = RateSearch(tmp_path / "b")
    while search.search.next():  # which is lost with its driver
        search.resume()
        search.train(search.search.next())
        search.resume()

    assert search.finish() == undisturbed


def test_scaled_keys_stay_whole_and_what_is_off_stays_off(tmp_path):
    config = {"lr": 1e-4, "rows": 1000, "warmup_steps": 5, "max_steps": -1, "data": {"share": 0.8}}
    spec = RateSearch(tmp_path, config=config, pilot={"scale": ["rows", "warmup_steps", "max_steps", "data.share"]})

    scaled = {"rows": 62, "warmup_steps": 1, "data": {"share": 0.05}}
    assert pilot_config(spec.run.spec, config) == config | scaled


# The verdict


def test_a_gain_in_doubt_gets_whole_runs_on_fresh_seeds(tmp_path):
    class Shallow(RateSearch):
        def reports(self, run):
            lift = 0 if run.is_pilot or run.params["lr"] == 1e-4 else 0.275
            return [{"loss": report["loss"] + lift} for report in super().reports(run)]

    result = Shallow(tmp_path).finish()

    assert (result.confirmation.verdict, len(result.confirmation.runs)) == ("better", 2)


def test_a_gain_that_hundreds_of_seeds_would_not_show_is_as_good_as_none(tmp_path):
    class Level(RateSearch):
        def reports(self, run):
            return super().reports(run) if run.is_pilot else [{"loss": 2 - run.params["lr"] / n} for n in (4, 3, 2, 1)]

    search = Level(tmp_path)
    result = search.finish()

    assert (result.best.trial, result.trainings.confirmation) == (0, 0)
    assert "as good as equal" in result.conclusion
    assert not any("find out" in text for text in search.steps)


def test_quiet_pilots_do_not_make_a_small_gain_plain(tmp_path):
    class Quiet(RateSearch):
        """Whole runs learn far more than pilots, and the best is ahead by a hundredth of that."""

        def reports(self, run):
            lift = 4 if run.is_pilot else 0.25 * (run.params["lr"] > 1e-4)
            return [{"loss": report["loss"] + lift} for report in super().reports(run)]

    assert Quiet(tmp_path, noise=1e-4, confirm=False).finish().confirmation.verdict == "unclear"


def test_a_seed_that_does_nothing_is_no_evidence(tmp_path):
    result = RateSearch(tmp_path, noise=0).finish()

    assert (result.confirmation.verdict, result.trainings.confirmation) == ("unclear", 0)
    assert "the seed did nothing" in result.conclusion


def test_a_pilot_that_diverges_on_another_seed_sends_the_winner_to_whole_runs(tmp_path):
    class Fragile(RateSearch):
        def reports(self, run):
            return [{"loss": math.nan}] if run.is_pilot and run.seed else super().reports(run)

    assert Fragile(tmp_path).finish().confirmation.runs


@pytest.mark.parametrize(("updates", "tried"), [(8, 1.2e-3), (400, 9e-3)])
def test_pilots_of_a_handful_of_updates_are_not_followed_all_the_way_up(tmp_path, updates, tried):
    assert Counted(tmp_path, updates, best=9e-3).finish().trials[1].params["lr"] == pytest.approx(tried, rel=0.1)


@pytest.mark.parametrize("pilot", [{"scale": ["rows"]}, False])
def test_rates_that_are_listed_a_decade_apart_are_walked_too(tmp_path, pilot):
    space = {"lr": {"choices": [1e-5, 1e-4, 1e-3, 1e-2, 1e-1]}}

    assert RateSearch(tmp_path, best=1e-2, space=space, pilot=pilot).finish().best.params == {"lr": 1e-2}


@pytest.mark.parametrize(("metric", "of"), [("dev_clean_loss", float), ("eval_wiki_ppl", math.exp), ("wer", math.exp)])
def test_a_training_loss_beside_the_metric_decides_nothing(tmp_path, metric, of):
    class Both(RateSearch):
        def reports(self, run):
            training = bowl(run.params["lr"], 3e-2)
            return [{metric: of(report["loss"]), "loss": training} for report in super().reports(run)]

    result = Both(tmp_path, metric=metric).finish()

    assert result.best.params["lr"] == pytest.approx(1e-3, rel=0.2)
    assert result.confirmation.verdict == "better"


def test_noise_that_is_only_guessed_calls_no_gain_too_small(tmp_path):
    class Accuracy(RateSearch):
        def reports(self, run):
            if run.is_pilot:
                return [{"eval_loss": report["loss"], "pilot_share": 1 / 16} for report in super().reports(run)]
            return [{"accuracy": 0.954 + 0.008 * (run.params["lr"] > 5e-4) + 1e-4 * (run.seed or 0)}] * 4

    assert Accuracy(tmp_path, metric="accuracy", mode="max").finish().confirmation.verdict == "better"


def test_a_budget_for_the_rate_alone_stays_near_the_pilots_and_repeats_nothing(tmp_path):
    rates = rates_of(RateSearch(tmp_path, search={"trainings": 8}, confirm=False).finish().trials[1:])

    assert len(set(rates)) == len(rates) > 4
    assert all(3e-4 < rate < 3e-3 for rate in rates)


def test_pilots_at_the_end_of_a_range_do_not_call_the_config_right(tmp_path):
    result = RateSearch(tmp_path, space={"lr": RATE | {"high": 1.3e-4}}).finish()

    assert "where its range ends" in result.conclusion


@pytest.mark.parametrize(("updates", "rates"), [(4, [1e-4, 3.3e-5]), (400, [1e-4])])
def test_pilots_of_very_few_updates_do_not_clear_the_users_rate(tmp_path, updates, rates):
    assert rates_of(Counted(tmp_path, updates, best=3e-5, best_of_pilots=1e-4).finish().trials) == rates
