"""Let a function that was written for Ray Tune run unchanged."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray
from ray import tune

from tuner.runtime.worker.process import WorkerProcess
from tuner.session import Session, numbers_in


class TuneSession:
    """A stand-in for Tune's session, with what `ray.tune.report`, `get_checkpoint` and `get_context` ask of it."""

    world_rank = None

    def __init__(self, session: Session, process: WorkerProcess, name: str) -> None:
        self.trial_id = self.trial_name = name
        self.experiment_name = process.job.run_path.name
        self._session = session

    def report(self, metrics: Mapping[str, Any], checkpoint: Any = None) -> None:
        with checkpoint.as_directory() if checkpoint else contextlib.nullcontext() as folder:
            self._session.report(numbers_in(metrics), Path(folder) if folder else None)

    @property
    def loaded_checkpoint(self) -> Any:
        folder = self._session.last_checkpoint()
        return tune.Checkpoint.from_directory(folder) if folder else None

    @property
    def trial_dir(self) -> str:
        return str(self._session.trial_dir())

    @property
    def trial_resources(self) -> Any:
        return tune.PlacementGroupFactory(ray.util.get_current_placement_group().bundle_specs)
