"""A search whose values change nothing ends, and names no winner. Honest ties go on."""

import pytest

from tests.helpers.folders import begin
from tests.helpers.searches import drive, feed
from tuner.outcome.summary import summarize
from tuner.search.search import Search

RATES = {"lr": {"type": "float", "low": 1e-5, "high": 1e-2, "log": True}}
CLIPS = {"clip": {"choices": [1, 2, 3, 4, 5, 6]}}


def result_of(folder, curve, **keys):
    run, _, search = begin(folder, **{"asha": False, "search": {"trials": 6}, "max_epochs": 3} | keys)
    drive(search, curve)
    return summarize(run)


@pytest.mark.parametrize(
    ("keys", "curve", "trials"),
    [
        ({"space": RATES, "metric": "loss"}, [3, 2, 1], 2),
        ({"space": RATES, "max_epochs": 6}, [6, 5, 4, 3, 2, 1], 2),
        ({"space": RATES}, [3, 2, 1], 4),
        ({"space": CLIPS}, [3, 2, 1], 4),
        ({"space": {"clip": {"choices": [1, 2]}}, "metric": "loss"}, [3, 2, 1], 2),
        ({"space": RATES, "metric": "loss", "max_epochs": 1}, [0.3], 4),
    ],
)
def test_the_very_same_curve_ends_the_search(tmp_path, keys, curve, trials):
    result = result_of(tmp_path / "run", lambda trial: curve, **keys)
    assert result.best is None
    assert len(result.trials) == trials
    assert "do not reach the training" in result.conclusion


@pytest.mark.parametrize(
    ("space", "curve"),
    [
        (RATES, lambda trial: [100, 100, 100]),
        (CLIPS, lambda trial: [3, 2, 1 + trial.params["clip"] / 10]),
        (RATES, lambda trial: [3, 2, 1] if trial.number else [4, 3, 2]),
    ],
    ids=["nothing is learnt yet", "only the end differs", "one differs"],
)
def test_a_tie_does_not(tmp_path, space, curve):
    result = result_of(tmp_path / "run", curve, space=space)
    assert result.best
    assert [trial.state for trial in result.trials] == ["completed"] * 6


def test_nor_does_an_evaluation_before_training(tmp_path):
    run, _, search = begin(tmp_path, space=RATES, metric="loss", asha=False)
    for trial in [search.next() for _ in range(5)]:
        search.report(trial, {"loss": 3.21, "epoch": 0})
    assert [trial.state for trial in run.record.trials] == ["running"] * 5


@pytest.mark.parametrize("second", [[100, 98, 60, 25], [100, 98, 80, 45]], ids=["at first", "to the end"])
def test_nor_do_two_error_counts_that_agree_by_chance(tmp_path, second):
    curves = {1e-3: [100, 98, 80, 45], 3e-3: second}

    result = result_of(
        tmp_path, lambda trial: curves[trial.params["lr"]], space={"lr": {"choices": [*curves]}}, max_epochs=4
    )

    assert result.best.value == second[-1]


def test_accepting_changes_overrules_the_check_for_good(tmp_path):
    keys = {"space": RATES, "metric": "loss", "max_epochs": 3, "asha": False, "search": {"trials": 6}}
    run, _, search = begin(tmp_path, **keys)
    drive(search, lambda trial: [3, 2, 1])

    feed(Search(run.spec, run.record, accepts_changes=True), [3, 2, 1])
    trials = drive(Search(run.spec, run.record), lambda trial: [3, 2, 1])

    assert [trial.state for trial in trials] == ["completed"] * 6
