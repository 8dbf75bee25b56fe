"""One run of a trial in a worker. The function has a thread, and waits in `report` for the driver's answer."""

import contextlib
import inspect
import queue
import re
import shutil
import sys
import threading
import traceback
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

from tuner import session
from tuner.files import is_disk_full
from tuner.runtime import command
from tuner.runtime.host import Host


@dataclass
class Order:
    name: str
    label: str
    params: dict[str, Any]
    seed: int | None
    """The fresh seed of a confirmation run."""
    checkpoint: str | None
    """To go on from."""


@dataclass
class Message:
    kind: Literal["alive", "report", "rewind", "done", "failed", "lost", "full"]
    metrics: dict[str, float] = field(default_factory=dict)
    checkpoint: str | None = None
    reason: str = ""
    to_start: bool = True
    log: bytes = b""
    """New output, from a node that cannot write to the run folder."""


class Attempt:
    """It is the `session.Session` of its function."""

    def __init__(self, host: Host, order: Order, rank: int = 0) -> None:
        self.host, self.order, self.rank = host, order, rank
        self.messages: queue.Queue[Message] = queue.Queue()
        self.stopped = threading.Event()
        self._answer = threading.Semaphore(0)
        self._copy = host.scratch / "resumed"
        self._unclaimed = order.checkpoint is not None
        self._has_reported = False

    def run(self, setting: contextlib.AbstractContextManager[Any] | None = None) -> Message:
        """Train, inside `setting`, and say how it ended."""
        job, order = self.host.job, self.order
        seed = job.spec.search.seed if order.seed is None else order.seed
        try:
            with self.host.trial(order.name, seed), session.use(self), self._as_tune_session():
                self.say(f"{order.label}: {'resumes' if order.checkpoint else 'starts'} with {order.params}")
                try:
                    with setting or contextlib.nullcontext():
                        self._call(job.spec.trial_config(order.params, order.seed), seed)
                except BaseException as error:
                    return self._ending(error)
                return Message("done")
        finally:
            shutil.rmtree(self._copy, ignore_errors=True)

    def _call(self, config: dict[str, Any], seed: int) -> None:
        function = self.host.function()
        if function is None:
            command.run(self.host.job, self, config, seed, self.host.scratch)
            return
        output = function(config)
        # As in Ray Tune, a function may also yield its reports, or return one.
        for metrics in output if inspect.isgenerator(output) else [output]:
            if isinstance(metrics, Mapping) and (inspect.isgenerator(output) or not self._has_reported):
                self.report(session.numbers_in(metrics), None)

    def _ending(self, error: BaseException) -> Message:
        if self.stopped.is_set() or (isinstance(error, SystemExit) and not error.code):
            return Message("done")
        if is_disk_full(error) and not re.search("shm|shared memory|</torch_", str(error)):  # that one is the config's
            with contextlib.suppress(OSError):
                traceback.print_exception(error, file=sys.stderr)
            return Message("full", reason=str(error))
        if isinstance(error, command.CommandError):
            self.say(str(error))
            return Message("lost" if error.was_killed else "failed", reason=str(error))
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next  # so that it begins in the user's function
        traceback.print_exception(type(error), error, frames, file=sys.stderr)
        first_line = next(iter(str(error).strip().splitlines()), "")
        where = f"rank {self.rank}: " if self.rank else ""
        return Message("failed", reason=f"{where}{type(error).__name__}: {first_line}"[:300].removesuffix(": "))

    def say(self, line: str) -> None:
        if self.rank == 0:
            print(f"[tuner] {line}", flush=True)

    def report(self, metrics: dict[str, float], checkpoint: Path | None) -> None:
        if self.stopped.is_set():
            raise session.TrialStopped
        self._has_reported = True
        if self.rank:
            return
        if self._unclaimed:  # it never asked for its checkpoint, so it is training from the start
            self.rewind()
        name = None
        if checkpoint:
            name = f"{self.order.name}-{uuid.uuid4().hex[:8]}"
            self.host.job.store.put(checkpoint, name)
        self.say(" ".join(f"{key}={value:.6g}" for key, value in metrics.items()))
        self._send(Message("report", metrics, name))

    def rewind(self, to_start: bool = True) -> None:
        """Void the epochs so far, or only those since the last checkpoint."""
        self.order.checkpoint, self._unclaimed = None, False
        self._send(Message("rewind", to_start=to_start))

    def last_checkpoint(self) -> Path | None:
        if self.order.checkpoint is None:
            return None
        self._unclaimed = False
        if not self._copy.exists():  # a copy of its own: the stored one may be deleted, and must not be changed
            self.host.job.store.get(self.order.checkpoint, self._copy)
        return self._copy

    def _send(self, message: Message) -> None:
        self.messages.put(message)
        self._answer.acquire()
        if self.stopped.is_set():
            raise session.TrialStopped

    def go_on(self) -> None:
        self._answer.release()

    def stop(self) -> None:
        self.stopped.set()
        self._answer.release()

    @contextlib.contextmanager
    def _as_tune_session(self) -> Iterator[None]:
        """Stand in for the session that `ray.tune.report`, `get_checkpoint` and `get_context` look for."""
        from ray.train._internal import session as tune_session

        tune_session._session = _TuneSession(self)
        try:
            yield
        finally:
            tune_session._session = None


class _TuneSession(SimpleNamespace):
    def __init__(self, attempt: Attempt) -> None:
        job, name = attempt.host.job, attempt.order.name
        super().__init__(world_rank=None, trial_id=name, trial_name=name, experiment_name=job.run_path.name)
        self._attempt = attempt

    def report(self, metrics: Mapping[str, Any], checkpoint: Any = None) -> None:
        with checkpoint.as_directory() if checkpoint else contextlib.nullcontext() as folder:
            self._attempt.report(session.numbers_in(metrics), folder and Path(folder))

    @property
    def loaded_checkpoint(self) -> Any:
        from ray import tune

        folder = self._attempt.last_checkpoint()
        return folder and tune.Checkpoint.from_directory(folder)

    @property
    def trial_dir(self) -> str:
        host = self._attempt.host
        return str(host.job.trial_dir(self._attempt.order.name, host.scratch))

    @property
    def trial_resources(self) -> Any:
        import ray
        from ray import tune

        return tune.PlacementGroupFactory(ray.util.get_current_placement_group().bundle_specs)
