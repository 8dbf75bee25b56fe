"""One bad trial never spoils the next, on a real Ray. Stand-ins play the parts of CUDA and NCCL."""

import sys
from types import SimpleNamespace

import pytest

from tests.helpers.searches import feed, search_of, write_project
from tuner.runtime import ray_private
from tuner.runtime.driver import resources
from tuner.runtime.worker import devices
from tuner.space.spec import Resources
from tuner.views.crashes import crash_patterns


@pytest.mark.parametrize(
    ("env", "words"), [({"A": "secret"}, "names alone"), (["A=secret"], "names alone"), (["UNSET_"], "is not set here")]
)
def test_env_takes_the_names_of_variables_that_are_set(cli, tmp_path, env, words):
    code, _, error = cli("run", write_project(tmp_path, env=env))
    assert code == 2
    assert words in error
    assert "secret" not in error.partition(" env: ")[2]


def test_retries_count_the_losses_since_the_trial_last_got_further():
    search = search_of(max_epochs=9, asha=False, search={"retries": 1})
    for epoch in range(6):
        search.report(trial := search.next(), {"wer": 1}, f"saved {epoch}")
        search.lose(trial, "pre-empted")
    assert trial.number == 0
    assert trial.epochs == 6
    assert trial.state == "cut off"

    search = search_of(search={"retries": 1})
    for _ in range(2):  # with no checkpoint it dies at the same place each time
        search.report(trial := search.next(), {"wer": 1})
        search.lose(trial, "pre-empted")
    assert trial.number == 0
    assert trial.state == "failed"


def test_the_ending_names_the_searched_key_that_takes_the_memory():
    space = {"x": {"choices": [1, 2]}, "batch_size": {"choices": [8, 64]}}
    search = search_of(space=space, search={"sampler": "grid"}, asha=False)
    while trial := search.next():
        search.fail(trial, "ran out", "out of GPU memory") if trial.params["batch_size"] > 8 else feed(
            search, [1], trial
        )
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
        use.poll()
    assert use.is_idle() == is_idle
