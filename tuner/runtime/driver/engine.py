"""Pass the workers' messages to the search, and the search's decisions back to the workers."""

import errno
import math
import os
from collections.abc import Callable
from typing import Any, assert_never

import ray

from tuner.checkpoints.room import Room
from tuner.errors import InputError, NoRoom, StorageError, TunerError, first_line
from tuner.record.comparable import refusal_of_changes
from tuner.record.events import Changed
from tuner.record.folder import RunFolder
from tuner.record.inputs import Inputs
from tuner.record.setup import Setup
from tuner.record.trial import Trial
from tuner.runtime import ray_private
from tuner.runtime.driver import resources
from tuner.runtime.driver.dashboard import Dashboard
from tuner.runtime.driver.shared_folders import SharedFolders
from tuner.runtime.driver.slots import Capacity, Phase, Slot
from tuner.runtime.driver.watchdog import Watchdog
from tuner.runtime.job import Job
from tuner.runtime.protocol import (
    Assignment,
    Crashed,
    DiskFull,
    Exit,
    Failed,
    KeepAlive,
    Killed,
    Note,
    Question,
    Report,
    Returned,
    Rewind,
    Stop,
    StorageFailed,
    Update,
    Used,
)
from tuner.search.pruners.base import Action, Decision
from tuner.search.search import Search
from tuner.space.changes import Changes

_LEAVING_SECONDS = 15  # for a stopped function's `finally` blocks, or a program's grace
_SLOW_START_SECONDS = 60
_MOST_START_SECONDS = 900  # importing the function may load its data


class Engine:
    def __init__(
        self,
        search: Search,
        job: Job,
        run: RunFolder,
        dashboard: Dashboard,
        watchdog: Watchdog,
        tick: Callable[[], None],
        inputs: Inputs,
        explain: Callable[[str], None] | None,
    ) -> None:
        """`explain` is told each decision, and each traceback. `tick` may end trials, and change the spec."""
        self.search = search
        self.job = job
        self.watchdog = watchdog
        self.capacity = Capacity(job)
        self.is_over = False
        """Whether no trial is running and none will start."""
        self._run = run
        self._notes: dict[str, str] = {}
        self._tick = tick
        self._inputs = inputs
        self._explain = explain
        self._shared_folders = SharedFolders()
        self._room = Room(run, job.store)
        self._dashboard = dashboard
        self._clock = watchdog.clock
        self._slots: dict[str, Slot] = {}
        """The slot of each running attempt, under the id that Tune has for it."""

    def assign(self, tune_id: str) -> Assignment | None:
        """Nothing is proposed until a slot is free, so each proposal knows all that can be known."""
        taken = sum(slot.is_taken for slot in self._slots.values())
        slots = self.capacity.slots(self.search.spec.concurrency)
        if taken >= slots or self._is_held_back(is_idle=not taken) or self._lacks_disk(taken, slots):
            return None
        self._leave_out_sleep()
        trial = self.search.next()
        self.is_over = not self._run.record.in_state("running")
        if trial is None:
            return None
        self._slots[tune_id] = Slot(trial, self.capacity.nodes, self._clock.now())
        self._shared_folders.begin(trial)
        past_model = self.search.past_runs.model_of(trial)
        return Assignment(trial.id, trial.params, trial.checkpoints.get(trial.epochs), trial.epochs, past_model)

    def _is_held_back(self, is_idle: bool) -> bool:
        """No trial starts on other code or data than the earlier ones had. Those that run may end."""
        changed = self._inputs.changed_meanwhile()
        if changed and not is_idle:
            self._note("changed", f"{changed[0]} has changed, so no new trial starts unless that is undone.")
        elif changed and self.search.planner.has_work():
            raise InputError(refusal_of_changes(self._run.path, changed))
        return bool(changed) and not is_idle

    def _lacks_disk(self, running: int, slots: int) -> bool:
        """Whether one more trial would not fit on the disk. If none is running either, the search stops."""
        needs = self._room.needs(at_once=running + 1)
        if needs and "disk" not in self._notes and self._has_more_to_save():
            self._note("disk", self._room.forecast(slots))
        short = next((need for need in needs if need.needed > need.free), None)
        if short is None:
            return False
        if running:
            self._note("few at once", "The disk has too little room for more trials at once, so the next one waits.")
            return True
        step = self.search.planner.next()
        if step and step.trial.kind == "trial":  # a pilot saves nothing
            raise NoRoom(self._room.refusal(short))
        return False

    def _has_more_to_save(self) -> bool:
        """Whether more is to come than the pilots that show the noise."""
        ledger = self.search.planner.ledger
        if ledger.has_trials_to_start():
            return True
        is_a_pilot_due = any(run.trial.kind == "pilot" for run in ledger.affordable_confirmation_runs())
        return self.search.planner.has_work() and not is_a_pilot_due

    def on_start(self, tune_trial: Any) -> None:
        slot = self._slots[tune_trial.trial_id]
        slot.worker = ray_private.actor_of(tune_trial)
        if slot.phase is Phase.KILLED:  # before it had a worker
            ray.kill(slot.worker)
        else:
            self._enter(slot, Phase.TRAINING)
            self._dashboard.show(slot.trial, slot.worker)

    def on_update(self, tune_trial: Any, update: Update) -> bool:
        """Take a worker's message. Return whether Tune is to ask for more. If not, the worker gets the next trial."""
        slot = self._slots[tune_trial.trial_id]
        self._log(slot.trial, update.output)
        if isinstance(update.message, Note):
            self._note(update.message.kind, self.job.masker.mask(update.message.text))
        elif isinstance(update.message, Used):
            self._inputs.add(update.message.files, update.message.patterns, update.message.outputs)
        elif slot.phase is Phase.TRAINING and not isinstance(update.message, KeepAlive):
            self._answer(slot, update.message)
        if slot.phase is Phase.LEAVING and update.needs_replacing:
            self._kill(slot)
        if slot.phase is Phase.LEAVING and isinstance(update.message, Exit):
            self._free(tune_trial.trial_id)
            return False
        return True

    def _free(self, tune_id: str) -> Slot | None:
        slot = self._slots.pop(tune_id, None)
        if slot and all(other.trial is not slot.trial for other in self._slots.values()):
            self._shared_folders.end(slot.trial)
        return slot

    def _answer(self, slot: Slot, message: Question | Exit) -> None:
        trial = slot.trial
        epochs_before = (trial.epochs, trial.epochs_spent)
        self._leave_out_sleep()
        if isinstance(message, Failed | Killed | Crashed):
            self.watchdog.check()
        if isinstance(message, Report):
            slot.unrecorded.update(filter(None, [message.checkpoint]))
            if message.folder and self._shared_folders.is_shared(trial, message.folder):
                self._take_turns(message.folder)
        if trial.has_ended and slot.phase is not Phase.KILLED:  # by what another trial has shown
            self._kill(slot)
        if slot.phase is Phase.KILLED:
            return
        if isinstance(message, Report | Returned):
            self._room.measure(trial, message.checkpoint if isinstance(message, Report) else None)
        decision = self._decide(slot, message)
        self._delete_unrecorded(slot)
        if not decision.goes_on:
            self._enter(slot, Phase.LEAVING)
            if not isinstance(message, Exit):
                slot.worker.receive.remote(Stop(decision.reason))
        elif (trial.epochs, trial.epochs_spent) != epochs_before:
            self._enter(slot, Phase.TRAINING)
            self._dashboard.show(trial, slot.worker)
        self._tell(trial, decision, slot.worker)

    def _take_turns(self, folder: str) -> None:
        """Run one trial at a time from now on, and train again what ran side by side."""
        if self.search.spec.concurrency != 1:
            self._run.record.write(Changed(Changes({"concurrency": 1}), by="tuner, as trials save to one folder"))
            self.search.adopt(self._run.spec)
            self._note(
                "shared folder",
                f"Several trials save to {folder}, so they now run one at a time, and those that ran side by side "
                "start again. To run them at once, save into tuner.trial_dir().",
            )
        if suspects := self._shared_folders.take_suspects():
            for slot in self._slots.values():
                if slot.trial in suspects and slot.phase is not Phase.KILLED:
                    self._kill(slot)
            self.search.requeue(suspects, cause="trials saved to one folder")

    def _delete_unrecorded(self, slot: Slot) -> None:
        """Delete the checkpoints that the search has found no use for."""
        early_saves = slot.trial.early_saves[-1:] if slot.trial.state == "running" else []
        waiting = slot.unrecorded & {name for name, _ in early_saves}
        for name in slot.unrecorded - waiting - set(slot.trial.saved_ever[-2:]):
            self.job.store.delete(name)
        slot.unrecorded = waiting

    def _decide(self, slot: Slot, message: Question | Exit) -> Decision:
        trial = slot.trial
        match message:
            case Setup():
                if not trial.is_pilot and (changed := self.search.setup_checks.changes(trial, message)):
                    raise InputError(refusal_of_changes(self._run.path, changed))
                return self.search.set_up(trial, message)
            case Report(metrics, checkpoint, can_resume):
                return self.search.report(trial, metrics, checkpoint, can_resume, message.torch_seed, message.origin)
            case Rewind(epoch, is_reread, difference):
                return self.search.rewind(trial, epoch, is_reread, difference)
            case Returned():
                return self.search.finish(trial)
            case Failed(reason, traceback, cause):
                if self._explain and traceback:
                    self._explain(f"{trial.label} raised:\n{traceback.rstrip()}")
                return self.search.fail(trial, reason, cause)
            case Killed(reason):
                return self.search.lose(trial, reason)
            case Crashed(reason):
                return self.search.lose(trial, reason, crashed=not _has_lost_node(slot))
            case DiskFull(reason):
                self.search.lose(trial, reason)  # counted, so that a trial which always fills the disk ends at last
                raise OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)}, in {trial.label}: {reason:.300}")
            case StorageFailed(reason):
                raise StorageError(reason)
            case _:
                assert_never(message)

    def on_death(self, tune_trial: Any) -> None:
        slot = self._free(tune_trial.trial_id)
        if slot is None:
            return
        self.job.masker.mask_files([self._run.log(slot.trial)])
        if slot.phase in (Phase.LEAVING, Phase.KILLED):
            return
        self.watchdog.check()
        error, text = ray_private.error_of(tune_trial)
        text = self.job.masker.mask(text) or "no cause is known"
        self._log(slot.trial, f"{text}\n".encode())
        has_died = not isinstance(error, ray.exceptions.RayTaskError) and not getattr(error, "preempted", False)
        crashed = has_died and slot.phase is Phase.TRAINING and not _has_lost_node(slot)
        decision = self.search.lose(slot.trial, "its process died" if crashed else first_line(text)[:200], crashed)
        self._tell(slot.trial, decision, worker=None)

    def on_step(self) -> None:
        self._leave_out_sleep()
        for slot in self._slots.values():
            self._check_time(slot, self._clock.now() - slot.since)
        self._tick()
        for slot in self._slots.values():
            # By the clock or by a person. A function learns of a Stop only when it reports, so its worker is replaced.
            if slot.trial.has_ended and slot.phase in (Phase.STARTING, Phase.TRAINING):
                self._kill(slot)
                self._tell(slot.trial, Decision(Action.STOP, slot.trial.reason), worker=None)
        self._dashboard.tick()

    def _check_time(self, slot: Slot, seconds: float) -> None:
        timeout = self.job.spec.search.trial_timeout
        if slot.phase is Phase.TRAINING and seconds > (timeout or math.inf):
            self.search.time_out(slot.trial)
        elif slot.phase is Phase.LEAVING and seconds > _LEAVING_SECONDS:
            self._kill(slot)
        elif slot.phase is Phase.STARTING and seconds > _SLOW_START_SECONDS:
            self._on_slow_start(slot, is_overdue=seconds > max(timeout or 0, _MOST_START_SECONDS))

    def _on_slow_start(self, slot: Slot, is_overdue: bool) -> None:
        if resources.is_waiting_for_room():
            self._note("no room", f"A trial waits for Ray to have {resources.in_words(self.capacity.bundle)} free.")
            slot.since = self._clock.now()
        elif is_overdue:
            raise TunerError(
                f"The worker of {slot.trial.label} has not started, although Ray has room for it. Importing your code "
                "may hang there; --verbose shows Ray's own output. No trial is blamed: the same command goes on."
            )
        else:
            self._note("slow start", f"The worker of {slot.trial.label} is still starting, after a minute.")

    def _note(self, kind: str, text: str) -> None:
        """Tell the user, unless something of this kind has been told."""
        self.search.say(self._notes.setdefault(kind, text))

    def _leave_out_sleep(self) -> None:
        if seconds := self._clock.take_sleep():
            self._run.record.leave_out(seconds)

    def _enter(self, slot: Slot, phase: Phase) -> None:
        slot.phase = phase
        slot.since = self._clock.now()

    def _kill(self, slot: Slot) -> None:
        self._enter(slot, Phase.KILLED)
        if slot.worker:
            ray.kill(slot.worker)

    def _tell(self, trial: Trial, decision: Decision, worker: Any) -> None:
        if self._explain:
            reason = "; ".join(filter(None, [decision.reason or trial.state, decision.details]))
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


def _has_lost_node(slot: Slot) -> bool:
    """Whether any node has gone since this attempt began. The trial is then given the benefit of the doubt."""
    return not slot.nodes_at_start <= resources.live_nodes()
