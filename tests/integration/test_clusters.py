"""Clusters from `ray start`, inside one network of loopback alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tuner
from tests.helpers.namespace import loopback_only
from tests.helpers.searches import ROOT, events_of, python_path, reports_of, summary_of, write_project
from tuner.space import yaml_io

pytestmark = pytest.mark.skipif(not loopback_only(), reason="`ray start` reports home unless it cannot reach out")


def run_script(name, folder):
    (folder / "ray_bootstrap_config.yaml").write_text(yaml_io.dump({"provider": {"type": "local"}}))
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_GRAFANA_HOST": "DISABLED", "RAY_AUTH_MODE": "disabled"}
    own = {"HOME": str(folder), "PYTHONPATH": python_path(ROOT), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
    done = subprocess.run(
        [*loopback_only(), sys.executable, "-m", f"tests.helpers.{name}"],
        cwd=folder,
        env=os.environ | quiet | own,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.slow
def test_two_nodes_of_which_one_lacks_the_files_and_dies(tmp_path):
    code = """
        import ray, tempfile
        from neighbour import PAUSE

        def train(config):
            saved, folder = tuner.last_checkpoint(), Path(tempfile.mkdtemp(dir=Path(config["signal"]).parent))
            for epoch in range(int((saved / "epoch").read_text()) + 1 if saved else 1, 5):
                while epoch == 3 and "SECOND_NODE" in os.environ:
                    Path(config["signal"]).touch()
                    time.sleep(PAUSE)
                while epoch == 3 and not Path(config["signal"]).exists():
                    time.sleep(PAUSE)
                (folder / "epoch").write_text(str(epoch))
                tuner.report(wer=config["x"] + 1 / epoch, second="SECOND_NODE" in os.environ, checkpoint=folder)
    """
    keys = {"config": {"signal": str(tmp_path / "signal")}, "asha": False, "search": {"trials": 4}}
    write_project(tmp_path / "project", code, **keys)
    (tmp_path / "project/neighbour.py").write_text("PAUSE = 0.1")
    run_script("two_nodes", tmp_path)
    assert "does not reach" in (tmp_path / "refusal").read_text()
    assert [(t["state"], t["epochs"]) for t in summary_of(tmp_path / "out")["trials"]] == [("completed", 4)] * 4
    moved = next(event["trial"] for event in events_of(tmp_path / "out") if event["event"] == "lost")
    assert [report["second"] for report in reports_of(tmp_path / "out", moved)] == [1, 1, 0, 0]


@pytest.mark.slow
def test_a_submitted_job_waits_for_a_gpu_node_that_alone_has_the_data_and_a_second_job_goes_on(tmp_path, parallel_text):
    (tmp_path / "data").mkdir()
    dev = shutil.move(parallel_text["data"]["dev"], tmp_path / "data")
    config = parallel_text | {"data": {"train": "train.tsv", "dev": dev, "source_units": "char"}}
    keys = {"space": {"grad_clip": {"choices": [1, 2]}}, "resources": {"gpus": 1}, "env": ["HF_TOKEN"]}
    write_project(tmp_path / "project", train="seq2seq", config=config, max_epochs=1, **keys)
    shutil.move(parallel_text["data"]["train"], tmp_path / "project")
    out = run_script("job_cluster", tmp_path)
    for words in ("The workers will be asked", "A node has come", "96 train, 23 dev", "has not used it", "has changed"):
        assert words in out
    assert [trial["state"] for trial in summary_of(tmp_path / "out")["trials"]] == ["completed"] * 2
    train = Path(tuner.load_best(tmp_path / "out")["data"]["train"])
    assert train == tmp_path / "out/job_files/train.tsv"
    assert train.exists()
    assert "working_dir_files" not in (tmp_path / "out/best_config.yaml").read_text()
