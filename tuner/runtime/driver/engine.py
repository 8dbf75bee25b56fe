"""Between a Search and its workers: their messages go to the search, and its decisions go back to them."""

import errno
import math
import os
import time
from collections.abc import Callable
from typing import Any, assert_never

import ray

from tuner.errors import first_line
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.runtime import ray_private
from tuner.runtime.driver import resources
from tuner.runtime.driver.dashboard import Dashboard
from tuner.runtime.job import Job
from tuner.runtime.protocol import (
    Assignment,
    Crashed,
    DiskFull,
    Ending,
    Failed,
    Heartbeat,
    Killed,
    Note,
    Report,
    Returned,
    Rewind,
    Stop,
    Update,
)
from tuner.search.decision import Action, Decision
from tuner.search.search import Search

_RECOUNT_SECONDS = 5  # nodes come and go
# Ray's words for the deaths that may be a trial's own doing, and ours.
_CRASHES = {"low on memory": "its node ran out of memory", "worker process has died": "its process died"}


class Engine:
    def __init__(
        self,
        search: Search,
        job: Job,
        run: RunFolder,
        dashboard: Dashboard,
        tick: Callable[[], None],
        explain: Callable[[str], None] | None,
    ) -> None:
        """`explain` is told each decision, and each traceback. `tick` may end trials, and change the spec."""
        self.search = search
        self.job = job
        self.bundle = resources.bundle(job.spec.resources, resources.node_resources())
        self._run = run
        self._tick = tick
        self._explain = explain
        self._dashboard = dashboard
        self._trials: dict[str, Trial] = {}
        """By Tune's id. Each attempt is a new trial to Tune."""
        self._deadlines: dict[Any, float] = {}
        """By Tune's trial."""
        self._killed: set[str] = set()
        """Tune's ids of the attempts that were ended in mid-epoch. Tune learns of it when their workers are dead."""
        self._nodes_at_start: dict[Trial, set[str]] = {}
        self._nodes: set[str] = set()
        self._fit = 1
        self._counted_at = -math.inf

    def assign(self, tune_id: str) -> Assignment | None:
        """Nothing is proposed until a place is free, so each proposal knows all that can be known."""
        if len(self._trials) >= self._count_slots():
            return None
        trial = self.search.next()
        if trial is None:
            return None
        self._trials[tune_id] = trial
        self._nodes_at_start[trial] = self._nodes
        return Assignment(trial.id, trial.params, trial.checkpoints.get(trial.epochs))

    def _count_slots(self) -> int:
        spec = self.search.spec
        if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            self._fit = resources.trials_that_fit(self.bundle, spec.resources.workers, resources.node_resources())
            self._nodes = resources.live_nodes()
            self._counted_at = time.monotonic()
        wanted = spec.concurrency or self._fit
        may_scale_up = self.job.is_packed  # only a cluster needs the files packed
        return max(1, wanted if may_scale_up else min(wanted, self._fit))

    def on_progress(self, tune_trial: Any) -> None:
        """It has started, or ended an epoch."""
        if tune_trial.trial_id in self._killed:  # before it had a worker
            ray.kill(ray_private.actor_of(tune_trial))
            return
        self._deadlines[tune_trial] = time.monotonic() + (self.job.spec.search.trial_timeout or math.inf)
        self._dashboard.show(self._trials[tune_trial.trial_id], ray_private.actor_of(tune_trial))

    def on_update(self, tune_trial: Any, update: Update) -> bool:
        """Whether the attempt goes on."""
        trial = self._trials.get(tune_trial.trial_id)
        if trial is None:  # if Tune stopped it now, it would hand the dying worker to the next trial
            return tune_trial.trial_id in self._killed
        self._log(trial, update.output)
        if isinstance(update.message, Heartbeat):
            return True
        if isinstance(update.message, Note):
            self.search.note(update.message.kind, update.message.text)
            return True
        epochs_before = trial.epochs
        decision = self._decide(trial, update.message)
        self._carry_out(tune_trial, decision, has_returned=isinstance(update.message, Returned))
        if decision.goes_on and trial.epochs > epochs_before:
            self.on_progress(tune_trial)
        return decision.goes_on

    def _decide(self, trial: Trial, message: Report | Rewind | Ending) -> Decision:
        match message:
            case Report(metrics, checkpoint, can_resume):
                decision = self.search.report(trial, metrics, checkpoint, can_resume)
                if checkpoint and checkpoint != trial.checkpoints.get(trial.epochs):  # the record has no use for it
                    self.job.store.delete(checkpoint)
                return decision
            case Rewind(to_start):
                return self.search.rewind(trial, 0 if to_start else trial.last_saved_epoch)
            case Returned():
                return self.search.finish(trial)
            case Failed(reason, traceback):
                if self._explain and traceback:
                    self._explain(f"{trial.label} raised:\n{traceback.rstrip()}")
                return self.search.fail(trial, reason)
            case Killed(reason):
                return self.search.lose(trial, reason)
            case Crashed(reason):
                return self.search.lose(trial, reason, crashed=not self._has_lost_node(trial))
            case DiskFull(reason):
                self.search.lose(trial, reason)  # counted, so that a trial which always fills the disk ends at last
                raise OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)}, in {trial.label}")
            case _:
                assert_never(message)

    def on_death(self, tune_trial: Any) -> None:
        if trial := self._trials.get(tune_trial.trial_id):
            error = ray_private.error_of(tune_trial) or "no cause is known"
            self._log(trial, f"{error}\n".encode())
            crash = next((cause for words, cause in _CRASHES.items() if words in error), None)
            crashed = crash is not None and not self._has_lost_node(trial)
            self._carry_out(tune_trial, self.search.lose(trial, crash or first_line(error)[:200], crashed))

    def _has_lost_node(self, trial: Trial) -> bool:
        """Whether any node has gone since this attempt began. The trial is then given the benefit of the doubt."""
        return not self._nodes_at_start[trial] <= resources.live_nodes()

    def on_step(self) -> None:
        for tune_trial, deadline in self._deadlines.items():
            if time.monotonic() > deadline:
                self.search.time_out(self._trials[tune_trial.trial_id])
        self._tick()
        for tune_id, trial in list(self._trials.items()):
            if trial.has_ended:  # by the clock or by a person, and not at a report
                self._kill(tune_id)
        self._dashboard.tick()

    def _kill(self, tune_id: str) -> None:
        """A function hears a Stop only when it reports, so its worker is replaced."""
        self._killed.add(tune_id)
        started = next((tune_trial for tune_trial in self._deadlines if tune_trial.trial_id == tune_id), None)
        if started:
            del self._deadlines[started]
            ray.kill(ray_private.actor_of(started))
        trial = self._trials.pop(tune_id)
        self._tell(trial, Decision(Action.STOP, trial.reason), worker=None)

    def _carry_out(self, tune_trial: Any, decision: Decision, has_returned: bool = False) -> None:
        trial = self._trials[tune_trial.trial_id]
        worker = ray_private.actor_of(tune_trial)
        if not decision.goes_on:
            del self._trials[tune_trial.trial_id]
            self._deadlines.pop(tune_trial, None)
            if worker and not has_returned:
                worker.receive.remote(Stop(decision.reason))
        self._tell(trial, decision, worker)

    def _tell(self, trial: Trial, decision: Decision, worker: Any) -> None:
        if self._explain:
            reason = decision.reason or trial.state
            self._explain(f"{trial.label} after epoch {trial.epochs}: {decision.action.value} ({reason})")
        if not decision.goes_on:
            ending = f"{trial.state} ({decision.reason})" if decision.reason else trial.state
            self._log(trial, f"[tuner] {trial.label}: {ending}\n".encode(errors="replace"))
            self._dashboard.show(trial, worker)

    def _log(self, trial: Trial, output: bytes) -> None:
        if output:
            path = self._run.log(trial)
            path.parent.mkdir(exist_ok=True)
            with path.open("ab") as file:
                file.write(output)
