"""An attempt is one run of a trial on a worker. A trial that is retried or promoted has several.

The training function runs on its own thread. `Attempt.report` queues a `Report` and blocks. `Worker.step` returns it to
Tune, whose scheduler hands it to `Engine.on_update`, which asks `Search.report` for a decision. The next step then
calls `go_on`, unless the driver has sent a `Stop`, which makes `report` raise `TrialStopped`.
"""

import contextlib
import inspect
import queue
import shutil
import signal
import sys
import threading
import traceback
import uuid
from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path
from typing import NoReturn

from tuner import session
from tuner.curves import find_key
from tuner.errors import StorageError, is_disk_full, may_be_of_storage, shows
from tuner.parts import add_parts
from tuner.record.events import Origin
from tuner.record.folder import asked_marker
from tuner.record.setup import Setup
from tuner.record.trial import PILOT_SHARE
from tuner.reports.program import Refused
from tuner.runtime import ray_private
from tuner.runtime.command.invocation import prepare
from tuner.runtime.command.program import CommandError, run_program
from tuner.runtime.function import Function
from tuner.runtime.protocol import (
    Assignment,
    Crashed,
    DiskFull,
    Exit,
    Failed,
    KeepAlive,
    Killed,
    Message,
    Note,
    Question,
    Report,
    Returned,
    Rewind,
    StorageFailed,
    Used,
)
from tuner.runtime.worker import trackers
from tuner.runtime.worker.process import WorkerProcess
from tuner.runtime.worker.rendezvous import Rendezvous
from tuner.runtime.worker.tune_session import TuneSession

_FULL_BELOW_BYTES = 2**16
_MOST_SWALLOWED = 3  # stops. A `finally` block may report once more
_NOT_RESUMED = Killed("it could not be resumed")  # so that ranks, which cannot start again alone, are retried together


class _StartedOver(BaseException):
    """A function's resume has failed its check. `except Exception` lets this pass."""


class Attempt:
    """An attempt is the `session.Session` of its training function, so `tuner.report` calls its `report`."""

    def __init__(self, process: WorkerProcess, assignment: Assignment, rendezvous: Rendezvous | None = None) -> None:
        """Prepare the attempt. Only a data-parallel trial has a `rendezvous`, which keeps its ranks in step."""
        self.assignment = assignment
        self.messages: queue.Queue[Message] = queue.Queue()
        self.stopped = threading.Event()
        self._process = process
        self._job = process.job
        self._trial = assignment.trial
        self._rendezvous = rendezvous
        self._rank = rendezvous.rank if rendezvous else 0
        self._stops_raised = 0
        self._go_on = threading.Semaphore(0)
        self._checkpoint = assignment.checkpoint
        self._checkpoint_copy = process.scratch / "resumed"
        self._resumes = False
        """Whether the function asked for its checkpoint before its first report."""
        self._programs_seed: int | None = None
        self._first_epoch = assignment.epochs
        """The epoch from which this attempt trains on."""
        self._epoch = assignment.epochs
        self._epoch_name = "epoch"
        self._has_reported = False
        self._noted: set[str] = set()

    def run(self) -> Exit:
        """Train, and return the message that says how the attempt ended."""
        ending = self._run_once()
        if ending == _NOT_RESUMED and not self._rendezvous:
            return self._run_once()
        return ending

    def _run_once(self) -> Exit:
        spec = self._job.spec
        seed = spec.search.seed if self._trial.seed is None else self._trial.seed
        tune_session = TuneSession(self, self._process, self._trial.name)
        try:
            with self._process.trial(self._trial.name, seed), session.use(self), ray_private.tune_session(tune_session):
                verb = "resumes" if self._checkpoint else "starts"
                self.say(f"{self._trial.label}: {verb} with {self.assignment.params}")
                try:
                    self._empty_trial_dir()  # before the rendezvous, so that no rank has written to it yet
                    with self._rendezvous or contextlib.nullcontext():
                        self._train(seed)
                except BaseException as error:
                    return self._ending_of(error)
                return Returned()
        finally:
            if self._rendezvous and self._rendezvous.is_broken:
                self._process.mark_for_replacement()
            shutil.rmtree(self._checkpoint_copy, ignore_errors=True)

    def _folder(self) -> Path:
        return self._job.trial_dir(self._trial.name, self._process.scratch)

    def _empty_trial_dir(self) -> None:
        """Empty the folder of a function that starts over, so that it finds nothing of its last attempt."""
        folder = self._folder()
        if self._rank == 0 and self._checkpoint is None and asked_marker(folder).exists():
            shutil.rmtree(folder, ignore_errors=True)

    def trial_dir(self) -> Path:
        folder = self._folder()
        folder.mkdir(parents=True, exist_ok=True)
        asked_marker(folder).touch()
        return folder

    def _train(self, seed: int) -> None:
        function = self._process.function()
        if function is None:
            folder = self._folder()
            folder.mkdir(parents=True, exist_ok=True)
            invocation = prepare(self._job, self.assignment, seed, folder, self._process.scratch)
            epochs = None if self._checkpoint else self.assignment.epochs
            run_program(invocation, self._job, self, self._process.known_format, epochs, self._process.shelf)
            return
        with trackers.runs_of(self._job, self._trial.name, self._process.scratch):
            self._call(function)

    def _call(self, function: Function) -> None:
        output = function(self.assignment.config(self._job.spec))
        # As in Ray Tune, a function may also yield its reports, or return one.
        if inspect.isgenerator(output):
            for metrics in output:
                if isinstance(metrics, Mapping):
                    self.report(session.numbers_in(metrics), None)
        elif isinstance(output, Mapping) and not self._has_reported:
            self.report(session.numbers_in(output), None)

    def _ending_of(self, error: BaseException) -> Exit:
        if isinstance(error, _StartedOver):
            return _NOT_RESUMED
        if isinstance(error, Refused):
            return Failed(self._job.masker.mask(str(error)), cause="setup")
        if self.stopped.is_set() or (isinstance(error, SystemExit) and not error.code):
            return Returned()
        if self._has_met_a_full_disk(error):
            with contextlib.suppress(OSError):
                traceback.print_exception(error, file=sys.stderr)
            return DiskFull(self._job.masker.mask(str(error)))
        if isinstance(error, StorageError):
            return StorageFailed(self._job.masker.mask(error.args[0]))
        if isinstance(error, CommandError):
            return self._ending_of_program(error)
        if self._job.store.retries and may_be_of_storage(error, self._job.store.location):  # in `new_checkpoint`
            return Killed(self._job.masker.mask(f"search.storage gave an error: {error}")[:300])
        return self._ending_of_function(error)

    def _has_met_a_full_disk(self, error: BaseException) -> bool:
        """Whether the error says so, or else a disk that the trial writes to is full now."""
        if is_disk_full(error.last_output if isinstance(error, CommandError) else error):
            return True
        folders = (self._process.scratch, self._folder())
        disks = [shutil.disk_usage(folder) for folder in folders if folder.exists()]
        return any(disk.total and disk.free < _FULL_BELOW_BYTES for disk in disks)  # some mounts tell no sizes

    def _ending_of_program(self, error: CommandError) -> Exit:
        self.say(str(error))
        if error.code == -signal.SIGTERM:  # as when a machine is pre-empted
            return Killed(self._job.masker.mask(str(error)))
        if error.code == -signal.SIGKILL:  # as when memory runs out
            return Crashed(self._job.masker.mask(str(error)))
        return self._failure(str(error), error.last_output)

    def _ending_of_function(self, error: BaseException) -> Failed:
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next  # so that it begins in the user's function
        text = "".join(traceback.format_exception(type(error), error, frames))
        print(text, end="", file=sys.stderr)
        if shows("broken GPU", text):
            self._process.mark_for_replacement()
        first_line = next(iter(self._job.masker.mask(str(error)).strip().splitlines()), "")
        where = f"rank {self._rank}: " if self._rank else ""
        return self._failure(f"{where}{type(error).__name__}: {first_line}".removesuffix(": "), text)

    def _failure(self, reason: str, details: str) -> Failed:
        reason = self._job.masker.mask(reason)
        masked = self._job.masker.mask(details)
        if shows("no GPU memory", details):
            return Failed(f"ran out of GPU memory ({reason:.100})", masked, "out of GPU memory")
        return Failed(reason[:300], masked, "out of memory" if shows("no memory", details) else None)

    def say(self, line: str) -> None:
        if self._rank == 0:
            print(f"[tuner] {self._job.masker.mask(line)}", flush=True)

    def note(self, kind: str, text: str) -> None:
        if self._rank == 0 and kind not in self._noted:
            self._noted.add(kind)
            self.say(f"Note: {text}")
            self.messages.put(Note(kind, text))

    def set_up(self, setup: Setup) -> None:
        self._epoch_name = setup.epoch_name
        if setup.training == 0:
            self._programs_seed = setup.seed
        self._send(setup)

    def has_used(self, used: Used) -> None:
        """Tell the driver of the user's files that the trial has used. The project's are named from its folder."""
        if used != Used():
            project = f"{self._job.folder.resolve()}/"
            relative = [[name.removeprefix(project) for name in names] for names in astuple(used)]
            self.messages.put(Used(*relative))

    def report(self, metrics: dict[str, float], checkpoint: Path | None, origin: Origin = "own") -> None:
        """Send a report to the driver and wait for its answer. Raise `TrialStopped` if the trial is not to go on."""
        self._raise_if_stopped()
        self._has_reported = True
        is_epoch = self._rendezvous and (PILOT_SHARE in metrics or find_key(self._job.spec.metric, metrics))
        if self._rank == 0:
            self._report_to_driver(metrics, checkpoint, origin)
        if self._rendezvous and is_epoch and not self._rendezvous.goes_on():
            self.stopped.set()
            self._raise_if_stopped()

    def _report_to_driver(self, metrics: dict[str, float], checkpoint: Path | None, origin: Origin) -> None:
        if self._checkpoint and not (self._resumes and _can_resume_from(self._checkpoint_copy)):  # so it starts over
            self.rewind(0)
        self.has_used(Used(self._process.new_modules()))
        name = folder = None
        can_resume = self._resumes
        if checkpoint and self._trial.kind == "trial":
            can_resume &= _can_resume_from(checkpoint)
            if not self._job.sees_run_folder():  # else the driver adds them, with those that are saved later
                add_parts(self._folder(), checkpoint)
            name = f"{self._trial.name}-{uuid.uuid4().hex[:8]}"
            folder = None if self._is_its_own(checkpoint) else str(checkpoint.resolve())
            self._job.store.put(checkpoint, name)
        self._log_report(metrics)
        seed = self._programs_seed if self._job.spec.command else self._process.libraries.torch_seed()
        self._send(Report(metrics, name, can_resume, folder, seed, origin))

    def _log_report(self, metrics: dict[str, float]) -> None:
        figures = " ".join(f"{key}={value:.6g}" for key, value in metrics.items())
        if find_key(self._job.spec.metric, metrics) is None:
            self.say(figures)
            return
        self._epoch += 1
        self.say(f"{self._epoch_name} {self._epoch}: {figures}")

    def _is_its_own(self, folder: Path) -> bool:
        own = (self._folder(), self._checkpoint_copy)
        return folder.name.startswith(session.DRAFT_PREFIX) or any(folder.is_relative_to(path) for path in own)

    def rewind(self, epoch: int, difference: str = "") -> None:
        self._checkpoint = None
        self._first_epoch = self._epoch = epoch
        self._send(Rewind(epoch, difference=difference))

    def reread(self) -> None:
        self._epoch = self._first_epoch
        self._send(Rewind(self._first_epoch, is_reread=True))

    def start_over(self, difference: str) -> NoReturn:
        if self._rank == 0:
            self.rewind(0, difference)
        raise _StartedOver

    def last_checkpoint(self) -> Path | None:
        if not self._has_reported:
            self._resumes = True
        if self._checkpoint is None:
            return None
        if not self._checkpoint_copy.exists():  # the stored one may be deleted, and must not be changed
            self._job.store.get(self._checkpoint, self._checkpoint_copy)
        return self._checkpoint_copy if _can_resume_from(self._checkpoint_copy) else None

    def drafts_folder(self) -> Path:
        return self._job.store.drafts_folder() or self._process.scratch

    def _send(self, message: Question) -> None:
        self._raise_if_stopped()
        self.messages.put(message)
        self._go_on.acquire()
        self._raise_if_stopped()

    def _raise_if_stopped(self) -> None:
        if not self.stopped.is_set():
            return
        self._stops_raised += 1
        if self._stops_raised > _MOST_SWALLOWED:
            self.note("swallowed", "The function catches the SystemExit that stops it, so its worker is replaced.")
            self._process.mark_for_replacement()
            self.messages.put(KeepAlive())
            threading.Event().wait()  # for ever: the driver kills this worker
        if self._rendezvous:
            self._rendezvous.call_off()
        raise session.TrialStopped

    def go_on(self) -> None:
        """Let the function return from the call in which it waits for the driver's answer."""
        self._go_on.release()

    def stop(self) -> None:
        """Make the function's current or next report raise `TrialStopped`."""
        self.stopped.set()
        self._go_on.release()


def _can_resume_from(checkpoint: Path) -> bool:
    return not (checkpoint / session.NO_RESUME_FILE).exists()
