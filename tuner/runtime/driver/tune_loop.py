"""Run Ray Tune's own loop, with thin adapters that hand each of its questions to the `Engine`."""

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray import cloudpickle, tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from tuner.errors import Interrupted, TunerError
from tuner.runtime import ray_private, secrets
from tuner.runtime.driver.engine import Engine
from tuner.runtime.driver.local import REPLACED_VARIABLES
from tuner.runtime.environment import on_signals, variables
from tuner.runtime.job import Job
from tuner.runtime.worker.trainable import Worker

_TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",  # its newer output prints a table even when told to be silent
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the record does this job
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",  # the Engine keeps the real limit
    "TUNE_RESULT_BUFFER_LENGTH": "1",
}


def run_on_tune(
    engine: Engine, private_folder: Path | None, on_free_worker: Callable[[Any], None], wind_down: bool
) -> None:
    """Run the search in `Tuner.fit` until it is over.

    A signal ends it at once, since the same signal may have ended Ray, which Tune would then wait for.
    With `wind_down`, for a Ray that lives on, Tune first stops its workers.
    Only a local Ray has a `private_folder`. `on_free_worker` gets the actor of each attempt that has ended.
    """
    guard = _Guard()

    def on_signal(number: int) -> None:
        is_first = guard.error is None
        guard.error = Interrupted(number)
        if engine.watchdog.death or not (wind_down and is_first):
            raise guard.error

    with tempfile.TemporaryDirectory(dir=engine.job.run_path, prefix=".tune-") as folder, variables(_TUNE_SETTINGS):
        tuner = _tuner(_worker_for(engine.job, private_folder), engine, guard, on_free_worker, folder)
        try:
            with on_signals(on_signal), ray_private.memory_kills_as_deaths(), ray_private.no_census_of_callbacks():
                tuner.fit()
        except (KeyboardInterrupt, Exception):  # Ray hands a signal on under other types
            if guard.error is None:
                raise
    if guard.error:
        raise guard.error


class _Guard:
    """The error that ends the search, held until Tune has wound down. Tune would wrap it in its own traceback."""

    def __init__(self) -> None:
        self.error: BaseException | None = None

    def call(self, action: Callable[..., Any], *arguments: Any) -> Any:
        if self.error:  # a signal to the whole machine must not be recorded as the trials' failures
            return None
        try:
            return action(*arguments)
        except (OSError, TunerError) as error:
            self.error = error
            return None


def _worker_for(job: Job, private_folder: Path | None) -> type[Worker]:
    """Return a trainable whose workers have the job.

    A local Ray's workers read it from a file. In the object store, it would be lost when a SIGTERM ends the raylet too,
    and Ray, as it tries to recover it, may end the driver with no word and an exit code of 1.
    """
    if private_folder is None:
        return tune.with_parameters(Worker, job=job)
    path = private_folder / "job.pickle"
    not_inherited = {name: value for name, value in job.secrets.items() if name in REPLACED_VARIABLES}
    path.write_bytes(cloudpickle.dumps(dataclasses.replace(job, secrets=not_inherited)))

    class LocalWorker(Worker):
        def setup(self, config: dict[str, Any]) -> None:  # type: ignore[override]
            job = cloudpickle.loads(path.read_bytes())
            job.secrets = secrets.values_of(job.spec.env) | job.secrets  # so that no secret is in the file
            super().setup(config, job)

    return LocalWorker


def _tuner(
    worker: type[Worker], engine: Engine, guard: _Guard, on_free_worker: Callable[[Any], None], folder: str
) -> tune.Tuner:
    resources = tune.PlacementGroupFactory([engine.capacity.bundle] * engine.job.spec.resources.workers)
    trainable = tune.with_resources(worker, resources)
    trainable.__name__ = trainable.__qualname__ = "Trials"  # as the dashboard shows it
    return tune.Tuner(
        trainable,
        tune_config=tune.TuneConfig(
            search_alg=_Searcher(engine, guard),
            scheduler=_Scheduler(engine, guard, on_free_worker),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda _: "trial",
        ),
        run_config=tune.RunConfig(
            name="search",
            storage_path=folder,
            verbose=0,
            stop=_Stopper(engine, guard),
            callbacks=[_Callback(engine, guard)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )


class _Adapter:
    def __init__(self, engine: Engine, guard: _Guard) -> None:
        super().__init__()
        self.engine = engine
        self.guard = guard

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()  # Tune pickles its parts for a restore that the record makes needless


class _Searcher(_Adapter, Searcher):
    def suggest(self, trial_id: str) -> Any:
        assignment = self.guard.call(self.engine.assign, trial_id)
        if self.guard.error or self.engine.is_over:
            return self.FINISHED
        return {"assignment": assignment} if assignment else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass


class _Scheduler(_Adapter, FIFOScheduler):
    def __init__(self, engine: Engine, guard: _Guard, on_free_worker: Callable[[Any], None]) -> None:
        super().__init__(engine, guard)
        self._on_free_worker = on_free_worker

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        """Hand a worker's update to the engine. `STOP` only frees the worker, once its attempt has ended."""
        if self.guard.call(self.engine.on_update, trial, result["update"]):
            return self.CONTINUE
        self.guard.call(self._on_free_worker, ray_private.actor_of(trial))
        return self.STOP

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Do nothing, as Tune starts pending trials by itself. Its own version walks every trial at every step."""


class _Stopper(_Adapter, tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.guard.error is not None


class _Callback(_Adapter, tune.Callback):
    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.guard.call(self.engine.on_start, trial)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.guard.call(self.engine.on_death, trial)

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self.guard.call(self.engine.on_step)
