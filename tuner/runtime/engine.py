"""Ray Tune, driven by a Search through thin adapters."""

import errno
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from tuner.errors import Interrupted, TunerError, first_line
from tuner.runtime import cluster, worker
from tuner.runtime.attempt import Message, Order
from tuner.runtime.dashboard import Dashboard
from tuner.runtime.environment import on_signals, variables
from tuner.runtime.job import Job
from tuner.runtime.keeper import Keeper
from tuner.search.record import Trial
from tuner.search.search import Search

_TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",  # its newer output prints a table even when told to be silent
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the record does this job
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",  # `suggest` keeps the real limit
    "TUNE_RESULT_BUFFER_LENGTH": "1",
}


class Engine:
    def __init__(self, search: Search, job: Job, keeper: Keeper, tick: Callable[[], None]) -> None:
        """`tick` is called several times a second."""
        self.search, self.job, self.keeper, self._tick = search, job, keeper, tick
        self._bundle = cluster.bundle(job.spec.resources, cluster.node_resources())
        self._dashboard = Dashboard(search.goal, search.record.runs.values())
        self._trials: dict[str, Trial] = {}
        """By Tune's id. Each attempt is a new trial to Tune."""
        self._deadlines: dict[Any, float] = {}
        self._slots, self._counted = 1, -1e9
        self.halt: BaseException | None = None
        """Why the search must stop, to be raised once Tune has wound down."""

    def run(self, wind_down: bool) -> None:
        """A signal ends it at once, since the same signal may have ended Ray, which Tune would then wait for.
        With `wind_down`, for a Ray that lives on, Tune first stops its workers."""

        def stop(number: int) -> None:
            is_first, self.halt = self.halt is None, Interrupted(number)
            if not (wind_down and is_first):
                raise self.halt

        resources = tune.PlacementGroupFactory([self._bundle] * self.job.spec.resources.workers)
        trainable = tune.with_resources(tune.with_parameters(worker.Worker, job=self.job), resources)
        trainable.__name__ = trainable.__qualname__ = "Trials"  # as the dashboard shows it
        with tempfile.TemporaryDirectory(dir=self.job.run_path, prefix=".tune-") as folder, variables(_TUNE_SETTINGS):
            tuner = tune.Tuner(
                trainable,
                tune_config=tune.TuneConfig(
                    search_alg=_Searcher(self),
                    scheduler=_Scheduler(self),
                    num_samples=-1,
                    reuse_actors=True,
                    trial_dirname_creator=lambda _: "trial",
                ),
                run_config=tune.RunConfig(
                    name="search",
                    storage_path=folder,
                    verbose=0,
                    stop=_Stopper(self),
                    callbacks=[_Callback(self)],
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            )
            try:
                with on_signals(stop):
                    tuner.fit()
            except (KeyboardInterrupt, Exception):  # Ray hands a signal on under other types
                if self.halt is None:
                    raise
        if self.halt:
            raise self.halt

    def guarded(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Tune would wrap an error in its own traceback. After a halt nothing is recorded: a signal to the whole
        machine must not pass for the trials' failures."""
        try:
            return None if self.halt else action(*arguments)
        except (OSError, TunerError) as error:
            self.halt = error
            return None

    def suggest(self, tune_id: str) -> Any:
        """Nothing is proposed until a place is free, so each proposal knows all that can be known."""
        if time.monotonic() - self._counted > 5:  # nodes come and go
            spec = self.job.spec
            fit = cluster.trials_that_fit(self._bundle, spec.resources.workers, cluster.node_resources())
            wanted = spec.concurrency or fit
            self._slots = max(1, min(wanted, fit) if not self.job.archive else wanted)  # a cluster may scale up
            self._counted = time.monotonic()
        if len(self._trials) >= self._slots:
            return None
        trial = self.search.next()
        if trial is None:
            return Searcher.FINISHED if self.search.is_over else None
        self._trials[tune_id] = trial
        checkpoint = trial.checkpoints.get(trial.epochs)
        return {"order": Order(trial.name, trial.label, trial.params, trial.seed, checkpoint)}

    def on_start(self, tune_trial: Any) -> None:
        self._deadlines[tune_trial] = time.monotonic() + (self.job.spec.search.trial_timeout or float("inf"))
        self._dashboard.show(self._trials[tune_trial.trial_id], tune_trial, is_over=False)

    def on_message(self, tune_trial: Any, message: Message) -> bool:
        """Whether the attempt goes on."""
        trial, search = self._trials.get(tune_trial.trial_id), self.search
        if trial is None:
            return False
        self._log(trial, message.log)
        epochs = trial.epochs
        if message.kind == "report":
            search.report(trial, message.metrics, message.checkpoint)
            if message.checkpoint and message.checkpoint not in trial.checkpoints.values():
                self.keeper.store.delete(message.checkpoint)
        elif message.kind == "rewind":
            search.rewind(trial, 0 if message.to_start else max(trial.checkpoints, default=0))
        elif message.kind == "done":
            search.finish(trial)
        elif message.kind == "failed":
            search.fail(trial, message.reason)
        elif message.kind == "lost":
            search.lose(trial, message.reason)
        elif message.kind == "full":
            search.lose(trial, message.reason)  # counted, so that a trial which always fills the disk ends at last
            raise OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)}, in {trial.label}")
        if trial not in search.active:
            self._release(tune_trial)
        elif trial.epochs > epochs:
            self.on_start(tune_trial)
        return trial in search.active

    def on_death(self, tune_trial: Any) -> None:
        if trial := self._trials.get(tune_trial.trial_id):
            error = tune_trial.get_pickled_error() or tune_trial.get_error() or "no cause is known"
            self._log(trial, f"{error}\n".encode())
            self.search.lose(trial, first_line(error)[:200])
            self._release(tune_trial)

    def on_step(self) -> None:
        for tune_trial, deadline in list(self._deadlines.items()):
            if time.monotonic() > deadline:
                self.search.time_out(self._trials[tune_trial.trial_id])
                self._release(tune_trial)
                ray.kill(tune_trial.temporary_state.ray_actor)
        self._dashboard.tick()
        self._tick()

    def _release(self, tune_trial: Any) -> None:
        trial = self._trials.pop(tune_trial.trial_id)
        self._deadlines.pop(tune_trial, None)
        ending = "will be retried" if trial.state == "running" else f"{trial.state} {trial.reason}".strip()
        self._log(trial, f"[tuner] {trial.label}: {ending}\n".encode(errors="replace"))
        self._dashboard.show(trial, tune_trial, is_over=True)

    def _log(self, trial: Trial, output: bytes) -> None:
        if output:
            path = self.keeper.run.log(trial)
            path.parent.mkdir(exist_ok=True)
            with path.open("ab") as file:
                file.write(output)


class _Adapter:
    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self.engine = engine

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()  # Tune pickles its parts for a restore that the record makes needless


class _Searcher(_Adapter, Searcher):
    def suggest(self, trial_id: str) -> Any:
        suggestion = self.engine.guarded(self.engine.suggest, trial_id)
        return self.FINISHED if self.engine.halt else suggestion

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass


class _Scheduler(_Adapter, FIFOScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return self.CONTINUE if self.engine.guarded(self.engine.on_message, trial, result["message"]) else self.STOP

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts pending trials by itself. Its own version of this walks every trial at every step."""


class _Stopper(_Adapter, tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return bool(self.engine.halt)


class _Callback(_Adapter, tune.Callback):
    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.engine.guarded(self.engine.on_start, trial)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.engine.guarded(self.engine.on_death, trial)

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self.engine.guarded(self.engine.on_step)
