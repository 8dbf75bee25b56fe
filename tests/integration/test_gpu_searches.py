"""Searches and launchers on a real GPU. These skip without one."""

import os
import shutil
import subprocess
import sys

import pytest
import torch

import tuner
from tests.helpers.processes import run_two_ranks
from tests.helpers.searches import events_of, reports_of, run_tuner, summary_of, write_project
from tests.helpers.training import fitted, validations
from tuner.runtime.ports import claimed_port
from tuner.space import yaml_io

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
FIRST_GPU = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
ONE_GPU = {"CUDA_VISIBLE_DEVICES": FIRST_GPU}
GRID = {"asha": False, "search": {"sampler": "grid", "retries": 0}}
NOT_USED = "has not used it"


def search(folder):
    """Give the run folder and what was printed."""
    return folder / "runs/s", run_tuner("run", "s.yaml", "--no-dashboard", cwd=folder, env=os.environ | ONE_GPU).stdout


BREAKERS = """
    import torch

    def train(config):
        kind = config["kind"]
        values = torch.ones(4, device="cuda")
        tuner.report(wer=values.sum().item(), pid=os.getpid())
        if kind.startswith("bad index"):
            picked = values[torch.tensor([9], device="cuda")]
        if kind == "bad index":
            picked.item()
        if kind == "too large":
            torch.empty(2**40, device="cuda")
"""


def test_a_trial_that_breaks_the_gpu_or_fills_it_does_not_spoil_the_next(tmp_path):
    kinds = ["bad index", "bad index, never read", "too large", "sound", "sound again"]
    write_project(tmp_path, BREAKERS, space={"kind": {"choices": kinds}}, config={"batch_size": 8}, **GRID)
    run, out = search(tmp_path)
    states = [trial["state"] for trial in summary_of(run)["trials"]]
    assert states == ["failed", "completed", "failed", "completed", "completed"]
    endings = {event["trial"]: event for event in events_of(run) if event["event"] == "end"}
    assert "device-side assert" in endings[0]["reason"]
    assert endings[2]["cause"] == "out of GPU memory"
    pids = [reports_of(run, trial)[0]["pid"] for trial in range(5)]
    assert len(set(pids[:4])) == 4
    assert pids[3] == pids[4]
    assert NOT_USED not in out


@pytest.mark.parametrize(
    "resources", [{"gpus": 0.5, "cpus": 0.5}, {"gpus": 0.5, "cpus": 0.5, "workers": 2}], ids=["trials", "ranks"]
)
def test_two_share_a_gpu_and_learn_as_one_does(tmp_path, parallel_text, resources):
    config = parallel_text | {"tf32": False, "model": parallel_text["model"] | {"dropout": 0}}
    keys = {"metric": "perplexity", "max_epochs": 2, "resources": resources}
    write_project(tmp_path, train="seq2seq", config=config, space={"grad_clip": {"choices": [1, 2]}}, **keys, **GRID)
    run, out = search(tmp_path)
    assert [trial["state"] for trial in summary_of(run)["trials"]] == ["completed"] * 2
    assert NOT_USED not in out
    alone = fitted(tuner.load_best(run))
    best = min(report["perplexity"] for report in alone.reports)
    assert summary_of(run)["best"]["value"] == pytest.approx(best, rel=1e-3)


@pytest.fixture
def exact(seq2seq, tmp_path):
    """A config, also in c.yaml, whose curve is the same on any device and with any number of ranks."""
    config = seq2seq | {"tf32": False, "model": seq2seq["model"] | {"dropout": 0}}
    (tmp_path / "c.yaml").write_text(yaml_io.dump(config))
    return config


def losses(reports):
    return pytest.approx([report["loss"] for report in reports], rel=1e-3)


@pytest.mark.parametrize("gpus", [(FIRST_GPU, ""), ("", FIRST_GPU)], ids=["to the CPU", "to the GPU"])
def test_a_training_goes_on_on_another_device(tmp_path, exact, gpus):
    for visible in gpus:
        shutil.rmtree(tmp_path / "out/checkpoints/epoch_0003", ignore_errors=True)
        done = run_tuner(
            "train", "c.yaml", "--out", "out", cwd=tmp_path, env=os.environ | {"CUDA_VISIBLE_DEVICES": visible}
        )
    assert "Going on after epoch 2" in done.stdout
    assert [row["loss"] for row in validations(tmp_path / "out")] == losses(fitted(exact).reports)


# NCCL refuses two ranks on one GPU, unless NCCL_HOSTID tells it that they are on different machines.


def test_two_nccl_ranks_train_as_one_does(tmp_path, exact):
    words = [sys.executable, "-m", "tuner", "train", "c.yaml", "--out", "out"]
    with claimed_port() as port:
        shared = ONE_GPU | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "NCCL_SOCKET_IFNAME": "lo"}
        assert run_two_ranks(words, tmp_path, 120, lambda rank: shared | {"NCCL_HOSTID": rank}) == [0, 0]
    assert [row["loss"] for row in validations(tmp_path / "out")] == losses(fitted(exact).reports)


WITH_THE_GPU_COUNTED_TWICE = """
import ray, tuner
from tuner.runtime import ray_private

start = ray.init
ray.init = lambda **options: start(**options | {"num_gpus": 2})
ray_private.gpu_count = lambda: 2
from tuner.cli import main
main(["run", "s.yaml", "--no-dashboard"])
"""
ON_NCCL = """
    import torch, torch.distributed as dist, tuner.torch

    os.environ["NCCL_HOSTID"] = str(os.getpid())

    def train(config):
        assert dist.get_backend() == "nccl"
        for epoch in range(1, 6):
            if epoch == 2 and config["kind"] == f"rank {dist.get_rank()} raises":
                raise ValueError("its own fault")
            if epoch == 2 and config["kind"] == f"rank {dist.get_rank()} breaks the GPU":
                torch.ones(4, device="cuda")[torch.tensor([9], device="cuda")].item()
            wer, ranks = tuner.torch.sum_over_ranks(epoch, 1)
            tuner.report(wer=wer, ranks=ranks, pid=os.getpid())
"""


def test_nccl_ranks_stop_together_and_one_that_fails_hangs_nothing(tmp_path):
    kinds = ["sound", "sound again", "rank 0 raises", "rank 1 raises", "rank 1 breaks the GPU", "sound at last"]
    keys = {"max_epochs": 5, "patience": 1, "resources": {"workers": 2, "cpus": 0.5}}
    write_project(tmp_path, ON_NCCL, space={"kind": {"choices": kinds}}, **keys, **GRID)
    twice = {"CUDA_VISIBLE_DEVICES": f"{FIRST_GPU},{FIRST_GPU}"}
    words = [sys.executable, "-c", WITH_THE_GPU_COUNTED_TWICE]
    subprocess.run(words, cwd=tmp_path, env=os.environ | twice, check=True, timeout=300)
    trials = summary_of(run := tmp_path / "runs/s")["trials"]
    assert [trial["state"] for trial in trials] == ["converged"] * 2 + ["failed"] * 3 + ["converged"]
    assert "its own fault" in trials[2]["reason"]
    assert "its own fault" in trials[3]["reason"]
    assert "device-side assert" in trials[4]["reason"]
    assert [(report["wer"], report["ranks"]) for report in reports_of(run, 5)] == [(2, 2), (4, 2)]
    assert reports_of(run, 0)[0]["pid"] == reports_of(run, 1)[0]["pid"]
