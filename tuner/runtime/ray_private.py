"""Every name of Ray that we touch and Ray does not promise to keep. None has a public equivalent.

Before you allow a new version, check these too: the attributes of `TuneSession`, the variables in `driver/local.py`
and `driver/tune_loop.py`, and the folder of a job in `record/origin.py`.
"""

import contextlib
import functools
import ipaddress
import math
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

_BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"


def cpu_count() -> int:
    """Count the CPUs as Ray does, within a container's limit."""
    from ray._private.utils import get_num_cpus

    return get_num_cpus(override_docker_cpu_warning=True)


def gpu_count() -> float:
    """Count the GPUs that this process may see."""
    from ray._private.accelerators import get_accelerator_manager_for_resource

    manager = get_accelerator_manager_for_resource("GPU")
    if manager is None:
        return 0
    visible = manager.get_current_process_visible_accelerator_ids()
    return min(manager.get_current_node_num_accelerators(), math.inf if visible is None else len(visible))


def has_cuda_gpus() -> bool:
    """Whether this machine's GPUs are of a kind that torch calls `cuda`. Ray also counts Apple's and Intel's."""
    from ray._private import accelerators

    kinds = (accelerators.NvidiaGPUAcceleratorManager, accelerators.AMDGPUAcceleratorManager)
    return accelerators.get_accelerator_manager_for_resource("GPU") in kinds


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Keep Ray on loopback. It reads the variable for that once, at import, which may have been long before."""
    from ray._private import ray_constants

    with mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False, create=True):
        yield


@contextlib.contextmanager
def helper_processes(dashboard: bool, forwards_output: bool) -> Iterator[None]:
    """Start only those of Ray's helpers that will be used, which `ray.init` has no arguments for.

    The autoscaler's monitor fills two panels of the dashboard. The log monitor sends the workers' output to the driver.
    The dashboard's agent takes any free port: where another Ray has the usual one, the start is held up for seconds,
    and the dashboard then shows no logs.
    """
    from ray._private.parameter import RayParams

    with_helpers = functools.partialmethod(
        RayParams.__init__,
        dashboard_agent_listen_port=0,
        no_monitor=not dashboard,
        include_log_monitor=forwards_output,
    )
    with mock.patch.object(RayParams, "__init__", with_helpers):
        yield


def declare_no_cloud(home: Path) -> None:
    """Ray asks cloud metadata servers where it is, unless its home folder has this file."""
    (home / _BOOTSTRAP_FILE).write_text("provider: {type: local}\n")


def why_not_local(home: Path) -> str | None:
    """Try both of the measures above on this Ray, with its ways out blocked. Say which one fails, if any does."""
    try:
        import ray
        from ray._common.usage import usage_lib
        from ray._private import services

        with mock.patch.object(services, "node_ip_address_from_perspective", return_value="0.0.0.0"):
            if not ipaddress.ip_address(services.get_node_ip_address()).is_loopback:
                return "it would listen on the network"
        with mock.patch.object(usage_lib, "get_cloud_from_metadata_requests") as asks_the_cloud:
            usage_lib.get_cluster_config_to_report(str(home / _BOOTSTRAP_FILE))
        reporter = Path(ray.__file__).parent / "dashboard/modules/usage_stats/usage_stats_head.py"
        if asks_the_cloud.called or _BOOTSTRAP_FILE not in reporter.read_text():
            return "it would ask cloud metadata servers where it is"
    except (ImportError, AttributeError, TypeError, ValueError, OSError) as error:
        return f"its insides have changed ({error})"
    return None


def init_options(temp_folder: Path) -> dict[str, Any]:
    return {"_temp_dir": str(temp_folder)}


def logs_folder() -> Path:
    """Return the folder of this node's logs."""
    from ray._private import worker

    return Path(worker._global_node.get_logs_dir_path())


def actor_of(tune_trial: Any) -> Any:
    """Return the trial's actor, or None while it has none."""
    return tune_trial.temporary_state.ray_actor


def error_of(tune_trial: Any) -> tuple[BaseException | None, str]:
    """Return the exception that ended the trial's actor, and its text. Tune keeps only the text of a lack of memory.

    They come from the driver's own files. `get_error` reads the storage, which Tune has yet to copy them to.
    """
    pickled, written = tune_trial.pickled_error_file, tune_trial.error_file
    text = Path(written).read_text(errors="replace") if written else ""
    error = pickle.loads(Path(pickled).read_bytes()) if pickled else None
    return error, text.partition("\n")[2].strip()  # the first line counts the failures


@contextlib.contextmanager
def memory_kills_as_deaths() -> Iterator[None]:
    """Have Tune take a worker that Ray killed for lack of memory as dead. It would end the whole search."""
    from ray.air.execution._internal.actor_manager import RayActorManager
    from ray.exceptions import OutOfMemoryError, RayActorError

    original = RayActorManager._actor_task_failed

    def on_failure(manager: Any, tracked_actor_task: Any, exception: Exception) -> None:
        if isinstance(exception, OutOfMemoryError):
            exception = RayActorError(error_msg=str(exception))
        original(manager, tracked_actor_task, exception)

    with mock.patch.object(RayActorManager, "_actor_task_failed", on_failure):
        yield


@contextlib.contextmanager
def no_census_of_callbacks() -> Iterator[None]:
    """Keep Tune from importing MLflow, W&B and Comet, only to name its callbacks in a usage report."""
    with mock.patch("ray.air._internal.usage.tag_callbacks", create=True):
        yield


@contextlib.contextmanager
def tune_session(session: object) -> Iterator[None]:
    """Make `session` what `ray.tune.report`, `get_checkpoint` and `get_context` talk to."""
    from ray.train._internal import session as holder

    holder._session = session
    try:
        yield
    finally:
        holder._session = None
