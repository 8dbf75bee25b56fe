"""The worker is a Tune trainable, each of whose steps hands the driver the next message of the current attempt."""

import contextlib
import queue
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray import tune

from tuner.curves import find_key
from tuner.errors import is_disk_full
from tuner.masking import OVERLAP_BYTES, Masker
from tuner.runtime import dashboard_logs
from tuner.runtime.job import Job
from tuner.runtime.protocol import Assignment, DiskFull, KeepAlive, Killed, Message, Question, Report, Stop, Update
from tuner.runtime.reaper import GRACE_SECONDS
from tuner.runtime.worker.attempt import Attempt
from tuner.runtime.worker.devices import GpuUse
from tuner.runtime.worker.process import WorkerProcess
from tuner.runtime.worker.ranks import RankGroup

_HEARTBEAT_SECONDS = 1
_IDLE_GPU = (
    "A trial reserves a GPU, but has not used it. Check that its model is on the device and that torch is a CUDA "
    "build, or set resources.gpus: 0 to run more trials at once."
)


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any], job: Job) -> None:
        self._process = WorkerProcess(job)
        self._ranks = RankGroup(self._process) if job.spec.resources.workers > 1 else None
        self._gpu_use = GpuUse(is_program=bool(job.spec.command))
        self._begin(config["assignment"])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Begin the next attempt on this worker. The driver has seen the last one end."""
        self._begin(new_config["assignment"])
        return True

    def _begin(self, assignment: Assignment) -> None:
        self._attempt = Attempt(self._process, assignment, self._ranks.new_rendezvous() if self._ranks else None)
        self._thread = threading.Thread(target=self._train, args=[self._attempt], daemon=True)
        self._awaits_answer = False
        self._log = TrialLog(self._process.log_path(assignment.trial.name), self._process.job.masker)

    def _train(self, attempt: Attempt) -> None:
        try:
            ending = self._ranks.run(attempt) if self._ranks else attempt.run()
        except Exception as error:  # not the function's: the log could not be written, or the ranks not started
            self._process.mark_for_replacement()
            reason = self._process.job.masker.mask(repr(error))
            ending = DiskFull(reason) if is_disk_full(error) else Killed(reason)
        attempt.messages.put(ending)

    def step(self) -> dict[str, Any]:
        """Let a function that waits after a report go on, and return its next message, or a heartbeat."""
        if self._thread.ident is None:
            self._thread.start()
        elif self._awaits_answer:  # a Stop would have come before this step
            self._attempt.go_on()
        message = self._next_message()
        self._awaits_answer = isinstance(message, Question)
        self._watch_the_gpu(message)
        output = self._log.new_output()
        if output:
            self._show(output)
        driver_has_it = not self._log.path.is_relative_to(self._process.scratch)
        return {"update": Update(message, b"" if driver_has_it else output, self._process.needs_replacing)}

    def _next_message(self) -> Message:
        try:
            return self._attempt.messages.get(timeout=_HEARTBEAT_SECONDS)
        except queue.Empty:
            failure = self._ranks.failure() if self._ranks else None
            return failure or KeepAlive()

    def _watch_the_gpu(self, message: Message) -> None:
        is_epoch = isinstance(message, Report) and find_key(self._process.job.spec.metric, message.metrics)
        if isinstance(message, KeepAlive):
            self._gpu_use.poll()
        elif is_epoch and self._gpu_use.is_idle():
            self._attempt.note("idle GPU", _IDLE_GPU)

    def _show(self, output: bytes) -> None:
        with contextlib.suppress(OSError):  # Ray's temp folder may be full, and these are only copies
            self._process.ray_log.write(output)
            with (dashboard_logs.folder() / self._log.path.name).open("ab") as file:
                file.write(output)

    def receive(self, stop: Stop) -> None:
        self._attempt.stop()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function of this process, between two attempts."""
        return function(self._process, *arguments)

    def log(self, line: str) -> None:
        """Log a line. The driver names this call after the trial's state, which is how the dashboard lists that."""
        with contextlib.suppress(OSError):
            self._process.ray_log.write(f"{line}\n".encode())

    def cleanup(self) -> None:
        self._attempt.stop()
        # A function that is in mid-epoch will not notice in time, and a command may take its grace.
        if self._thread.ident is not None and (self._awaits_answer or self._process.job.spec.command):
            self._thread.join(GRACE_SECONDS + 1)
        if self._ranks:
            self._ranks.kill()
        with contextlib.suppress(OSError):  # its last words go to a log
            self._process.shelf.clear()


class TrialLog:
    def __init__(self, path: Path, masker: Masker) -> None:
        self.path = path
        self._masker = masker
        self._position = path.stat().st_size if path.exists() else 0
        self._tail = b""
        """The end of what has been read, as it was before masking."""

    def new_output(self) -> bytes:
        """Return what has been written since the last call. Its secrets are masked, in the file too."""
        if not self.path.exists():
            return b""
        with self.path.open("r+b") as file:
            file.seek(self._position)
            new = file.read()
            if not new:
                return b""
            written = self._tail + new
            clean = self._masker.mask(written)
            if clean != written:
                for match in re.finditer(rb"\*+", clean):  # only the stars are written, so no masking is undone
                    file.seek(self._position - len(self._tail) + match.start())
                    file.write(match[0])
        self._position += len(new)
        self._tail = written[-OVERLAP_BYTES:]
        return clean[-len(new) :]
