"""Start a Ray that stays on this machine and leaves nothing behind.

A test traces its system calls, to show that it reaches nothing beyond loopback.
"""

import contextlib
import functools
import importlib.metadata
import ipaddress
import os
import re
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from tuner.errors import TunerError, first_line, listing
from tuner.runtime import ray_private, reaper
from tuner.runtime.driver import cluster
from tuner.runtime.driver.cluster import Cluster
from tuner.runtime.driver.resources import local_resources
from tuner.runtime.environment import is_slurm_job_without_gpus, short_temp_root, temp_root, variables
from tuner.runtime.ports import claimed_port
from tuner.training.data.cache import SCRATCH_VARIABLE

DASHBOARD_PORT = 8265
REPLACED_VARIABLES = ("HOME", "TMPDIR", "OMP_NUM_THREADS")  # Ray's processes get values of their own for these
_TRIES = 3  # on a loaded machine Ray's start runs into Ray's own time limits
_LOG_LINES = 15


class _StartError(Exception):
    pass


@contextlib.contextmanager
def local_ray(dashboard: bool, threads: int, verbose: bool, say: Callable[[str], None]) -> Iterator[Cluster]:
    for attempt in range(1, _TRIES + 1):
        try:
            with _started(dashboard, threads, verbose, say) as started:
                yield started
            return
        except _StartError as error:
            if attempt == _TRIES:
                hint = "" if verbose else "\nAdd --verbose to see Ray's own output and logs."
                raise TunerError(f"Ray did not start in {_TRIES} tries: {error}{hint}") from error.__cause__
            say(f"Ray did not start ({first_line(error)}). Trying again, {attempt + 1} of {_TRIES}.")


@contextlib.contextmanager
def _started(dashboard: bool, threads: int, verbose: bool, say: Callable[[str], None]) -> Iterator[Cluster]:
    """Each try has its own folders and its own reaper, which ends whatever a failed one had started."""
    import ray

    home = Path(tempfile.mkdtemp(prefix="tuner-", dir=short_temp_root()))
    caches = tempfile.mkdtemp(prefix="tuner-", dir=temp_root())  # large, so they follow TMPDIR however long it is
    with reaper.watching([str(home), caches], reaper.GRACE_SECONDS) as marker, ray_private.loopback_only():
        ray_private.declare_no_cloud(home)
        if reason := ray_private.why_not_local(home):
            raise _not_local(reason)
        token_file = _token_file(home)
        users_own = {"HOME": str(Path.home()), "TMPDIR": temp_root()}
        inherited = _variables_for_ray(home, threads) | {SCRATCH_VARIABLE: caches, marker: "1"}
        usual_port = DASHBOARD_PORT if dashboard else None
        with variables(_variables_for_driver(token_file)):
            try:
                with (
                    variables(inherited),
                    _plain_interpreter(home),
                    claimed_port(usual_port) as dashboard_port,
                    ray_private.helper_processes(dashboard, forwards_output=verbose),
                ):
                    url = cluster.init(
                        verbose,
                        address="local",
                        num_cpus=local_resources()["CPU"],
                        num_gpus=0 if is_slurm_job_without_gpus() else None,
                        # None goes on without a dashboard that fails to start; True would raise.
                        include_dashboard=None if dashboard else False,
                        dashboard_port=dashboard_port,
                        **ray_private.init_options(home / "ray"),
                    )
            except Exception as error:
                if verbose:
                    _show_logs(home / "ray", say)
                raise _StartError(str(error) or type(error).__name__) from error
            if verbose and dashboard and url is None:
                _show_logs(home / "ray", say)
            try:
                if address := next(_listening_beyond_loopback(marker), None):
                    raise _not_local(f"it listens on {address}")
                yield Cluster(
                    is_local=True,
                    dashboard=url,
                    token_file=token_file,
                    metrics=f"http://127.0.0.1:{ray.nodes()[0]['MetricsExportPort']}/metrics",
                    trial_variables=users_own,
                    kill=lambda: reaper.kill_marked(marker),
                    private_folder=home,
                )
            finally:
                ray.shutdown()


def _not_local(reason: str) -> TunerError:
    return TunerError(
        f"Ray {importlib.metadata.version('ray')} cannot be shown to stay on this machine, as {reason}. So it is not "
        "used. Install a version that tuner allows, or start a Ray yourself and give its --address."
    )


def _listening_beyond_loopback(marker: str) -> Iterator[str]:
    for process in reaper.marked(marker):
        with contextlib.suppress(psutil.Error):
            for connection in process.net_connections("tcp"):
                host = connection.laddr.ip.removeprefix("::ffff:") if connection.laddr else "::1"
                if connection.status == psutil.CONN_LISTEN and not ipaddress.ip_address(host).is_loopback:
                    yield host


def _variables_for_driver(token_file: str | None) -> dict[str, str]:
    """Return the variables that hold for as long as Ray runs. Ray's processes inherit them too."""
    values = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # 0: loopback only
    if token_file:
        values["RAY_AUTH_TOKEN_PATH"] = token_file
    return values


def _variables_for_ray(home: Path, threads: int) -> dict[str, str]:
    loopback = next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")
    defaults = {
        "RAY_GRAFANA_HOST": "DISABLED",
        "RAY_worker_niceness": "0",
        # Ray would start an idle worker for each core, and Tune's trials cannot use those.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        # Timers that suit a cluster, and would keep a twentieth of a core busy.
        "RAY_raylet_report_resources_period_milliseconds": "500",  # to the head, from its only node
        "EVENT_AGENT_REPORT_INTERVAL_SECONDS": "2",
        "METRICS_RECORD_INTERVAL_S": "60",  # the dashboard's own use of memory, for Prometheus
        # A worker would send SIGKILL to its program and to its reaper, which gives the program time to close its files.
        "RAY_kill_child_processes_on_worker_exit": "0",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
    left_to_us = {name: value for name, value in defaults.items() if name not in os.environ}
    return left_to_us | {
        "HOME": str(home),
        "TMPDIR": str(home),
        "PYTHONUSERBASE": site.getuserbase(),  # which would follow HOME
        "OMP_NUM_THREADS": str(threads),
        "SPT_NOENV": "1",  # or naming a process erases the reaper's marker
    }


def _show_logs(temp_folder: Path, say: Callable[[str], None]) -> None:
    """Show the end of each of Ray's logs, which are about to be deleted."""
    for path in sorted(temp_folder.glob("session_latest/logs/*")):
        if path.is_file() and (lines := path.read_text(errors="replace").splitlines()):
            say(f"The end of Ray's {path.name}:{listing(lines[-_LOG_LINES:])}")


@contextlib.contextmanager
def _plain_interpreter(home: Path) -> Iterator[None]:
    """Ray gives Python's path to a shell without quotes, so one with a space goes by a link."""
    own = sys.executable
    if re.search(r"[^\w/.+@-]", own) and Path(own).is_relative_to(sys.prefix):
        (home / "python").symlink_to(sys.prefix)
        sys.executable = str(home / "python" / Path(own).relative_to(sys.prefix))
    try:
        yield
    finally:
        sys.executable = own


def _token_file(home: Path) -> str | None:
    """Return the user's own token file, or else write one, which Ray would have put into their home."""
    if "RAY_AUTH_TOKEN" in os.environ or os.environ.get("RAY_AUTH_MODE") == "disabled":
        return None
    if _users_token() == _process_token():
        return str(_users_token_file())
    (home / "token").write_text(_process_token())
    return str(home / "token")


def _users_token_file() -> Path:
    return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token").absolute()


def _users_token() -> str | None:
    return _users_token_file().read_text().strip() if _users_token_file().is_file() else None


@functools.cache
def _process_token() -> str:
    """Ray remembers the first token that a process gives it, so a file that appears or changes later cannot serve."""
    return _users_token() or secrets.token_hex(32)
