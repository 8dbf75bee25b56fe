"""Which reports are epochs: those past `max_epochs`, saves without the metric, and repeats after a restore."""

import pytest

from tests.helpers.folders import Driver
from tests.helpers.searches import search_of
from tuner.views.outputs import Outputs


@pytest.mark.parametrize(
    ("keys", "reports"),
    [
        ({"max_epochs": 1}, [{}] * 4),
        ({"train": None, "command": "true"}, [{}] * 6),
        ({}, [{"step": step, "total_steps": 9} for step in range(1, 10)]),
        ({}, [{"epoch": step / 3} for step in range(1, 10)]),
        ({}, [{"epoch": epoch} for epoch in range(1, 6)]),
        ({}, [{"lr": 1 / epoch} for epoch in range(1, 10)]),
        ({"config": {"x": 0.5, "num_train_epochs": 9}}, [{}] * 9),
    ],
)
def test_a_run_that_max_epochs_cuts_short_gives_no_verdict(tmp_path, keys, reports):
    driver = Driver(tmp_path, **keys)
    trial = driver.search.next()
    if all(driver.search.report(trial, {"wer": 1} | report).goes_on for report in reports):
        driver.search.finish(trial)
    assert driver.search.next() is None
    result = Outputs(driver.run, driver.retention).finish()
    assert result.best is None
    assert result.conclusion.startswith("There is no result, as max_epochs")
    assert Driver(tmp_path, **keys | {"max_epochs": 9}).search.next().number == 0


def test_a_last_evaluation_is_no_sign_of_a_longer_run_and_is_forgotten_on_a_retry():
    search = search_of(max_epochs=2)
    for is_last_try in (False, True):
        trial = search.next()
        assert all(search.report(trial, {"wer": 1, "step": step}).goes_on for step in (1, 2, 2))
        search.finish(trial) if is_last_try else search.lose(trial, "killed")
    assert trial.state == "completed"


def saved_epochs(reports):
    search = search_of(asha=False)
    trial = search.next()
    for metrics, checkpoint in reports:
        search.report(trial, metrics, checkpoint)
    search.finish(trial)
    return trial.checkpoints


WER = {"wer": 1}


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        pytest.param([({"loss": 1}, "a"), (WER, None), ({"loss": 1}, "b"), (WER, None)], {1: "a", 2: "b"}, id="before"),
        pytest.param([({}, "a"), (WER, None), ({}, "b"), (WER, None)], {1: "a", 2: "b"}, id="bare, before"),
        pytest.param([(WER, None), ({"loss": 1}, "a"), (WER, None), ({"loss": 1}, "b")], {1: "a", 2: "b"}, id="after"),
        pytest.param([(WER, None), ({}, "a"), ({}, "end")], {1: "a"}, id="after, and at the end"),
        pytest.param([(WER, None), (WER, None), ({"loss": 1}, "c"), (WER, None)], {}, id="seldom, before"),
        pytest.param([(WER, None), (WER, None), ({}, "b"), (WER, None)], {}, id="seldom, after"),
        pytest.param([({}, "0"), (WER, None), ({}, "1"), (WER, None), ({}, "2")], {}, id="before or after"),
        pytest.param([({"loss": 1}, "a"), (WER, None), ({}, "end")], {}, id="before, and at the end"),
        pytest.param(
            [(WER, None), ({"loss": 1}, "b"), (WER, None), (WER, None), ({"loss": 1}, "d"), (WER, None)],
            {},
            id="every other, before",
        ),
        pytest.param(
            [(WER | {"step": 1}, None), ({"step": 2}, "b"), (WER | {"step": 2}, None)], {2: "b"}, id="by the step"
        ),
        pytest.param(
            [(WER | {"step": 10}, None), ({"step": 15}, "between"), (WER | {"step": 20}, None)], {}, id="in mid-epoch"
        ),
    ],
)
def test_a_save_without_the_metric_goes_to_the_epoch_whose_model_it_is(reports, expected):
    assert saved_epochs(reports) == expected


def test_a_report_that_repeats_an_epoch_after_a_restore_replaces_it():
    search = search_of(asha=False)
    trial = search.next()
    for epoch in (1, 2):
        search.report(trial, {"wer": 9 - epoch, "epoch": epoch}, f"first-{epoch}")
    search.lose(trial, "killed")
    assert search.next() is trial
    for epoch in (2, 3, 4):
        search.report(trial, {"wer": 9 - epoch, "epoch": epoch}, f"second-{epoch}")
    assert [report["epoch"] for report in trial.reports] == [1, 2, 3, 4]
    assert list(trial.checkpoints.values()) == ["first-1", "second-2", "second-3", "second-4"]


@pytest.mark.parametrize(
    ("before", "after", "epochs"),
    [
        pytest.param([{"epoch": 1}, {"epoch": 2}], {"epoch": 2}, 2, id="it validates what it has restored"),
        pytest.param([{"epoch": 0}, {"epoch": 0}, {"epoch": 1}], {"epoch": 1}, 4, id="two evaluations a pass"),
        pytest.param([{"step": 10}, {"step": 20}], {"step": 10}, 3, id="its steps begin anew"),
    ],
)
def test_a_restore_costs_no_epoch_and_no_checkpoint(before, after, epochs):
    search = search_of(asha=False)
    trial = search.next()
    for epoch, counters in enumerate(before, 1):
        search.report(trial, {"wer": 9 - epoch} | counters, f"saved-{epoch}")
    search.lose(trial, "killed")
    search.report(search.next(), {"wer": 8} | after)
    assert trial.epochs == epochs
    assert trial.checkpoints[trial.best_epoch] == f"saved-{len(before)}"


@pytest.mark.parametrize("counts", [False, True])
def test_two_last_evaluations_are_no_sign_of_a_longer_run(counts):
    search = search_of(config={"epochs": 4})
    trial = search.next()
    for epoch in (1, 2, 3, 4):
        search.report(trial, {"wer": 1, "lr": 1 / epoch} | ({"epoch": epoch} if counts else {}))
    for _ in range(2):
        search.report(trial, {"wer": 1} | ({"epoch": 4} if counts else {}))
    assert trial.state == "completed"
