"""Run a program as a trial, and pass on what it reports."""

import contextlib
import shlex
import signal
import threading
import time
from typing import Any, Protocol

from tuner import session
from tuner.reports.logs.epochs import KnownFormat
from tuner.reports.logs.parser import LogParser
from tuner.reports.program import CannotGoOn, Continuation, ProgramSession, Reports
from tuner.runtime.command.invocation import Invocation
from tuner.runtime.command.process import PIPE_BYTES, Process, Question
from tuner.runtime.command.reuse import IdleProgram, Offer, Shelf
from tuner.runtime.command.sources import Sources
from tuner.runtime.job import Job
from tuner.runtime.protocol import Used
from tuner.runtime.reaper import GRACE_SECONDS

_NO_PYTHON = (
    "The program is not Python, so it writes wherever it does on its own. "
    "Give it ${trial_dir} for its output, or trials replace your files and each other's."
)
_USES_SECONDS = 1  # between two lists of the files that it has used
_GATHER_SECONDS = 0.002  # a reader that waits at the pipe makes each small write of the program wake it


class Worker(ProgramSession, Protocol):
    """What a program needs of the worker that runs it."""

    stopped: threading.Event

    def say(self, line: str) -> None: ...

    def has_used(self, used: Used) -> None: ...


class CommandError(Exception):
    def __init__(self, code: int, last_output: str) -> None:
        how = f"was ended by {signal.strsignal(-code)}" if code < 0 else f"exited with code {code}"
        lines = last_output.strip().splitlines()
        last_line = f": {lines[-1].strip()[:200]}" if lines else ""
        super().__init__(f"the command {how}{last_line}")
        self.last_output = last_output
        """The end of the program's standard error."""
        self.code = code
        """The exit code, which is negative if a signal ended the program."""


def run_program(
    invocation: Invocation,
    job: Job,
    trial: Worker,
    known_format: KnownFormat,
    epochs: int | None = 0,
    shelf: Shelf | None = None,
) -> None:
    """Run the program to its end, or until it is idle and goes on the `shelf`.

    `epochs` are those that the trial has, or None if it has a checkpoint.
    """
    continuation = Continuation(trial, invocation.trial_dir, invocation.digest)
    if epochs is not None:
        continuation.begin(epochs)
    try:
        _Run(invocation, job, trial, known_format, continuation, shelf).to_its_end()
    except CannotGoOn as refusal:
        trial.say("It does not go on from what it left, so it starts over in an empty folder.")
        continuation.start_over(difference=str(refusal))
        _Run(invocation, job, trial, known_format, continuation, shelf).to_its_end()


class _Run:
    """One start of a program, or one further side run of a program that was idle."""

    def __init__(
        self,
        invocation: Invocation,
        job: Job,
        trial: Worker,
        known_format: KnownFormat,
        continuation: Continuation,
        shelf: Shelf | None,
    ) -> None:
        self._job = job
        self._trial = trial
        self._continuation = continuation
        self._shelf = shelf
        self._woken = woken = shelf.take(invocation) if shelf else None
        self._invocation = woken.as_reused(invocation) if woken else invocation
        self._process = woken.process if woken else Process(invocation)
        self._offer = woken.offer if woken else None
        self._idle: Question | None = None
        self._stopped_at: float | None = None
        """When the search stopped a side run whose process may yet become idle."""
        self._reports = Reports(job.spec, trial, continuation)
        parser = LogParser(job.spec, self._reports, known_format)
        self._sources = Sources(job.spec, self._invocation, parser, self._process.brief_file)

    def to_its_end(self) -> None:
        process = self._process
        with contextlib.ExitStack() as ending:
            ending.callback(process.close)
            ending.callback(self._tell_uses)
            ending.callback(process.end)
            self._start()
            self._follow()
            if self._shelf and self._offer and self._idle:
                self._tell_uses()
                self._shelf.put(IdleProgram(process, self._offer, self._idle, self._invocation))
                ending.pop_all()
                return
            if self._stopped_at:
                raise session.TrialStopped
            self._read_the_rest()
            if not self._sources.has_run_python:
                self._trial.note("no Python", _NO_PYTHON)
        code = process.code or 0
        if code >= 0:  # a signal is no refusal of the folder
            self._continuation.check_ending(code > 0, self._job.spec.max_epochs)
        if code:
            raise CommandError(code, self._job.masker.mask(process.stderr_end).decode(errors="replace"))

    def _start(self) -> None:
        if self._woken:
            self._trial.say(
                f"It runs in the process of {self._process.invocation.brief.trial}, whose model is put back."
            )
            self._woken.question.answer(True)
            return
        self._trial.say(shlex.join([*(f"{name}=…" for name in self._invocation.variables), *self._invocation.words]))
        self._process.start()

    def _tell_uses(self) -> None:
        self._trial.has_used(self._sources.new_uses())

    def _follow(self) -> None:
        uses_due = time.monotonic() + _USES_SECONDS
        while self._process.code is None and not self._idle:
            is_late = self._stopped_at and time.monotonic() > self._stopped_at + GRACE_SECONDS
            if is_late or (self._trial.stopped.is_set() and not self._stopped_at):
                raise session.TrialStopped
            if time.monotonic() > uses_due:
                self._tell_uses()
                uses_due = time.monotonic() + _USES_SECONDS
            size = self._pump(timeout=0.1)
            if 0 < size < PIPE_BYTES // 8:
                time.sleep(_GATHER_SECONDS)

    def _read_the_rest(self) -> None:
        deadline = time.monotonic() + 1  # a child that it left behind may print for ever
        while self._pump(0) and time.monotonic() < deadline:
            pass
        if self._reports.reads_output:
            self._reports.release()
            self._sources.close(self._process.code == 0, is_whole=not self._continuation.is_resumed)

    def _pump(self, timeout: float) -> int:
        """Act on the program's output and questions. Return about how many bytes there were."""
        size = 0
        for event in self._process.read(timeout):
            if isinstance(event, Question):
                self._answer(event)
                continue
            size += len(event.data) or 1  # the end of a stream is news too
            if self._is_reading:
                self._sources.on_output(event.stream, event.data)
        if self._is_reading:
            self._sources.poll()
        return size

    @property
    def _is_reading(self) -> bool:
        return self._reports.reads_output and not self._stopped_at

    def _answer(self, question: Question) -> None:
        if "idle" in question.asked:
            self._idle = question
            return
        answer = None
        try:
            answer = self._answer_to(question.asked)
        except session.TrialStopped:
            if not self._offer:
                raise
            self._stopped_at = time.monotonic()
        finally:
            question.answer(answer)

    def _answer_to(self, asked: dict[str, Any]) -> Any:
        if "can_be_reused" in asked:
            self._offer = Offer(**asked["can_be_reused"]) if self._shelf else None
            return self._offer is not None
        return None if self._stopped_at else self._reports.answer(asked)
