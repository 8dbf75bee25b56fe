"""The Tune trainable: each step hands the driver the next message of the current attempt."""

import os
import queue
import threading
from typing import Any

from ray import tune

from tuner.files import is_disk_full
from tuner.runtime import dashboard_logs
from tuner.runtime.job import Job
from tuner.runtime.protocol import Assignment, DiskFull, Heartbeat, Killed, Message, Report, Rewind, Stop, Update
from tuner.runtime.reaper import GRACE_SECONDS
from tuner.runtime.worker.attempt import Attempt
from tuner.runtime.worker.process import WorkerProcess
from tuner.runtime.worker.ranks import RankGroup

_HEARTBEAT_SECONDS = 1


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any], job: Job) -> None:
        self._process = WorkerProcess(job)
        self._ranks = RankGroup(job) if job.spec.resources.workers > 1 else None
        self._begin(config["assignment"])

    def _begin(self, assignment: Assignment) -> None:
        self._attempt = Attempt(self._process, assignment)
        self._thread = threading.Thread(target=self._train, args=[self._attempt], daemon=True)
        self._awaits_answer = False
        self._log = self._process.log_path(assignment.trial.name)
        self._log_position = self._log.stat().st_size if self._log.exists() else 0

    def _train(self, attempt: Attempt) -> None:
        try:
            ending = self._ranks.run(attempt) if self._ranks else attempt.run()
        except Exception as error:  # not the function's: the log could not be written, or the ranks not started
            ending = DiskFull(repr(error)) if is_disk_full(error) else Killed(repr(error))
        attempt.messages.put(ending)

    def step(self) -> dict[str, Any]:
        if self._thread.ident is None:
            self._thread.start()
        elif self._awaits_answer:  # Tune asks for another step only if the trial goes on
            self._attempt.go_on()
        message = self._next_message()
        self._awaits_answer = isinstance(message, Report | Rewind)
        output = self._new_output()
        if output:
            self._process.ray_log.write(output)
            with (dashboard_logs.folder() / self._log.name).open("ab") as file:
                file.write(output)
        driver_has_it = not self._log.is_relative_to(self._process.scratch)
        return {"update": Update(message, b"" if driver_has_it else output)}

    def _next_message(self) -> Message:
        try:
            return self._attempt.messages.get(timeout=_HEARTBEAT_SECONDS)
        except queue.Empty:
            failure = self._ranks.failure() if self._ranks else None
            return failure or Heartbeat()

    def _new_output(self) -> bytes:
        if not self._log.exists():
            return b""
        with self._log.open("rb") as file:
            file.seek(self._log_position)
            output = file.read()
        self._log_position += len(output)
        return output

    def receive(self, stop: Stop) -> None:
        self._attempt.stop()

    def log(self, line: str) -> None:
        """The driver names this call after the trial's state, which is how the dashboard comes to list it."""
        self._process.ray_log.write(f"{line}\n".encode())

    def _stop_within(self, seconds: float) -> bool:
        self._attempt.stop()
        if self._thread.ident is not None:
            self._thread.join(seconds)
        return not self._thread.is_alive()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if not self._stop_within(3 * GRACE_SECONDS):
            os._exit(1)  # a thread cannot be killed. The next trial is retried on a new worker
        self._begin(new_config["assignment"])
        return True

    def cleanup(self) -> None:
        # A function that is in mid-epoch will not notice in time, and a command may take its grace.
        is_listening = self._awaits_answer or self._process.job.spec.command
        self._stop_within(GRACE_SECONDS + 1 if is_listening else 0)
        if self._ranks:
            self._ranks.kill()
