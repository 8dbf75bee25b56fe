"""One bad trial never spoils the next, on a real Ray. Stand-ins play the parts of CUDA and NCCL."""

import os

import pytest

from tests.helpers.searches import events_of, run_tuner, summary_of, write_project

GRID = {"sampler": "grid", "concurrency": 1}
SECRET = "hf_0123456789abcdef"
BREAKERS = """
    import math, socket, torch

    def broken(*_):
        raise RuntimeError("CUDA error: device-side assert triggered")

    def train(config):
        kind = config["kind"]
        print("token", os.environ["HF_TOKEN"])
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "" and "LOCAL_RANK" not in os.environ
        assert Path.home().name == "mine"
        socket.create_server((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))).close()
        tuner.report(wer=1, pid=os.getpid(), port=int(os.environ["MASTER_PORT"]))
        if kind in ("poisons", "poisons in silence"):
            torch.cuda.empty_cache = torch.cuda.manual_seed_all = broken
        if kind == "poisons":
            broken()
        if kind == "too large":
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        if kind == "tells":
            raise ValueError(os.environ["HF_TOKEN"])
        if kind == "dies":
            print("last words", os.environ["HF_TOKEN"], flush=True)
            os._exit(1)
        while kind == "swallows":
            try:
                tuner.report(wer=math.nan)
            except BaseException:
                pass
"""
ONE_SEARCH = pytest.mark.xdist_group("workers")  # these tests share it, so they run in one process


@pytest.fixture(scope="module")
def spoilt(tmp_path_factory):
    top = tmp_path_factory.mktemp("spoilt")
    kinds = ["poisons", "poisons in silence", "swallows", "too large", "tells", "sound", "dies"]
    keys = {"config": {"batch_size": 8}, "asha": False, "resources": {"gpus": 0}, "env": ["HF_TOKEN", "HOME"]}
    write_project(top, BREAKERS, space={"kind": {"choices": kinds}}, search=GRID | {"retries": 0}, **keys)
    environment = os.environ | {
        "HF_TOKEN": SECRET,
        "CUDA_VISIBLE_DEVICES": "0,1",
        "LOCAL_RANK": "3",
        "HOME": str(top / "mine"),
    }
    return top / "runs/s", run_tuner("run", "s.yaml", "--no-dashboard", cwd=top, env=environment).stdout


@pytest.mark.slow
@ONE_SEARCH
def test_an_unfit_worker_is_replaced_and_the_next_trial_pays_nothing(spoilt):
    run, out = spoilt
    states = [trial["state"] for trial in summary_of(run)["trials"]]
    assert states == ["failed", "completed", "diverged", "failed", "failed", "completed", "failed"]
    assert {event["trial"] for event in events_of(run) if event["event"] == "lost"} <= {6}
    firsts = [event["metrics"] for event in events_of(run) if event.get("epoch") == 1]
    assert len({first["pid"] for first in firsts[:5]}) == 5
    assert firsts[4]["pid"] == firsts[5]["pid"]  # a plain exception spoils nothing
    assert len({first["port"] for first in firsts}) > 1
    assert "catches the SystemExit" in out


@ONE_SEARCH
def test_running_out_of_gpu_memory_is_blamed_on_the_config(spoilt):
    ending = next(event for event in events_of(spoilt[0]) if event["event"] == "end" and event["trial"] == 3)
    assert ending["reason"].startswith("ran out of GPU memory")
    assert ending.get("blamed", True)
    assert "Lower batch_size." in spoilt[1]


@ONE_SEARCH
def test_the_values_of_env_are_nowhere_in_the_run_folder(spoilt):
    run, out = spoilt
    assert f"token {'*' * len(SECRET)}" in (run / "logs/trial_0005.log").read_text()
    assert [path for path in run.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []
    assert SECRET not in out


COLLECTIVE = """
    import glob, torch, torch.distributed as dist

    destroy = dist.destroy_process_group

    def destroy_as_nccl_does():
        Path(f"left-{os.environ['MASTER_PORT']}-{os.environ['RANK']}").touch()
        while len(glob.glob(f"left-{os.environ['MASTER_PORT']}-*")) < 2:
            time.sleep(0.01)
        destroy()

    dist.destroy_process_group = destroy_as_nccl_does

    def train(config):
        for epoch in range(1, 6):
            Path(f"{config['kind']}-{epoch}-{os.environ['RANK']}").touch()
            dist.all_reduce(torch.ones(1))
            if config["kind"] != "first alone" or os.environ["RANK"] == "0":
                tuner.report(wer=epoch, pid=os.getpid())
"""


@pytest.mark.slow
def test_all_ranks_stop_at_the_same_report(tmp_path):
    space = {"kind": {"choices": ["a", "first alone", "b"]}}
    keys = {"max_epochs": 5, "patience": 1, "asha": False, "resources": {"workers": 2, "cpus": 0.5}}
    write_project(tmp_path, COLLECTIVE, space=space, search=GRID | {"retries": 0}, **keys)
    run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path)
    assert [(t["state"], t["epochs"]) for t in summary_of(tmp_path / "runs/s")["trials"]] == [("converged", 2)] * 3
    assert sorted(path.name for path in tmp_path.glob("a-*")) == ["a-1-0", "a-1-1", "a-2-0", "a-2-1"]
    pids = [event["metrics"]["pid"] for event in events_of(tmp_path / "runs/s") if event.get("epoch") == 1]
    assert pids[0] == pids[1] != pids[2]  # a rank that never reports cannot be stopped, so both are replaced


ON_LIGHTNING = """
    import accelerate, lightning, torch, tuner.lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, index):
            print(self.global_rank, *batch.flatten().int().tolist(), file=open(f"seen-{self.current_epoch}", "a"))
            self.log("wer", self.x + self.current_epoch, on_step=False, on_epoch=True)
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def train(config):
        accelerate.Accelerator(cpu=True, mixed_precision=["no", "bf16"][config["x"]])
        model = Model()
        model.x = float(config["x"])
        options = {"logger": False, "enable_checkpointing": False, "callbacks": [tuner.lightning.ReportCallback()]}
        trainer = lightning.Trainer(max_epochs=4, accelerator="cpu", devices=2, **options)
        trainer.fit(model, torch.utils.data.DataLoader(torch.arange(4.0)[:, None], batch_size=2))
"""


@pytest.mark.slow
def test_lightnings_ranks_share_the_data_and_stop_together_and_accelerate_starts_afresh(tmp_path):
    keys = {"patience": 1, "asha": False, "resources": {"workers": 2, "cpus": 0.5}}
    write_project(tmp_path, ON_LIGHTNING, space={"x": {"choices": [0, 1]}}, search=GRID | {"retries": 0}, **keys)
    run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path)
    assert [(t["state"], t["epochs"]) for t in summary_of(tmp_path / "runs/s")["trials"]] == [("converged", 2)] * 2
    first, second = (line.split() for line in sorted(set((tmp_path / "seen-0").read_text().splitlines())))
    assert (first[0], second[0], sorted(first[1:] + second[1:])) == ("0", "1", list("0123"))
    assert not (tmp_path / "seen-2").exists()


def test_a_function_with_a_seed_of_its_own_is_not_confirmed_by_rounding_errors(tmp_path, one_ray):
    code = """
    import torch

    def train(config):
        torch.manual_seed(42)
        tuner.report(wer=20 - config["x"] / 10 + config["seed"] / 1000)
    """
    keys = {"config": {"x": 0}, "space": {"x": {"choices": [1]}}, "max_epochs": 1, "confirm": True}
    write_project(tmp_path, code, search=GRID, **keys)
    run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, env=one_ray)
    summary = summary_of(tmp_path / "runs/s")
    assert (summary["confirmation"]["verdict"], summary["best"]["trial"]) == ("unclear", 0)
    assert "the seed did nothing" in summary["conclusion"]
