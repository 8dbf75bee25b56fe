"""Choose and initialise the Ray that a search runs on."""

import os
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.errors import InputError, Interrupted
from tuner.runtime.environment import on_signals


@dataclass
class Cluster:
    is_local: bool
    dashboard: str | None = None
    token_file: str | None = None
    metrics: str | None = None
    trial_variables: dict[str, str] = field(default_factory=dict)
    """The variables that each worker sets before the user's code loads."""
    kill: Callable[[], None] | None = None
    """A function that ends every process of a local Ray at once."""
    private_folder: Path | None = None
    """A folder that a local Ray's workers can read, and no other user. It is deleted when Ray ends."""


def chosen_address(address: str | None) -> str | None:
    """Return the address of the cluster to join, or None for a local Ray."""
    address = address or os.environ.get("RAY_ADDRESS")
    if not address or address == "local":
        return None
    if "://" in address:
        raise InputError(
            f"{address} is a Ray Client or dashboard address. On a node of the cluster use --address auto or "
            f"HOST:6379; from outside, use `ray job submit`."
        )
    return address


def is_running() -> bool:
    """Whether the caller has started a Ray of their own."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def init(verbose: bool, **options: Any) -> str | None:
    """Call `ray.init`, and shut Ray down again if that fails. Return the address of the dashboard, if there is one."""
    import ray

    try:
        with on_signals():  # also undoes the SIGTERM handler that Ray installs
            context = ray.init(log_to_driver=verbose, configure_logging=verbose, **options)
    except BaseException as error:
        ray.shutdown()
        if isinstance(error, SystemExit) and error.code == signal.SIGTERM:
            raise Interrupted(signal.SIGTERM) from None
        raise
    return f"http://{context.dashboard_url}" if context.dashboard_url else None
