"""A search keeps no more than it can use, and knows how much disk it needs."""

import shutil
from pathlib import Path

import pytest

from tests.helpers.folders import Driver, contents_of
from tuner.checkpoints.retention import Retention
from tuner.checkpoints.room import Room
from tuner.checkpoints.store import Store
from tuner.files import bytes_in
from tuner.record.events import Paused
from tuner.session import LAST_MODEL_FILE, NO_RESUME_FILE
from tuner.views.outputs import Outputs

MODEL = 4 * 10**6
PROGRAM = {"train": None, "command": "true"}


def write_model(folder, weights):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.safetensors").write_bytes(weights.encode().rjust(MODEL))  # so that they differ only at the end
    return folder


def write_checkpoint(folder, weights):
    """Write a checkpoint as a reporter leaves the Trainer's."""
    write_model(folder, weights)
    (folder / "optimizer.pt").write_bytes(bytes(2 * MODEL))
    (folder / "trainer_state.json").touch()
    (folder / "tuner_snapshot_0.pkl").touch()
    return folder


def report(driver, trial, name, wer, room=None):
    driver.store.put(write_checkpoint(driver.run.path.parent / "draft", name), name)
    if room:
        room.measure(trial, name)
    driver.search.report(trial, {"wer": wer}, name)


def with_optimizer(store):
    return {name for name in store.names() if "optimizer.pt" in store.sizes(name)}


def large_files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.stat().st_size >= MODEL}


@pytest.mark.parametrize("storage", [None, "file://{}"])
def test_only_the_checkpoint_that_a_trial_may_resume_from_has_its_optimizer(tmp_path, storage):
    keys = {"search": {"storage": storage and storage.format(tmp_path / "store")}}
    driver = Driver(tmp_path / "run", **keys)
    trial = driver.search.next()
    report(driver, trial, "best", 1)
    report(driver, trial, "latest", 2)
    assert (driver.store.names(), with_optimizer(driver.store)) == ({"best", "latest"}, {"latest"})

    # A pause, and a new driver, leave it able to resume.
    driver.run.record.add(Paused(trial.id, ""))
    driver = Driver(tmp_path / "run", **keys)
    assert with_optimizer(driver.store) == {"latest"}
    assert NO_RESUME_FILE not in driver.store.sizes("latest")

    # Once it has ended, only its model is left, which says so to a record that is cut off.
    trial = driver.search.next()
    report(driver, trial, "last", 0)
    driver.search.finish(trial)
    Outputs(driver.run, driver.retention).finish()
    assert (driver.store.names(), with_optimizer(driver.store)) == ({"last"}, set())
    assert NO_RESUME_FILE in driver.store.sizes("last")
    assert large_files(tmp_path / "run/best_checkpoint") == {"model.safetensors"}


def test_a_checkpoint_in_the_users_own_format_stays_whole(tmp_path):
    driver = Driver(tmp_path / "run")
    (write_checkpoint(tmp_path / "draft", "mine") / "trainer_state.json").unlink()
    driver.train("mine", 1)
    assert with_optimizer(driver.store) == {"mine"}


@pytest.mark.parametrize("is_older", [False, True], ids=["killed", "of an older release"])
def test_what_a_kill_left_is_deleted_by_the_next_driver_but_an_older_folder_loses_nothing(
    tmp_path, monkeypatch, is_older
):
    with monkeypatch.context() as patch:
        patch.setattr(Retention, "_mark_untidy" if is_older else "_tidy", lambda *_: None)
        driver = Driver(tmp_path / "run", **PROGRAM)
        trial = driver.search.next()
        write_checkpoint(driver.run.trial_dir(trial) / "checkpoint-1", "first")
        report(driver, trial, "first", 1)
        driver.search.finish(trial)
    before = contents_of(tmp_path / "run")
    assert len(large_files(tmp_path / "run")) == 4
    Driver(tmp_path / "run", **PROGRAM)
    if is_older:
        assert contents_of(tmp_path / "run") == before
    else:
        assert large_files(tmp_path / "run") == {"checkpoints/first/model.safetensors"}


@pytest.mark.parametrize("storage", [None, "file://{}"])
def test_a_programs_folder_loses_what_repeats_a_checkpoint_and_keeps_what_it_made_of_it(tmp_path, storage):
    driver = Driver(tmp_path / "run", search={"storage": storage and storage.format(tmp_path / "store")}, **PROGRAM)
    trial = driver.search.next()
    own = driver.run.trial_dir(trial)
    write_checkpoint(own / "checkpoint-3", "between")
    report(driver, trial, "best", 1)
    report(driver, trial, "last", 2)
    for folder, weights in {".": "last", "reloaded": "best", "other": "between", "pruned": "changed"}.items():
        write_model(own / folder, weights)
    (own / "model.gguf").write_bytes(bytes(MODEL))
    assert len(large_files(own)) == 7
    driver.search.finish(trial)
    assert large_files(own) == {"pruned/model.safetensors", "model.gguf"}


@pytest.mark.parametrize("why", ["it reports no checkpoint", "it trains twice"])
def test_a_programs_folder_keeps_the_models_that_the_store_may_lack(tmp_path, why):
    driver = Driver(tmp_path / "run", **PROGRAM)
    trial = driver.search.next()
    own = driver.run.trial_dir(trial)
    write_checkpoint(own / "checkpoint-1", "only here")
    write_model(own, "only here")
    if why == "it trains twice":
        report(driver, trial, "first", 1)
        (own / LAST_MODEL_FILE).touch()
    else:
        driver.search.report(trial, {"wer": 1})
    driver.search.finish(trial)
    assert large_files(own) == {"model.safetensors", "checkpoint-1/model.safetensors"}


def test_a_file_of_deepspeed_stays_as_the_weights_are_merged_from_it(tmp_path):
    shard = write_checkpoint(tmp_path / "one", "") / "global_step4/zero_pp_rank_0_mp_rank_00_optim_states.pt"
    shard.parent.mkdir()
    shard.touch()
    Store(str(tmp_path)).keep_only_model("one")
    assert shard.exists()


def test_the_estimate_after_the_first_trial_is_the_peak_that_the_search_then_has(tmp_path, monkeypatch):
    driver = Driver(tmp_path / "run", search={"trials": 6}, **PROGRAM)
    Outputs(driver.run, driver.retention)
    room = Room(driver.run, driver.store)
    used = []
    measure = room.measure
    monkeypatch.setattr(room, "measure", lambda *given: (used.append(bytes_in(driver.run.path)), measure(*given)))

    def train(trial):
        for epoch, wer in enumerate([3, 1, 2, 2] if trial.number else [4, 3, 2, 1]):
            write_checkpoint(driver.run.trial_dir(trial) / f"checkpoint-{epoch}", "")
            report(driver, trial, f"{trial.name}-{epoch}", wer + trial.number / 10, room)
            assert trial.number or room.needs(at_once=1) == []
        driver.search.finish(trial)

    train(driver.search.next())
    (need,) = Room(driver.run, driver.store).needs(at_once=1)  # as after a restart
    assert room.needs(at_once=2)[0].needed > 1.5 * need.needed
    at_the_start = bytes_in(driver.run.path)
    while trial := driver.search.next():
        train(trial)
    assert need.needed == pytest.approx(max(used) - at_the_start, rel=0.02)


def test_a_disk_that_tells_no_size_stops_nothing(tmp_path, monkeypatch):
    driver = Driver(tmp_path / "run")
    room = Room(driver.run, driver.store)
    report(driver, trial := driver.search.next(), "first", 1, room)
    driver.search.finish(trial)
    assert room.needs(at_once=1)
    nothing = shutil.disk_usage(Path())._replace(total=0, used=0, free=0)
    monkeypatch.setattr("shutil.disk_usage", lambda path: nothing)
    assert room.needs(at_once=1) == []
