"""A run that the user has made already costs nothing, if it is of the same training."""

import pytest

from tests.helpers.rates import RateSearch, bowl
from tuner.errors import InputError


def stated(rate, best=1e-3, **others):
    return {"params": {"lr": rate} | others, "value": bowl(rate, best)}


def test_a_past_run_with_the_baselines_values_is_the_baseline(tmp_path):
    result = RateSearch(tmp_path, search={"past_runs": [stated(1e-4)]}).finish()

    assert (result.baseline.value, result.confirmation.verdict) == (bowl(1e-4, 1e-3), "better")
    assert result.trainings.search == 1
    assert result.trainings.total < 1.8


def test_a_past_baseline_that_is_right_costs_only_pilots(tmp_path):
    result = RateSearch(tmp_path, best=1e-4, search={"past_runs": [stated(1e-4, best=1e-4)]}).finish()

    assert result.trainings.total == result.trainings.pilots < 0.8
    assert "was not trained again" in result.conclusion


def test_a_past_run_at_the_pilots_rate_is_not_trained_again(tmp_path):
    result = RateSearch(tmp_path, search={"past_runs": [stated(1e-3), stated(1e-4)]}).finish()

    assert (result.baseline.trial, result.best.params, result.trainings.search) == (0, {"lr": 1e-3}, 0)


def test_a_run_of_another_training_cannot_win(tmp_path):
    result = RateSearch(tmp_path, search={"past_runs": [stated(1e-4, rows=99) | {"value": 0.1}]}).finish()

    assert min(trial.value for trial in result.trials) > 1


def test_a_resumed_search_takes_a_past_run_once(tmp_path):
    search = RateSearch(tmp_path, search={"past_runs": [stated(1e-4)]})
    before = search.finish()
    search.resume()

    assert search.finish() == before


@pytest.mark.parametrize(
    ("entry", "words"),
    [(stated(1e-4, row=1), "row is neither searched nor in `config`"), ("missing-folder", "missing-folder")],
)
def test_a_bad_entry_is_named(tmp_path, entry, words):
    with pytest.raises(InputError, match=words):
        RateSearch(tmp_path, search={"past_runs": [entry]})


def test_a_stated_value_that_is_corrected_does_not_live_on(tmp_path):
    RateSearch(tmp_path, search={"past_runs": [stated(1e-4) | {"value": 0.23}]}).finish()

    with pytest.raises(InputError, match=r"had a run with the value 0\.23"):
        RateSearch(tmp_path, search={"past_runs": [stated(1e-4)]})


def test_a_baseline_is_trained_where_its_past_run_lacks_a_constrained_value(tmp_path):
    class Limited(RateSearch):
        def reports(self, run):
            return [report | {"memory": 1} for report in super().reports(run)]

    keys = {"constraints": {"memory": {"max": 5}}, "search": {"past_runs": [stated(1e-4, best=1e-4)]}}

    assert Limited(tmp_path, best=1e-4, **keys).finish().best.params == {"lr": 1e-4}
