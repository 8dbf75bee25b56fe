"""The record under restarts and faults, without Ray."""

import errno
import json
from pathlib import Path

import pytest

from tests.helpers.folders import begin, bowl
from tests.helpers.searches import drive, feed, write_project
from tuner.errors import InputError, TunerError
from tuner.files import write_atomic
from tuner.lock import is_locked, locked
from tuner.result import FORMAT
from tuner.search.samplers.observations import observe


@pytest.mark.parametrize("sampler", ["auto", "random"])
def test_an_extended_search_goes_as_one_that_never_stopped(tmp_path, sampler):
    whole = drive(begin(tmp_path / "a", search={"trials": 14, "sampler": sampler})[2], bowl)
    drive(begin(tmp_path / "b", search={"trials": 9, "sampler": sampler})[2], bowl)
    extended = drive(begin(tmp_path / "b", search={"trials": 14, "sampler": sampler})[2], bowl)
    assert [(t.params, t.state) for t in extended] == [(t.params, t.state) for t in whole]


def test_a_decision_that_was_cut_off_is_made_at_resume(tmp_path):
    feed(begin(tmp_path, patience=1)[2], [1, 2])
    lines = (tmp_path / "events.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "events.jsonl").write_text("".join(lines[:-1]))
    assert begin(tmp_path, patience=1)[0].record.trials[0].state == "converged"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"metric": "cer"}, "metric: was 'wer', now 'cer'"),
        ({"config": {"a": 1}}, "config.a: was not set, now 1"),
        ({"space": {"y": {"choices": [1, 2]}}}, "space.x: was searched, now is not"),
        ({"config": {"x": 0.5}}, "config.x: was not set, now 0.5"),
    ],
)
def test_a_changed_search_is_refused_and_nothing_is_overwritten(tmp_path, keys, words):
    feed(begin(tmp_path)[2], [1])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=words):
        begin(tmp_path, **keys)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_warm_start_learns_from_a_search_with_other_ranges(tmp_path):
    drive(begin(tmp_path / "old", search={"trials": 12})[2], bowl)
    keys = {"space": {"x": {"type": "float", "low": 0.1, "high": 1.1}}}
    run, _, warm = begin(tmp_path / "new", search={"warm_start": str(tmp_path / "old")}, **keys)
    assert not run.record.trials
    assert abs(warm.next().params["x"] - 0.9) < 0.08 < abs(begin(tmp_path / "cold", **keys)[2].next().params["x"] - 0.9)
    with pytest.raises(InputError, match="had the metric wer"):
        begin(tmp_path / "other", metric="cer", search={"warm_start": str(tmp_path / "old")})


def test_trials_that_all_fail_alike_stop_the_search_and_run_again_once_mended(tmp_path):
    search = begin(tmp_path)[2]
    while trial := search.next():
        search.fail(trial, f"KeyError at {trial.params['x']}")
    assert len(search.record.trials) == 5
    trials = drive(begin(tmp_path)[2], bowl)
    assert len(trials) == 20
    assert trials[0].state == "completed"


def test_a_dead_worker_is_retried_a_bounded_number_of_times_without_blame(tmp_path):
    search = begin(tmp_path, search={"retries": 2})[2]
    for _ in range(3):
        trial = search.next()
        assert trial.number == 0
        search.lose(trial, "node died")
    assert trial.state == "failed"
    assert not trial.blamed
    search.next()
    assert observe(search.planner.forecaster).points.tolist() == [[pytest.approx(search.record.trials[1].params["x"])]]


def test_a_folder_in_use_a_foreign_one_and_a_newer_one_are_refused(cli, tmp_path):
    space = write_project(tmp_path / "project")
    with locked(tmp_path / "run"):
        assert is_locked(tmp_path / "run")
        assert "is in use" in cli("run", space, "--out", "run")[2]
    assert not is_locked(tmp_path / "run")
    (tmp_path / "project/space.yaml").write_text("mine")
    assert "already holds space.yaml" in cli("run", space, "--out", "project")[2]
    begin(tmp_path / "run")
    facts = json.loads((tmp_path / "run/run.json").read_text())
    (tmp_path / "run/run.json").write_text(json.dumps(facts | {"format": FORMAT + 1}))
    for words in (["run", space, "--out", "run"], ["status", "run"], ["export", "run"], ["report", "run"]):
        code, _, error = cli(*words)
        assert code == 2
        assert f"has format {FORMAT + 1}" in error


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomic(tmp_path / "a", "old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(TunerError, match="The disk is full"), locked(tmp_path):
        write_atomic(tmp_path / "a", "new")
    assert [path.read_text() for path in tmp_path.iterdir() if path.name != ".lock"] == ["old"]


@pytest.mark.parametrize("storage", ["{}", "file://{}"])
def test_checkpoints_go_to_other_storage_and_the_winners_comes_back(tmp_path, storage):
    _, retention, search = begin(tmp_path / "run", search={"storage": storage.format(tmp_path / "store")})
    (tmp_path / "saved/inner").mkdir(parents=True)
    trial = search.next()
    for epoch, value in enumerate([3, 1, 2], 1):
        (tmp_path / "saved/inner/epoch").write_text(str(epoch))
        retention.store.put(tmp_path / "saved", f"c{epoch}")
        search.report(trial, {"wer": value}, f"c{epoch}")
    assert retention.store.names() == {"c2", "c3"}
    search.finish(trial)
    retention.publish("c2")
    assert [path.name for path in Path(tmp_path / "store").glob("*/*")] == ["c2"]
    assert (tmp_path / "run/best_checkpoint/inner/epoch").read_text() == "2"


def test_a_save_between_epochs_does_not_replace_an_epochs_own(tmp_path):
    search = begin(tmp_path)[2]
    trial = search.next()
    for metrics, checkpoint in [({"wer": 1}, "own"), ({"loss": 1}, "later"), ({"wer": 2}, None), ({}, "after")]:
        search.report(trial, metrics, checkpoint)
    assert trial.checkpoints == {1: "own"}


def test_failures_cannot_outlast_a_budget_of_epochs(tmp_path):
    search = begin(tmp_path, search={"epochs": 100, "sampler": "random"})[2]
    feed(search, [1])
    while trial := search.next():
        search.fail(trial, "no GPU")
    assert len(search.record.trials) == 26
