"""Every name of Ray that we touch and Ray does not promise to keep. Check each before allowing a new version.

Check these too: the attributes of `TuneSession`, the variables in `driver/local.py` and `driver/tune_loop.py`,
and the folder of a job in `record/origin.py`.
"""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Ray's words for the deaths that may be a trial's own doing, and ours.
_CRASHES = {"low on memory": "its node ran out of memory", "worker process has died": "its process died"}


def cpu_count() -> int:
    """As Ray counts them, within a container's limit."""
    from ray._private.utils import get_num_cpus

    return get_num_cpus(override_docker_cpu_warning=True)


def gpu_count() -> float:
    """Those that this process may see."""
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
    """Ray reads the variable for this once, at import, which may have been long before."""
    from ray._private import ray_constants

    before = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def declare_no_cloud(home: Path) -> None:
    """Ray asks cloud metadata servers where it is, unless its home folder has this file."""
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")


def init_options(temp_folder: Path, metrics_port: int) -> dict[str, Any]:
    return {"_temp_dir": str(temp_folder), "_metrics_export_port": metrics_port}


def logs_folder() -> Path:
    """Of this node."""
    from ray._private import worker

    return Path(worker._global_node.get_logs_dir_path())


def actor_of(tune_trial: Any) -> Any:
    """None while it has no actor."""
    return tune_trial.temporary_state.ray_actor


def error_of(tune_trial: Any) -> str:
    """From the driver's own file. `get_error` reads the storage, which Tune has yet to copy it to."""
    path = tune_trial.error_file
    text = Path(path).read_text(errors="replace") if path else ""
    return text.partition("\n")[2].strip()  # the first line counts the failures


def crash_in(error: str) -> str | None:
    """The cause of a worker's death, if it may be the trial's own doing."""
    return next((cause for words, cause in _CRASHES.items() if words in error), None)


@contextlib.contextmanager
def tune_session(session: object) -> Iterator[None]:
    """Be what `ray.tune.report`, `get_checkpoint` and `get_context` talk to."""
    from ray.train._internal import session as holder

    holder._session = session
    try:
        yield
    finally:
        holder._session = None
