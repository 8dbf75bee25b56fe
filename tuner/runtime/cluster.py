"""Start a local Ray that stays on this machine, or join a cluster."""

import contextlib
import functools
import logging
import math
import os
import re
import secrets
import signal
import site
import socket
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.errors import InputError, Interrupted, TunerError
from tuner.runtime import reaper
from tuner.runtime.environment import on_signals, short_temp_root, variables
from tuner.space.spec import Resources
from tuner.training.tasks import SCRATCH_VARIABLE

DASHBOARD_PORT = 8265


@dataclass
class Cluster:
    is_local: bool
    dashboard: str | None = None
    token_file: str | None = None
    metrics: str | None = None
    trials_page: str | None = None
    trial_variables: dict[str, str] = field(default_factory=dict)
    """To set in each worker before the user's code loads."""


def chosen_address(address: str | None) -> str | None:
    """The cluster to join, or None for a local Ray."""
    address = address or os.environ.get("RAY_ADDRESS")
    if address and "://" in address:
        raise InputError(
            f"{address} is a Ray Client or dashboard address. On a node of the cluster use --address auto or "
            f"HOST:6379; from outside, use `ray job submit`."
        )
    return None if address == "local" else address or None


def is_running() -> bool:
    """Whether the caller has started a Ray of their own."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def local_resources() -> dict[str, float]:
    from ray._private.accelerators import get_accelerator_manager_for_resource
    from ray._private.utils import get_num_cpus

    cpus = get_num_cpus(override_docker_cpu_warning=True)
    if hasattr(os, "sched_getaffinity"):  # Slurm and taskset give fewer than the machine has
        cpus = min(cpus, len(os.sched_getaffinity(0)))
    gpus: float = 0
    if manager := get_accelerator_manager_for_resource("GPU"):
        visible = manager.get_current_process_visible_accelerator_ids()
        gpus = min(manager.get_current_node_num_accelerators(), math.inf if visible is None else len(visible))
    return {"CPU": max(1, cpus), "GPU": gpus}


def node_resources() -> list[dict[str, float]]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def bundle(resources: Resources, nodes: list[dict[str, float]]) -> dict[str, float]:
    """What one worker reserves."""
    gpus = float(any(node.get("GPU") for node in nodes)) if resources.gpus is None else resources.gpus
    return {"CPU": resources.cpus} | ({"GPU": gpus} if gpus else {})


def trials_that_fit(need: dict[str, float], workers: int, nodes: list[dict[str, float]]) -> int:
    def on(node: dict[str, float], name: str) -> int:
        have = node.get(name, 0)
        if name == "GPU" and need[name] < 1:  # a share cannot span two GPUs
            return int(have) * int(1 / need[name] + 1e-9)
        return int(have / need[name] + 1e-9)

    return sum(min(on(node, name) for name in need) for node in nodes) // workers


@contextlib.contextmanager
def connect(address: str | None, dashboard: bool, threads: int) -> Iterator[Cluster]:
    """A Ray that the caller has already started is used as it is, and left running."""
    import ray

    with _quiet():
        if is_running():
            yield Cluster(is_local=False)
        elif address:
            try:
                yield Cluster(False, _url(_init(address=address)))
            finally:
                ray.shutdown()
        else:
            with _local(dashboard, threads) as cluster:
                yield cluster


@contextlib.contextmanager
def _local(dashboard: bool, threads: int) -> Iterator[Cluster]:
    import ray
    from ray._private import ray_constants

    scratch = tempfile.mkdtemp(prefix="tuner-", dir=short_temp_root())
    caches = tempfile.mkdtemp(prefix="tuner-")  # these can be large, so they follow TMPDIR however long it is
    with reaper.watching([scratch, caches], grace=3) as marker:
        # Ray asks cloud metadata servers where it is, unless its home folder has this file.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        token = _token_file(Path(scratch))
        lasting = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # 0: loopback only
        lasting |= {"RAY_AUTH_TOKEN_PATH": token} if token else {}
        defaults = {"RAY_GRAFANA_HOST": "DISABLED", "RAY_worker_niceness": "0", "GLOO_SOCKET_IFNAME": _loopback()}
        defaults |= {"NCCL_SOCKET_IFNAME": _loopback()}
        for_ray = {name: value for name, value in defaults.items() if name not in os.environ}
        users_own = {"HOME": str(Path.home()), "TMPDIR": tempfile.gettempdir()}
        for_ray |= dict.fromkeys(users_own, scratch)
        for_ray |= {"PYTHONUSERBASE": site.getuserbase(), SCRATCH_VARIABLE: caches, marker: "1"}
        for_ray |= {"OMP_NUM_THREADS": str(threads), "SPT_NOENV": "1"}  # or naming a process erases the marker
        resources, metrics_port = local_resources(), _free_port(0)
        was_allowed, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False  # read at import
        try:
            with variables(lasting):
                with variables(for_ray), _plain_interpreter(Path(scratch)):
                    context = _init(
                        address="local",
                        num_cpus=resources["CPU"],
                        # None goes on without a dashboard that fails to start; True would raise.
                        include_dashboard=None if dashboard else False,
                        dashboard_port=_free_port(DASHBOARD_PORT),
                        _temp_dir=f"{scratch}/ray",
                        _metrics_export_port=metrics_port,
                    )
                try:
                    metrics = f"http://127.0.0.1:{metrics_port}/metrics"
                    yield Cluster(True, _url(context), token, metrics, trial_variables=users_own)
                finally:
                    ray.shutdown()
        finally:
            ray_constants.ENABLE_RAY_CLUSTER = was_allowed


@contextlib.contextmanager
def _plain_interpreter(scratch: Path) -> Iterator[None]:
    """Ray gives Python's path to a shell without quotes, so one with a space goes by a link."""
    own = sys.executable
    if re.search(r"[^\w/.+@-]", own) and Path(own).is_relative_to(sys.prefix):
        (scratch / "python").symlink_to(sys.prefix)
        sys.executable = str(scratch / "python" / Path(own).relative_to(sys.prefix))
    try:
        yield
    finally:
        sys.executable = own


def _init(**options: Any) -> Any:
    import ray

    try:
        with on_signals():  # also undoes the SIGTERM handler that Ray installs
            return ray.init(log_to_driver=False, configure_logging=False, **options)
    except BaseException as error:
        ray.shutdown()
        if isinstance(error, SystemExit) and error.code == signal.SIGTERM:
            raise Interrupted(signal.SIGTERM) from None
        if not isinstance(error, Exception):
            raise
        if options["address"] == "local":
            raise TunerError(f"Ray did not start: {error}") from error
        raise InputError(f"Cannot join the Ray cluster at {options['address']}: {error}") from error


def _url(context: Any) -> str | None:
    return f"http://{context.dashboard_url}" if context.dashboard_url else None


def _token_file(scratch: Path) -> str | None:
    """The user's own token if there is one. Else a new one, which Ray would have written into their home."""
    if "RAY_AUTH_TOKEN" in os.environ or os.environ.get("RAY_AUTH_MODE") == "disabled":
        return None
    own = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    if own.is_file():
        return str(own.absolute())
    (scratch / "token").write_text(_process_token())
    return str(scratch / "token")


@functools.cache
def _process_token() -> str:
    return secrets.token_hex(32)  # Ray remembers the first that a process gives it


def _loopback() -> str:
    return next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")


def _free_port(wanted: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", wanted))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    import ray.tune  # noqa: F401  it sets up its loggers as it loads

    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.train", "ray.air")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray\b")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
