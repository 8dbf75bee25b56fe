"""Nothing stored is lost: to a power cut, a copy, a move or a record that was cut off."""

import errno
import itertools
import math
import os
import resource
import shutil
from pathlib import Path

import pytest

import tuner
from tests.helpers.folders import Driver
from tests.helpers.searches import feed, write_project
from tuner.errors import StorageError
from tuner.files import atomic_folder, restore_folder
from tuner.record.events import Scored
from tuner.record.folder import RunFolder
from tuner.result import Score, Scores
from tuner.space import yaml_io
from tuner.views.outputs import Outputs


def test_a_checkpoint_is_synced_before_it_is_named_and_named_before_the_last_is_deleted(tmp_path, monkeypatch):
    driver = Driver(tmp_path / "run")
    trial = driver.search.next()
    driver.search.report(trial, {"wer": 2}, driver.save("old"))
    syncs = []

    def note(descriptor):
        path = Path(os.readlink(f"/proc/self/fd/{descriptor}"))
        syncs.append((path.name, "new" in driver.run.events.read_text(), "old" in driver.store.names()))

    monkeypatch.setattr("os.fsync", note)
    driver.search.report(trial, {"wer": 1}, driver.save("new"))
    before_it_is_named = [(name, False, True) for name in ("weights", "new", "checkpoints", "run")]
    assert syncs == [*before_it_is_named, ("events.jsonl", True, True)]
    assert driver.store.names() == {"new"}


@pytest.mark.parametrize("storage", [None, "{}", "file://{}"])
def test_a_record_that_is_cut_off_costs_no_checkpoint_and_a_killed_save_is_swept(tmp_path, storage):
    keys = {"search": {"storage": storage and storage.format(tmp_path / "store")}}
    driver = Driver(tmp_path / "run", **keys)
    driver.train("first", 2)
    kept = driver.run.events.read_bytes()
    driver.train("second", 1)
    driver.save("never reported")
    driver.run.events.write_bytes(kept)
    for _ in range(2):
        again = Driver(tmp_path / "run", **keys)
        assert again.store.names() == {"first", "second"}
        assert again.store.unrecorded() == set()
        assert "second" in again.notes[0]


def test_a_programs_files_outlast_a_record_that_is_cut_off(tmp_path):
    driver = Driver(tmp_path, train=None, command="true")
    (tmp_path / "trials/trial_0000").mkdir(parents=True)
    (tmp_path / "trials/trial_0000/model").touch()
    driver.search.next()
    assert [path.parent.name[:18] for path in tmp_path.glob("trials/*/model")] == ["trial_0000-earlier"]


def test_a_programs_files_outlast_a_record_that_is_cut_off_inside_its_trial(tmp_path):
    driver = Driver(tmp_path, train=None, command="true")
    trial = driver.search.next()
    kept = driver.run.events.read_bytes()
    (tmp_path / "trials/trial_0000").mkdir(parents=True)
    (tmp_path / "trials/trial_0000/model").touch()
    feed(driver.search, [4, 3, 2, 1], trial)
    Outputs(driver.run, driver.retention).finish()
    driver.run.events.write_bytes(kept)
    Driver(tmp_path, train=None, command="true").search.next()
    assert [path.parent.name[:18] for path in tmp_path.glob("trials/*/model")] == ["trial_0000-earlier"]


def test_best_checkpoint_never_holds_the_weights_of_another_trial(tmp_path):
    driver = Driver(tmp_path / "run")
    outputs = Outputs(driver.run, driver.retention)
    driver.train("first", 2)
    assert (tmp_path / "run/best_checkpoint/weights").read_text() == "first"
    feed(driver.search, [1])  # which saves nothing
    assert not (tmp_path / "run/best_checkpoint").exists()
    assert outputs.finish().best.checkpoint_epoch is None


def test_best_checkpoint_outlasts_the_store_and_is_set_aside_if_it_is_the_last_model(tmp_path):
    driver = Driver(tmp_path / "run")
    driver.train("first", 2)
    Outputs(driver.run, driver.retention).finish()
    shutil.rmtree(tmp_path / "run/checkpoints")
    driver = Driver(tmp_path / "run")
    assert Outputs(driver.run, driver.retention).finish().best.checkpoint_epoch == 1
    assert (tmp_path / "run/best_checkpoint/weights").read_text() == "first"
    feed(driver.search, [1])
    assert [path.parent.name[:23] for path in tmp_path.glob("run/best_*/weights")] == ["best_checkpoint-earlier"]


def test_a_copy_does_not_share_a_store_that_moved_with_their_project(tmp_path):
    write_project(tmp_path / "old", asha=False, search={"storage": "store"})
    Driver(tmp_path / "old/runs/a", tmp_path / "old/s.yaml").train("shared", 5)
    shutil.copytree(tmp_path / "old/runs/a", tmp_path / "old/runs/b")
    new = (tmp_path / "old").rename(tmp_path / "new")
    original, copy = (Driver(new / "runs" / name, new / "s.yaml") for name in "ab")
    assert original.notes == []
    assert original.store.names() == {"shared"}
    assert copy.store.names() == {"shared"}
    assert original.store.location != copy.store.location


def test_a_store_that_stayed_behind_is_found(tmp_path):
    write_project(tmp_path / "old/project", asha=False, search={"storage": "../store"})
    Driver(tmp_path / "old/project/runs/a", tmp_path / "old/project/s.yaml").train("kept", 5)
    new = (tmp_path / "old/project").rename(tmp_path / "project")
    assert Driver(new / "runs/a", new / "s.yaml").store.names() == {"kept"}


@pytest.mark.parametrize("storage", ["{}", "file://{}"])
def test_a_copy_and_its_original_keep_their_own_checkpoints(tmp_path, storage):
    keys = {"search": {"storage": storage.format(tmp_path / "store"), "keep_checkpoints": 2}}
    original = Driver(tmp_path / "run", **keys)
    original.train("shared", 5)
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    original.train("later", 4)
    copy = Driver(tmp_path / "copy", **keys)
    assert copy.store.names() == {"shared"}
    assert "may be a copy" in copy.notes[0]
    copy.train("a", 1)
    copy.train("b", 2)
    assert original.store.names() == {"shared", "later"}
    assert copy.store.names() == {"a", "b"}
    moved = Driver((tmp_path / "run").rename(tmp_path / "moved"), **keys)
    assert moved.store.location == original.store.location
    assert moved.notes == []
    assert Driver(tmp_path / "copy", **keys).notes == []


@pytest.mark.parametrize("tail", [b'{"event": "rep', b"\0" * 40, b"\0" * 9 + b'"trial": 0}\n'])
def test_what_a_power_cut_leaves_of_a_last_line_is_dropped(tmp_path, tail):
    feed((driver := Driver(tmp_path)).search, [1])
    whole = driver.run.events.read_bytes()
    driver.run.events.write_bytes(whole + tail)
    assert RunFolder.read(tmp_path).record.trials[0].state == "completed"
    assert Driver(tmp_path).run.events.read_bytes() == whole


def test_an_event_that_does_not_fit_on_the_disk_leaves_no_part_of_itself(tmp_path):
    trial = (driver := Driver(tmp_path)).search.next()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (driver.run.events.stat().st_size + 10, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            driver.search.report(trial, {"wer": 2})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    driver.search.report(trial, {"wer": 1})
    assert RunFolder.read(tmp_path).record.trials[0].reports == [{"wer": 1}]


def project_with_data(folder, parallel_text, out):
    config = parallel_text | {"data": {"train": "train.tsv", "dev": "dev.tsv", "source_units": "char"}}
    space = write_project(folder, train="seq2seq", config=config, space={"grad_clip": {"choices": [1, 2]}})
    for name in ("train", "dev"):
        shutil.copy(parallel_text["data"][name], folder)
    driver = Driver(out, space)
    driver.train("best", 1)
    checkpoint = driver.run.record.trials[0].checkpoints[1]
    driver.run.record.write(Scored(checkpoint, None, Scores(None, None, Score(1, None))))  # nothing is left to do
    Outputs(driver.run, driver.retention).finish()


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_a_project_that_was_moved_or_copied_uses_its_own_data(tmp_path, parallel_text, cli, relocate):
    project_with_data(tmp_path / "old", parallel_text, tmp_path / "old/results/a/b")
    relocate(tmp_path / "old", new := tmp_path / "new")
    run, train = new / "results/a/b", str(new / "train.tsv")
    assert yaml_io.parse(cli("export", run)[1], "")[0]["data"]["train"] == train
    assert tuner.load_best(run)["data"]["train"] == train
    assert cli("train", run / "best_config.yaml", "--set", "max_epochs=1")[0] == 0
    assert train in (run / "train/config.yaml").read_text()
    assert cli("run", new / "s.yaml", "--out", run, "--trials", 1)[0] == 0
    assert (run / "best_checkpoint/weights").read_text() == "best"
    shutil.move(new, tmp_path / "again")
    assert "Going on after" in cli("train", "again/results/a/b/best_config.yaml", "--set", "max_epochs=1")[1]


def test_a_run_folder_that_moves_alone_still_points_at_its_project(tmp_path, parallel_text):
    project_with_data(tmp_path / "project", parallel_text, tmp_path / "project/runs/s")
    (tmp_path / "archive/runs").mkdir(parents=True)
    run = shutil.move(tmp_path / "project/runs/s", tmp_path / "archive/runs/s")
    assert tuner.load_best(run)["data"]["train"] == str(tmp_path / "project/train.tsv")


def test_changed_data_of_a_built_in_task_is_refused_until_it_is_accepted(tmp_path, parallel_text, cli):
    project_with_data(tmp_path / "p", parallel_text, tmp_path / "run")
    commands = [
        ("run", "p/s.yaml", "--out", "run", "--trials", 1),
        ("train", "run/best_config.yaml", "--set", "max_epochs=1"),
    ]
    assert [cli(*words)[0] for words in commands] == [0, 0]
    with (tmp_path / "p/dev.tsv").open("a") as file:
        file.write("ab\tb a\n")
    for words in commands:
        code, _, error = cli(*words)
        assert code == 2
        assert "dev.tsv" in error
        assert "--accept-changes" in error
        assert cli(*words, "--accept-changes")[0] == 0
        assert cli(*words)[0] == 0


def test_a_second_production_run_leaves_the_users_changes_alone(tmp_path, seq2seq, cli):
    (tmp_path / "c.yaml").write_text(yaml_io.dump(seq2seq | {"max_epochs": 1}))
    cli("train", "c.yaml", "--out", "out")
    stored = tmp_path / "out/checkpoints/epoch_0001/sizes.json"
    before = stored.read_bytes()
    for name in ("README.md", "sizes.json"):
        (tmp_path / "out/best_checkpoint" / name).write_text("mine")
    assert cli("train", "c.yaml", "--out", "out")[0] == 0
    assert [(tmp_path / "out/best_checkpoint" / name).read_text() for name in ("README.md", "sizes.json")] == [
        "mine"
    ] * 2
    assert stored.read_bytes() == before


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_folder_that_is_cut_off_between_its_two_renames_comes_back(tmp_path, monkeypatch, is_killed):
    (folder := tmp_path / "model").mkdir()
    (folder / "weights").write_text("old")
    rename = Path.rename

    def interrupted(path, target):
        if path.name.endswith(".new"):
            if is_killed:
                patch.setattr("tuner.files.restore_folder", lambda path: None)
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", interrupted)
        with atomic_folder(folder) as draft:
            (draft / "weights").write_text("new")
    if is_killed:
        restore_folder(folder)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert (folder / "weights").read_text() == "old"


def failing(monkeypatch, times):
    """Make the next copies of a folder fail as a network disk does."""
    copytree, calls = shutil.copytree, itertools.count()

    def copy(*arguments, **keywords):
        if next(calls) < times:
            raise OSError(errno.ESTALE, "Stale file handle")
        return copytree(*arguments, **keywords)

    monkeypatch.setattr("shutil.copytree", copy)


def test_a_passing_error_of_the_storage_is_retried(tmp_path, monkeypatch):
    driver = Driver(tmp_path / "run", search={"storage": str(tmp_path / "store")})
    failing(monkeypatch, times=2)
    driver.train("saved", 1)
    assert driver.store.names() == {"saved"}


def test_a_lasting_error_of_the_storage_says_how_to_go_on(tmp_path, monkeypatch):
    driver = Driver(tmp_path / "run", search={"storage": str(tmp_path / "store")})
    failing(monkeypatch, times=math.inf)
    monkeypatch.setattr("tuner.checkpoints.store._RETRY_SECONDS", 0)
    with pytest.raises(StorageError, match=r"Stale file handle.*the same command goes on"):
        driver.save("lost")
