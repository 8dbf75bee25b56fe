"""Signals, dying workers, full disks and several ranks, on a real Ray."""

import functools
from pathlib import Path
from unittest import mock

from tuner.runtime import ray_private
from tuner.runtime.driver import local


def test_a_token_file_that_appears_after_a_first_try_is_not_given_to_ray(tmp_path, monkeypatch):
    for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_MODE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "appears"))
    monkeypatch.setattr(local, "_process_token", functools.cache(local._process_token.__wrapped__))
    first = Path(local._token_file(tmp_path)).read_text()
    (tmp_path / "appears").write_text("another")
    assert Path(local._token_file(tmp_path)).read_text() == first


def test_tune_takes_a_worker_that_ray_killed_for_memory_as_dead():
    from ray.air.execution._internal.actor_manager import RayActorManager
    from ray.exceptions import OutOfMemoryError

    manager, task = mock.Mock(), mock.Mock()
    with ray_private.memory_kills_as_deaths():
        RayActorManager._actor_task_failed(
            manager, tracked_actor_task=task, exception=OutOfMemoryError("low on memory")
        )
    assert "low on memory" in str(task._tracked_actor._on_error.call_args.args[1])
