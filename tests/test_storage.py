"""Nothing stored is lost: to a power cut, a copy, a move or a record that was cut off."""

import errno
import os
import resource
import shutil
from pathlib import Path

import pytest

import tuner
from tests.conftest import feed, space_of, write_project
from tuner.checkpoints.retention import Retention
from tuner.record.events import Scored
from tuner.record.folder import RunFolder
from tuner.record.inputs import changed_inputs
from tuner.result import Score, Scores
from tuner.search.search import Search
from tuner.space import yaml_io
from tuner.space.load import load_space
from tuner.views.outputs import Outputs


class Driver:
    def __init__(self, folder, space=None, **keys):
        folder.mkdir(parents=True, exist_ok=True)
        self.run = RunFolder.begin(folder, load_space(space or space_of(asha=False, **keys)))
        self.notes = []
        self.retention = Retention(self.run, self.notes.append)
        self.search = Search(self.run.spec, self.run.record, is_stored=self.retention.is_stored)
        self.store = self.retention.store

    def save(self, name):
        (draft := self.run.path.parent / "draft").mkdir(exist_ok=True)
        (draft / "weights").write_text(name)
        self.store.put(draft, name)
        return name

    def train(self, name, wer):
        trial = self.search.next()
        self.search.report(trial, {"wer": wer}, self.save(name))
        self.search.finish(trial)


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
        assert (again.store.names(), again.store.unrecorded()) == ({"first", "second"}, set())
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
    Outputs(driver.run, driver.retention.publish).finish()
    driver.run.events.write_bytes(kept)
    Driver(tmp_path, train=None, command="true")
    assert [path.parent.name[:18] for path in tmp_path.glob("trials/*/model")] == ["trial_0000-earlier"]


def test_best_checkpoint_never_holds_the_weights_of_another_trial(tmp_path):
    driver = Driver(tmp_path / "run", search={"keep_checkpoints": 1})
    driver.train("second best", 2)
    driver.train("best", 1)
    driver.retention.publish(1)
    driver.retention.publish(0)
    assert [path.parent.name[:23] for path in tmp_path.glob("run/best_*/weights")] == ["best_checkpoint-earlier"]
    assert "Trial 0 has no checkpoint left" in driver.notes[0]


def test_a_copy_does_not_share_a_store_that_moved_with_their_project(tmp_path):
    write_project(tmp_path / "old", asha=False, search={"storage": "store"})
    Driver(tmp_path / "old/runs/a", tmp_path / "old/s.yaml").train("shared", 5)
    shutil.copytree(tmp_path / "old/runs/a", tmp_path / "old/runs/b")
    new = (tmp_path / "old").rename(tmp_path / "new")
    original, copy = (Driver(new / "runs" / name, new / "s.yaml") for name in "ab")
    assert (original.notes, original.store.names(), copy.store.names()) == ([], {"shared"}, {"shared"})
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
    assert (copy.store.names(), "may be a copy" in copy.notes[0]) == ({"shared"}, True)
    copy.train("a", 1)
    copy.train("b", 2)
    assert (original.store.names(), copy.store.names()) == ({"shared", "later"}, {"a", "b"})
    moved = Driver((tmp_path / "run").rename(tmp_path / "moved"), **keys)
    assert (moved.store.location, moved.notes) == (original.store.location, [])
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
    driver.run.record.add_scores(Scored(checkpoint, None, Scores(None, None, Score(1, None))))  # nothing is left to do
    Outputs(driver.run, driver.retention.publish).finish()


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


def test_a_resume_names_the_code_and_data_that_changed(tmp_path):
    files = {
        "helpers/__init__.py": "",
        "helpers/a.py": "from . import b",
        "helpers/b.py": "",
        "other.py": "",
        "d.txt": "",
    }
    space = write_project(tmp_path, "from helpers.a import b", config={"data": "d.txt", "out": "helpers"})
    (tmp_path / "helpers").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    run = Driver(tmp_path / "run", space).run
    assert changed_inputs(run, tmp_path) == []
    os.utime(tmp_path / "f.py", (0, 0))
    for name in ("helpers/b.py", "other.py", "d.txt"):
        (tmp_path / name).write_text("x = 1")
    assert (changed_inputs(run, tmp_path), changed_inputs(run, tmp_path)) == (["d.txt", "helpers/b.py"], [])


def test_a_file_that_the_trials_write_is_no_changed_input(tmp_path):
    space = write_project(tmp_path, config={"log": "log.txt"})
    (tmp_path / "log.txt").touch()
    driver = Driver(tmp_path / "run", space)
    run = driver.run
    changed_inputs(run, tmp_path)
    driver.search.next()
    (tmp_path / "log.txt").write_text("epoch 1")
    for time, path in enumerate([run.path / "inputs.json", tmp_path / "log.txt", run.events]):
        os.utime(path, (time, time))
    assert changed_inputs(run, tmp_path) == []


def test_the_command_tells_of_changed_data(tmp_path, parallel_text, cli):
    project_with_data(tmp_path / "p", parallel_text, tmp_path / "run")
    words = ("run", "p/s.yaml", "--out", "run", "--trials", 1)
    assert "has changed" not in cli(*words)[1]
    with (tmp_path / "p/dev.tsv").open("a") as file:
        file.write("ab\tb a\n")
    assert "comparable with the earlier ones. If that matters, give another --out.\n  dev.tsv" in cli(*words)[1]
