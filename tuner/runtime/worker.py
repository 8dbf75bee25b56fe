"""The Tune trainable: each step hands the driver the next message of the current attempt."""

import os
import queue
import threading
from typing import Any

import ray
from ray import tune

from tuner.files import is_disk_full
from tuner.runtime.attempt import Attempt, Message, Order
from tuner.runtime.dashboard import log_folder
from tuner.runtime.host import Host
from tuner.runtime.job import Job
from tuner.runtime.ranks import Team
from tuner.runtime.reaper import GRACE_SECONDS

_HEARTBEAT_SECONDS = 1


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any], job: Job) -> None:
        self._host = Host(job)
        self._team = Team(job) if job.spec.resources.workers > 1 else None
        self._begin(config["order"])

    def _begin(self, order: Order) -> None:
        self._attempt = Attempt(self._host, order)
        self._thread = threading.Thread(target=self._train, args=[self._attempt], daemon=True)
        self._owes_answer = False
        self._log = self._host.log_path(order.name)
        self._read = self._log.stat().st_size if self._log.exists() else 0

    def _train(self, attempt: Attempt) -> None:
        try:
            attempt.messages.put(self._team.run(attempt) if self._team else attempt.run())
        except Exception as error:  # not the function's: the log could not be written, or the ranks not started
            attempt.messages.put(Message("full" if is_disk_full(error) else "lost", reason=repr(error)))

    def step(self) -> dict[str, Any]:
        if self._thread.ident is None:
            self._thread.start()
        elif self._owes_answer:  # Tune asks for another step only if the trial goes on
            self._attempt.go_on()
        try:
            message = self._attempt.messages.get(timeout=_HEARTBEAT_SECONDS)
        except queue.Empty:
            message = (self._team and self._team.failure()) or Message("alive")
        self._owes_answer = message.kind in ("report", "rewind")
        if output := self._new_output():
            self._host.ray_log.write(output)
            with (log_folder() / self._log.name).open("ab") as file:
                file.write(output)
        if self._log.is_relative_to(self._host.scratch):
            message.log = output
        return {"message": message}

    def _new_output(self) -> bytes:
        if not self._log.exists():
            return b""
        with self._log.open("rb") as file:
            file.seek(self._read)
            output = file.read()
        self._read += len(output)
        return output

    def show(self, line: str, is_over: bool) -> None:
        """The driver names this call after the trial's state, which is how the dashboard comes to list it."""
        if is_over:
            self._attempt.stop()
        self._host.ray_log.write(f"{line}\n".encode())

    def _has_stopped(self, seconds: float) -> bool:
        self._attempt.stop()
        if self._thread.ident is not None:
            self._thread.join(seconds)
        return not self._thread.is_alive()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if not self._has_stopped(3 * GRACE_SECONDS):
            os._exit(1)  # a thread cannot be killed. The next trial is retried on a new worker
        self._begin(new_config["order"])
        return True

    def cleanup(self) -> None:
        # A function that is in mid-epoch will not notice in time, and a command may take its grace.
        is_listening = self._owes_answer or self._host.job.spec.command
        self._has_stopped(GRACE_SECONDS + 1 if is_listening else 0)
        if self._team:
            for helper in self._team.helpers:
                ray.kill(helper)
