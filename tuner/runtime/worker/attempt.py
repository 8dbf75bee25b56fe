"""One run of a trial in a worker. The function has a thread, and waits in `report` for the driver's answer."""

import contextlib
import inspect
import queue
import re
import shutil
import signal
import sys
import threading
import traceback
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tuner import session
from tuner.files import is_disk_full
from tuner.runtime import ray_private
from tuner.runtime.command.invocation import prepare
from tuner.runtime.command.program import CommandError, run_program
from tuner.runtime.protocol import (
    Assignment,
    Crashed,
    DiskFull,
    Ending,
    Failed,
    Killed,
    Message,
    Note,
    Report,
    Returned,
    Rewind,
)
from tuner.runtime.worker.process import WorkerProcess
from tuner.runtime.worker.tune_session import TuneSession

_SHARED_MEMORY = re.compile("shm|shared memory|</torch_")  # running out of that is the config's fault, not the disk's


class Attempt:
    """It is the `session.Session` of its function."""

    def __init__(self, process: WorkerProcess, assignment: Assignment, rank: int = 0) -> None:
        self.assignment = assignment
        self.messages: queue.Queue[Message] = queue.Queue()
        self.stopped = threading.Event()
        self._process = process
        self._job = process.job
        self._trial = assignment.trial
        self._rank = rank
        self._answer = threading.Semaphore(0)
        self._checkpoint = assignment.checkpoint
        self._checkpoint_copy = process.scratch / "resumed"
        self._resumes = False
        """Whether it asked for its checkpoint before its first report."""
        self._has_reported = False
        self._noted: set[str] = set()

    def run(self, process_group: contextlib.AbstractContextManager[Any] | None = None) -> Ending:
        """Train, and say how it ended."""
        spec = self._job.spec
        seed = spec.search.seed if self._trial.seed is None else self._trial.seed
        tune_session = TuneSession(self, self._process, self._trial.name)
        try:
            with self._process.trial(self._trial.name, seed), session.use(self), ray_private.tune_session(tune_session):
                verb = "resumes" if self._checkpoint else "starts"
                self.say(f"{self._trial.label}: {verb} with {self.assignment.params}")
                try:
                    with process_group or contextlib.nullcontext():
                        self._train(seed)
                except BaseException as error:
                    return self._ending_of(error)
                return Returned()
        finally:
            shutil.rmtree(self._checkpoint_copy, ignore_errors=True)

    def _train(self, seed: int) -> None:
        function = self._process.function()
        if function is None:
            folder = self._job.trial_dir(self._trial.name, self._process.scratch, fresh=self._checkpoint is None)
            run_program(prepare(self._job, self.assignment, seed, folder), self._job.spec, self, self._process.habits)
            return
        output = function(self._job.spec.trial_config(self.assignment.params, self._trial.seed))
        # As in Ray Tune, a function may also yield its reports, or return one.
        if inspect.isgenerator(output):
            for metrics in output:
                if isinstance(metrics, Mapping):
                    self.report(session.numbers_in(metrics), None)
        elif isinstance(output, Mapping) and not self._has_reported:
            self.report(session.numbers_in(output), None)

    def _ending_of(self, error: BaseException) -> Ending:
        if self.stopped.is_set() or (isinstance(error, SystemExit) and not error.code):
            return Returned()
        if is_disk_full(error) and not _SHARED_MEMORY.search(str(error)):
            with contextlib.suppress(OSError):
                traceback.print_exception(error, file=sys.stderr)
            return DiskFull(str(error))
        if isinstance(error, CommandError):
            self.say(str(error))
            if error.code == -signal.SIGTERM:  # as when a machine is pre-empted
                return Killed(str(error))
            if error.code == -signal.SIGKILL:  # as when memory runs out
                return Crashed(str(error))
            return Failed(str(error), error.last_output)
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next  # so that it begins in the user's function
        text = "".join(traceback.format_exception(type(error), error, frames))
        print(text, end="", file=sys.stderr)
        first_line = next(iter(str(error).strip().splitlines()), "")
        where = f"rank {self._rank}: " if self._rank else ""
        return Failed(f"{where}{type(error).__name__}: {first_line}"[:300].removesuffix(": "), text)

    def say(self, line: str) -> None:
        if self._rank == 0:
            print(f"[tuner] {line}", flush=True)

    def note(self, kind: str, text: str) -> None:
        if self._rank == 0 and kind not in self._noted:
            self._noted.add(kind)
            self.say(f"Note: {text}")
            self.messages.put(Note(kind, text))

    def report(self, metrics: dict[str, float], checkpoint: Path | None) -> None:
        if self.stopped.is_set():
            raise session.TrialStopped
        self._has_reported = True
        if self._rank > 0:
            return
        if self._checkpoint and not self._resumes:  # so it is training from the start
            self.rewind(to_start=True)
        name = None
        if checkpoint:
            name = f"{self._trial.name}-{uuid.uuid4().hex[:8]}"
            self._job.store.put(checkpoint, name)
        self.say(" ".join(f"{key}={value:.6g}" for key, value in metrics.items()))
        self._send(Report(metrics, name, can_resume=self._resumes))

    def rewind(self, to_start: bool) -> None:
        """Void the epochs so far, or only those since the last checkpoint."""
        self._checkpoint = None
        self._send(Rewind(to_start))

    def last_checkpoint(self) -> Path | None:
        self._resumes |= not self._has_reported
        if self._checkpoint is None:
            return None
        if not self._checkpoint_copy.exists():  # the stored one may be deleted, and must not be changed
            self._job.store.get(self._checkpoint, self._checkpoint_copy)
        return self._checkpoint_copy

    def drafts_folder(self) -> Path:
        return self._job.store.drafts_folder() or self._process.scratch

    def _send(self, message: Report | Rewind) -> None:
        self.messages.put(message)
        self._answer.acquire()
        if self.stopped.is_set():
            raise session.TrialStopped

    def go_on(self) -> None:
        self._answer.release()

    def stop(self) -> None:
        self.stopped.set()
        self._answer.release()
