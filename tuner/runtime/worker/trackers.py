"""Look after a training function's runs in W&B and MLflow, as the hooks do inside a program."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import wrapt

from tuner.hooks.program import Brief
from tuner.hooks.trackers import in_mlflow, in_wandb, owner
from tuner.hooks.trackers.closing import open_runs
from tuner.runtime.job import Job


def hook_trackers() -> None:
    wrapt.register_post_import_hook(in_wandb.hook_init, "wandb")
    wrapt.register_post_import_hook(in_mlflow.hook_client, "mlflow.tracking.client")
    wrapt.register_post_import_hook(in_mlflow.hook_start, "mlflow.tracking.fluent")
    wrapt.register_post_import_hook(in_mlflow.hook_store, "mlflow.tracking._tracking_service.utils")


@contextlib.contextmanager
def runs_of(job: Job, trial: str, scratch: Path) -> Iterator[None]:
    """Give new runs to this trial, and leave none of them open for the next."""
    has_older_run = getattr(sys.modules.get("wandb"), "run", None) is not None
    owner.of_function = Brief(str(job.folder), str(job.run_path), str(scratch), job.began, job.run_path.name, trial)
    try:
        yield
    except BaseException as error:
        open_runs.close(has_failed=isinstance(error, Exception))
        raise
    finally:
        open_runs.close()
        owner.of_function = None
        if "wandb" in sys.modules and not has_older_run:
            with contextlib.suppress(Exception):
                sys.modules["wandb"].teardown()  # its service ends with the trial, and the next would wait for it
