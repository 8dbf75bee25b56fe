"""The record under restarts and faults, without Ray."""

import errno
import json
import math
import random
from pathlib import Path

import pytest

from tests.conftest import drive, feed, space_of, write_project
from tuner.checkpoints.retention import Retention
from tuner.errors import InputError, TunerError
from tuner.files import write_atomic
from tuner.lock import is_locked, locked
from tuner.record.folder import RunFolder
from tuner.record.warm_start import warm_start_trials
from tuner.result import FORMAT
from tuner.search.outcome import summarize
from tuner.search.pruners.forecast import MOST_PAUSED
from tuner.search.samplers.observations import observe
from tuner.search.search import Search
from tuner.space.load import load_space


def begin(folder, **keys):
    space = load_space(space_of(**keys))
    folder.mkdir(exist_ok=True)
    run = RunFolder.begin(folder, space)
    retention = Retention(run)
    return run, retention, Search(run.spec, run.record, warm_start_trials(space), retention.is_stored)


def bowl(trial):
    return [(trial.params["x"] - 0.9) ** 2 + 1 / epoch for epoch in range(1, 5)]


@pytest.mark.parametrize("seed", range(25))
def test_any_interleaving_of_reports_faults_and_restarts_leaves_the_record_consistent(tmp_path, seed):
    draw, folder = random.Random(seed), tmp_path / "run"
    keys = {"patience": 2, "config": {"x": 0.5}, "confirm": {"top": 2, "seeds": 2}}
    keys["search"] = {"trials": 12, "keep_checkpoints": 2, "retries": 1}
    run, retention, search = begin(folder, **keys)
    feed(search, [9, 8, 7, 6])
    (saved := tmp_path / "saved").mkdir()
    ended, live = {}, []
    for step in range(5000):
        roll = draw.random()
        if roll < 0.04:
            with (folder / "events.jsonl").open("a") as file:
                file.write('{"event": "rep'[: draw.randrange(14)])
            before = repr(search.forecaster.forecasts())
            run, retention, search = begin(folder, **keys)
            live = []
            assert repr(search.forecaster.forecasts()) == before
        elif len(live) < 3 and (trial := search.next()):
            assert trial.epochs == 0 or trial.checkpoints[trial.epochs] in retention.store.names()
            live.append(trial)
        elif not live:
            break
        elif (trial := draw.choice(live)).epochs == 4:
            search.finish(trial)
        elif roll < 0.08:
            search.lose(trial, "killed")
        elif roll < 0.10:
            search.fail(trial, "ValueError")
        else:
            name = f"saved-{step}" if draw.random() < 0.6 else None
            if name:
                retention.store.put(saved, name)
            value = math.nan if roll < 0.12 else draw.random()
            search.report(trial, {"wer": value, "counted": trial.epochs + 1, "learning_rate": draw.random()}, name)
        live = [trial for trial in live if trial.state == "running"]
        for name, trial in run.record.by_id.items():
            facts = (trial.state, repr(trial.reports))
            assert ended.get(name, facts) == facts
            assert [report.get("counted", n) for n, report in enumerate(trial.reports, 1)] == list(
                range(1, trial.epochs + 1)
            )
            if trial.has_ended:
                ended[name] = facts
        paused = sum(trial.state == "paused" for trial in run.record.trials)
        assert paused <= MOST_PAUSED
        # The top and the baseline, stand-ins, and the live and paused ones.
        assert len(retention.store.names()) <= 3 + 2 + 2 * (3 + paused)
    result = summarize(run)
    assert repr(summarize(RunFolder.read(folder))) == repr(result)
    assert len({trial.params["x"] for trial in result.trials}) == 12
    assert set(ended) == set(run.record.by_id)
    assert result.trials[result.best.trial].state in ("completed", "converged")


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
    assert (len(trials), trials[0].state) == (20, "completed")


def test_a_dead_worker_is_retried_a_bounded_number_of_times_without_blame(tmp_path):
    search = begin(tmp_path, search={"retries": 2})[2]
    for _ in range(3):
        trial = search.next()
        assert trial.number == 0
        search.lose(trial, "node died")
    assert (trial.state, trial.blamed) == ("failed", False)
    search.next()
    assert observe(search.forecaster).points.tolist() == [[pytest.approx(search.record.trials[1].params["x"])]]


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
        assert (code, f"has format {FORMAT + 1}" in error) == (2, True)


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
    assert trial.checkpoints == {1: "own", 2: "after"}


def test_failures_cannot_outlast_a_budget_of_epochs(tmp_path):
    search = begin(tmp_path, search={"epochs": 100, "sampler": "random"})[2]
    feed(search, [1])
    while trial := search.next():
        search.fail(trial, "no GPU")
    assert len(search.record.trials) == 26
