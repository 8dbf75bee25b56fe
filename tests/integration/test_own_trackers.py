"""The runs that a program or a function itself makes in MLflow and W&B."""

import os
import sys

import pytest

from tests.helpers.namespace import loopback_only
from tests.helpers.processes import RUN
from tests.helpers.searches import run_tuner, summary_of, write_project
from tests.helpers.trackers import mlflow_runs, needs_a_namespace, no_accounts, wandb_runs
from tests.helpers.trainer_programs import TRAINER, Worker

pytestmark = needs_a_namespace

BY_HAND = """
import os, mlflow, wandb

mlflow.set_experiment("mine")
wandb.init(None, "project", name="mine", id="my-own-run", resume="must")
with mlflow.start_run(run_name="mine", run_id=os.environ.get("EARLIER")) as run:
    mlflow.log_param("x", 1)
    mlflow.log_text("words", "notes.txt")
    with mlflow.start_run(run_name="fold", nested=True):
        pass
    assert mlflow.get_run(run.info.run_id).data.params == {"x": "1"}
    for epoch, loss in enumerate([3, 2, 1]):
        mlflow.log_metric("val_loss", loss, step=epoch)
        wandb.log({"val_loss": loss})
    while "EARLIER" in os.environ:  # so that the signal comes in the middle of a write
        mlflow.log_metric("busy", 0)
"""
ON_THE_TRAINER = f"{TRAINER}\nmake(report_to=['mlflow', 'wandb'], run_name='mine').train()"
ON_LIGHTNING = """
import lightning
from lightning.pytorch.loggers import MLFlowLogger, WandbLogger
from tests.helpers.lightning_script import fit

fit(lightning, logger=[WandbLogger("mine"), MLFlowLogger(run_name="mine")])
"""


@pytest.fixture
def worker(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", no_accounts(tmp_path))
    return lambda code, **keys: Worker(tmp_path, code, [*loopback_only(), sys.executable, "p.py"], **keys)


def test_a_stopped_trial_closes_its_own_runs_and_a_pilot_makes_none(tmp_path, worker):
    assert worker(BY_HAND, metric="val_loss").run().curve == [3, 2, 1]
    whole, fold = mlflow_runs(tmp_path)
    assert [(run.name, run.status) for run in (whole, fold)] == [("trial_0000", "FINISHED"), ("fold", "FINISHED")]
    assert whole.tags["tuner.search"] == tmp_path.name

    # The program asks for a run of another trial, as it would for the user's own.
    os.environ["EARLIER"] = whole.id
    worker(BY_HAND, metric="val_loss").run(stop_after=2, seed=1)
    first, _, stopped, _ = mlflow_runs(tmp_path)
    assert first == whole
    assert (stopped.name, stopped.status) == ("trial_0000_seed_1", "KILLED")
    assert stopped.curves["val_loss"][:2] == [(0, 3), (1, 2)]
    runs = wandb_runs(tmp_path)
    assert [(run.name, run.group, run.exit_code) for run in runs] == [
        ("trial_0000", tmp_path.name, 0),
        ("trial_0000_seed_1", tmp_path.name, 0),
    ]
    assert [row["val_loss"] for row in runs[1].history[:2]] == [3, 2]
    assert len({"my-own-run", *(run.id for run in runs)}) == 3

    del os.environ["EARLIER"]
    before = mlflow_runs(tmp_path), wandb_runs(tmp_path)
    assert worker(BY_HAND, metric="val_loss").run(kind="pilot").curve == [3, 2, 1]
    assert (mlflow_runs(tmp_path), wandb_runs(tmp_path)) == before


@pytest.mark.parametrize(
    ("code", "metric", "in_wandb"),
    [(ON_THE_TRAINER, "eval_loss", "eval/loss"), (ON_LIGHTNING, "val_loss", "val_loss")],
    ids=["Trainer", "Lightning"],
)
def test_the_runs_of_a_trainers_loggers_are_named_and_closed(tmp_path, worker, code, metric, in_wandb):
    first = worker(code, metric=metric).run(stop_after=2).curve[0]
    [run] = mlflow_runs(tmp_path)
    assert (run.name, run.status) == ("trial_0000", "KILLED")
    assert run.curves[metric][0][1] == pytest.approx(first)
    [run] = wandb_runs(tmp_path)
    assert (run.name, run.group, run.exit_code) == ("trial_0000", tmp_path.name, 0)
    assert next(row[in_wandb] for row in run.history if in_wandb in row) == pytest.approx(first)


FUNCTION = """
    import mlflow, wandb

    def train(config):
        wandb.init(mode="offline")
        mlflow.start_run()
        for epoch in range(4):
            wandb.log({"wer": config["x"]})
            mlflow.log_metric("wer", config["x"], step=epoch)
            if config["x"] == 3:
                raise ValueError
            tuner.report({"wer": 1 / (1 + epoch) if config["x"] == 1 else 5})
"""


@pytest.mark.slow
def test_a_function_leaves_no_run_open_for_the_next_trial_on_its_worker(tmp_path):
    keys = {"config": {"x": 1}, "space": {"x": {"choices": [1, 2, 3]}}, "warmup_aware": False, "patience": 1}
    search = {"sampler": "grid", "concurrency": 1}
    write_project(tmp_path, FUNCTION, **keys, search=search, asha=False)
    run_tuner(*RUN[3:], cwd=tmp_path, prefix=loopback_only(), env=no_accounts(tmp_path))
    states = [trial["state"] for trial in summary_of(tmp_path / "runs/s")["trials"]]
    assert states == ["completed", "converged", "failed"]
    assert [(run.name, run.status, len(run.curves["wer"])) for run in mlflow_runs(tmp_path)] == [
        ("trial_0000", "FINISHED", 4),
        ("trial_0001", "KILLED", 2),
        ("trial_0002", "FAILED", 1),
    ]
    assert [(run.name, run.group, run.exit_code, len(run.history)) for run in wandb_runs(tmp_path)] == [
        ("trial_0000", "s", 0, 4),
        ("trial_0001", "s", 0, 2),
        ("trial_0002", "s", 1, 1),
    ]


@pytest.mark.parametrize("code", [ON_THE_TRAINER, ON_LIGHTNING], ids=["Trainer", "Lightning"])
def test_init_makes_no_run(tmp_path, code):
    by_hand = "import mlflow, wandb; wandb.init(mode='offline'); mlflow.start_run(); mlflow.log_param('x', 1)"
    (tmp_path / "train.py").write_text(f"{by_hand}\n{code}")
    run_tuner("init", "--from", "train.py", cwd=tmp_path, prefix=loopback_only(), env=no_accounts(tmp_path))
    assert (tmp_path / "space.yaml").exists()
    assert wandb_runs(tmp_path) == []
    assert not (tmp_path / "mlflow.db").exists()
