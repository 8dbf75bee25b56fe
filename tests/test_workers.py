"""One bad trial never spoils the next, on a real Ray. Stand-ins play the parts of CUDA and NCCL."""

import os
import sys
from types import SimpleNamespace

import pytest

from tests.conftest import events_of, feed, run_tuner, search_of, summary_of, write_project
from tuner.runtime import ray_private
from tuner.runtime.driver import resources
from tuner.runtime.worker import devices
from tuner.search.diagnosis import OUT_OF_GPU_MEMORY, crash_patterns
from tuner.space.spec import Resources

GRID = {"sampler": "grid", "concurrency": 1}
SECRET = "hf_0123456789abcdef"
SPOILERS = """
    import math, socket, torch

    def broken(*_):
        raise RuntimeError("CUDA error: device-side assert triggered")

    def train(config):
        kind = config["kind"]
        print("token", os.environ["HF_TOKEN"])
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "" and "LOCAL_RANK" not in os.environ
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
    keys = {"config": {"batch_size": 8}, "asha": False, "resources": {"gpus": 0}, "env": ["HF_TOKEN"]}
    write_project(top, SPOILERS, space={"kind": {"choices": kinds}}, search=GRID | {"retries": 0}, **keys)
    environment = os.environ | {"HF_TOKEN": SECRET, "CUDA_VISIBLE_DEVICES": "0,1", "LOCAL_RANK": "3"}
    return top / "runs/s", run_tuner("run", "s.yaml", "--no-dashboard", cwd=top, env=environment).stdout


@ONE_SEARCH
def test_a_spoilt_worker_is_replaced_and_the_next_trial_pays_nothing(spoilt):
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
    assert (ending["reason"].startswith("ran out of GPU memory"), ending.get("blamed", True)) == (True, True)
    assert "Lower batch_size." in spoilt[1]


@ONE_SEARCH
def test_the_values_of_env_are_nowhere_in_the_run_folder(spoilt):
    run, out = spoilt
    assert f"token {'*' * len(SECRET)}" in (run / "logs/trial_0005.log").read_text()
    assert [path for path in run.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []
    assert SECRET not in out


@pytest.mark.parametrize(
    ("env", "words"), [({"A": "secret"}, "names alone"), (["A=secret"], "names alone"), (["UNSET_"], "is not set here")]
)
def test_env_takes_the_names_of_variables_that_are_set(cli, tmp_path, env, words):
    code, _, error = cli("run", write_project(tmp_path, env=env))
    assert (code, words in error, "secret" in error.partition(" env: ")[2]) == (2, True, False)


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


def test_all_ranks_stop_at_the_same_report(tmp_path):
    space = {"kind": {"choices": ["a", "first alone", "b"]}}
    keys = {"max_epochs": 5, "patience": 1, "asha": False, "resources": {"workers": 2, "cpus": 0.5}}
    write_project(tmp_path, COLLECTIVE, space=space, search=GRID | {"retries": 0}, **keys)
    run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path)
    assert [(t["state"], t["epochs"]) for t in summary_of(tmp_path / "runs/s")["trials"]] == [("converged", 2)] * 3
    assert sorted(path.name for path in tmp_path.glob("a-*")) == ["a-1-0", "a-1-1", "a-2-0", "a-2-1"]
    pids = [event["metrics"]["pid"] for event in events_of(tmp_path / "runs/s") if event.get("epoch") == 1]
    assert pids[0] == pids[1] != pids[2]  # a rank that never reports cannot be stopped, so both are replaced


def test_retries_count_the_losses_since_the_trial_last_got_further():
    search = search_of(max_epochs=9, asha=False, search={"retries": 1})
    for epoch in range(6):
        search.report(trial := search.next(), {"wer": 1}, f"saved {epoch}")
        search.lose(trial, "pre-empted")
    assert (trial.number, trial.epochs, trial.state) == (0, 6, "cut off")

    search = search_of(search={"retries": 1})
    for _ in range(2):  # with no checkpoint it dies at the same place each time
        search.report(trial := search.next(), {"wer": 1})
        search.lose(trial, "pre-empted")
    assert (trial.number, trial.state) == (0, "failed")


def test_the_ending_names_the_searched_key_that_takes_the_memory():
    space = {"x": {"choices": [1, 2]}, "batch_size": {"choices": [8, 64]}}
    search = search_of(space=space, search={"sampler": "grid"}, asha=False)
    while trial := search.next():
        search.fail(trial, OUT_OF_GPU_MEMORY) if trial.params["batch_size"] > 8 else feed(search, [1], trial)
    assert list(crash_patterns(search.spec, search.record.trials)) == [
        "2 trials ran out of GPU memory. Only such trials had batch_size above 8: narrow the space there. "
        "Lower batch_size."
    ]


@pytest.mark.parametrize(("kind", "gpus", "reserved"), [("Apple", None, None), ("Apple", 1, 1), ("Nvidia", None, 1)])
def test_only_a_cuda_gpu_is_reserved_unasked(monkeypatch, kind, gpus, reserved):
    from ray._private import accelerators

    manager = getattr(accelerators, f"{kind}GPUAcceleratorManager")
    monkeypatch.setattr(accelerators, "get_accelerator_manager_for_resource", lambda name: manager)
    assert ray_private.has_cuda_gpus() == (kind == "Nvidia")
    assert resources.bundle(Resources(gpus=gpus), [{"CPU": 8, "GPU": 1}]).get("GPU") == reserved


@pytest.mark.parametrize(("visible", "expected"), [("3", 0), ("1,3", 1), (None, 3)])
def test_local_rank_names_the_ranks_own_gpu(monkeypatch, visible, expected):
    monkeypatch.setattr("ray.get_gpu_ids", lambda: [3])
    variables = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
    monkeypatch.setattr("os.environ", variables | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {}))
    assert devices.local_rank() == expected


@pytest.mark.parametrize(
    ("is_program", "allocated", "megabytes", "is_idle"),
    [
        (False, 0, None, True),
        (False, 1, 0, False),
        (False, 0, 900, False),
        (True, 0, 4, True),
        (True, 0, 900, False),
        (True, 0, None, False),
    ],
)
def test_a_gpu_is_called_idle_only_where_that_is_known(monkeypatch, is_program, allocated, megabytes, is_idle):
    cuda = SimpleNamespace(is_initialized=lambda: True, max_memory_allocated=lambda: allocated)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr("ray.get_gpu_ids", lambda: [0])
    monkeypatch.setattr(devices, "_megabytes_used", lambda ids: megabytes)
    monkeypatch.setattr(devices, "_POLL_SECONDS", 0)
    use = devices.GpuUse(is_program)
    for _ in range(3):
        use.look()
    assert use.is_idle() == is_idle
