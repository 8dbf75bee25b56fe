"""`report_to`, against a real MLflow store on disk and W&B offline."""

import fcntl
import subprocess
import sys

import pytest

from tests.helpers.folders import begin
from tests.helpers.namespace import loopback_only
from tests.helpers.processes import RUN, wait_for, wait_until_training
from tests.helpers.searches import run_tuner, summary_of, write_project
from tests.helpers.trackers import mlflow_runs, needs_a_namespace, no_accounts, wandb_runs
from tuner.views.trackers import process
from tuner.views.trackers.process import reported_to

TOKEN = "q7Zr2LmX9vTb4KpW8sYd"
TRAIN = """
    def train(config):
        if config["x"] == 3:
            raise ValueError(f"refused {config['hub_token']}")
        again = Path("go on").exists()
        for epoch in range(1, 4):
            tuner.report({"wer": config["x"] + 1 / epoch, "top@5": 2 if again else 1})
            if config["x"] == 1 and epoch == 2 and not again:
                Path("training").touch()
                time.sleep(600)
"""


def wait_for_the_followers(run):
    for name in ("mlflow", "wandb"):
        with (run / f".{name}.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)


@pytest.mark.slow
@needs_a_namespace
def test_a_search_that_is_killed_and_resumed_has_one_run_for_each_trial(tmp_path):
    keys = {"config": {"x": 2, "hub_token": TOKEN}, "space": {"x": {"choices": [1, 2, 3]}}, "max_epochs": 3}
    search = {"sampler": "grid", "concurrency": 1}
    write_project(tmp_path, TRAIN, **keys, asha=False, search=search, report_to=["mlflow", "wandb"])
    run, environment = tmp_path / "runs/s", no_accounts(tmp_path)

    # The driver is killed in trial 1. What there is by then gets closed, and has no winner.
    with subprocess.Popen([*loopback_only(), *RUN], cwd=tmp_path, env=environment) as driver:
        wait_until_training(tmp_path, driver)
        wait_for(lambda: (run / ".mlflow.lock").exists() and (run / ".wandb.lock").exists())
        driver.kill()
    wait_for_the_followers(run)
    before = mlflow_runs(tmp_path)
    assert {one.name: one.status for one in before} == {"s": "KILLED", "trial_0000": "FINISHED", "trial_0001": "KILLED"}
    assert [(one.summary["state"], len(one.history)) for one in wandb_runs(run)] == [("completed", 3), ("cut off", 2)]
    assert not any(one.summary["winner"] for one in wandb_runs(run))

    # Trial 1 starts over and reports other figures, so its first two epochs are void.
    (tmp_path / "go on").touch()
    out = run_tuner(*RUN[3:], cwd=tmp_path, prefix=loopback_only(), env=environment).stdout
    assert "Warning" not in out
    assert "wandb sync" in out
    states = ["completed", "completed", "failed"]
    assert [trial["state"] for trial in summary_of(run)["trials"]] == states

    parent, *children = sorted(mlflow_runs(tmp_path), key=lambda one: one.name)
    assert [one.name for one in children] == ["trial_0000", "trial_0001", "trial_0002"]
    assert {parent.id, children[0].id} < {one.id for one in before}
    assert {one.tags["mlflow.parentRunId"] for one in children} == {parent.id}
    assert [one.status for one in (parent, *children)] == ["FINISHED", "FINISHED", "FINISHED", "FAILED"]
    assert [one.tags["tuner.state"] for one in children] == states
    assert [one.tags["tuner.winner"] for one in children] == ["false", "true", "false"]
    assert [one.params for one in children] == [{"x": "2"}, {"x": "1"}, {"x": "3"}]
    assert children[1].curves["wer"] == [(1, 2), (2, 1.5), (3, 1 + 1 / 3)]
    assert children[1].curves["top_5"] == [(1, 2), (2, 2), (3, 2)]
    assert (parent.tags["tuner.best_trial"], parent.tags["best.x"]) == ("trial_0001", "1")
    assert parent.tags["mlflow.note.content"] == summary_of(run)["conclusion"]

    runs = wandb_runs(run)
    assert [(one.name, one.group, one.config["x"]) for one in runs] == [
        ("trial_0000", "s", 2),
        ("trial_0001", "s", 1),
        ("trial_0002", "s", 3),
    ]
    assert [one.summary["state"] for one in runs] == states
    assert [(one.tags, one.exit_code) for one in runs] == [([], 0), (["winner"], 0), ([], 1)]
    assert [(row["tuner/epoch"], row["top@5"]) for row in runs[1].history] == [(1, 2), (2, 2), (3, 2)]
    assert runs[1].summary["best_wer"] == 1 + 1 / 3

    assert "refused" in children[2].tags["tuner.reason"]
    stored = [tmp_path / "mlflow.db", *filter(lambda path: path.is_file(), run.glob("wandb/**/*"))]
    assert [path for path in stored if TOKEN.encode() in path.read_bytes()] == []


def test_a_missing_library_is_refused_before_anything_starts(tmp_path, cli, monkeypatch):
    write_project(tmp_path, report_to="wandb")
    monkeypatch.setitem(sys.modules, "wandb", None)
    code, _, error = cli("run", "s.yaml")
    assert code == 2
    assert "report_to: W&B is not installed. Run `pip install wandb`" in error
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("library", "patience", "words"),
    [
        (f"raise OSError('no way in with {TOKEN} at https://me:hunter22@host')", 60, "MLflow failed (no way in with *"),
        ("import time; time.sleep(600)", 1, ""),
        ("import os; os.abort()", 60, ""),
    ],
    ids=["raises", "hangs", "crashes"],
)
def test_a_broken_tracker_costs_only_a_warning(tmp_path, monkeypatch, library, patience, words):
    """With a stand-in for the package."""
    (tmp_path / "mlflow.py").write_text(library)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "PATIENCE_SECONDS", patience)
    begin(tmp_path / "run")
    said = []
    with reported_to(["mlflow"], tmp_path / "run", {TOKEN}, said.append):
        pass
    assert words in "".join(said)
    assert said[-1] == "Warning: MLflow lacks part of this search. Once it works, the same command sends that."
    assert TOKEN not in str(said)
    assert "hunter22" not in str(said)
