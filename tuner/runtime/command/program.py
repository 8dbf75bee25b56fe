"""Run a program as a trial, and pass on what it reports."""

import contextlib
import json
import os
import selectors
import shlex
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import Protocol

from tuner import session
from tuner.hooks.hub import git_variables
from tuner.reports.logs.epochs import KnownFormat
from tuner.reports.logs.parser import LogParser
from tuner.reports.program import CannotGoOn, Continuation, ProgramSession, Reports
from tuner.runtime.command import arguments
from tuner.runtime.command.invocation import Invocation
from tuner.runtime.command.sources import Sources
from tuner.runtime.environment import short_temp_root
from tuner.runtime.job import Job
from tuner.runtime.protocol import Used
from tuner.runtime.reaper import GRACE_SECONDS

_STDERR_BYTES = 2000
_PIPE_BYTES = 2**18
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
        """This is the end of the program's standard error."""
        self.code = code
        """The exit code is negative if a signal ended the program."""


def run_program(
    invocation: Invocation, job: Job, trial: Worker, known_format: KnownFormat, epochs: int | None = 0
) -> None:
    """Run the program to its end. `epochs` are those that the trial has, or None if it has a checkpoint."""
    continuation = Continuation(trial, invocation.trial_dir, invocation.digest)

    def run() -> None:
        trial.say(shlex.join([*(f"{name}=…" for name in invocation.variables), *invocation.words]))
        with tempfile.TemporaryDirectory(dir=short_temp_root()) as private, socket.socket(socket.AF_UNIX) as server:
            server.bind(f"{private}/socket")
            server.listen()
            reports = Reports(job.spec, trial, continuation)
            sources = Sources(job.spec, invocation, LogParser(job.spec, reports, known_format), Path(private))
            _Program(trial, job, sources, reports, continuation, server).run(invocation)

    if epochs is not None:
        continuation.begin(epochs)
    try:
        run()
    except CannotGoOn as refusal:
        trial.say("It does not go on from what it left, so it starts over in an empty folder.")
        continuation.start_over(difference=str(refusal))
        run()


class _Program:
    def __init__(
        self,
        trial: Worker,
        job: Job,
        sources: Sources,
        reports: Reports,
        continuation: Continuation,
        server: socket.socket,
    ) -> None:
        self._trial = trial
        self._job = job
        self._sources = sources
        self._reports = reports
        self._continuation = continuation
        self._server = server
        self._stderr_end = b""

    def run(self, invocation: Invocation) -> None:
        environment = os.environ | {"PATH": arguments.search_path(), "PYTHONUNBUFFERED": "1"} | invocation.variables
        environment |= invocation.own_variables | git_variables(environment)
        environment |= self._sources.variables(environment) | {session.SOCKET_VARIABLE: self._server.getsockname()}
        environment[session.TRIAL_DIR_VARIABLE] = str(invocation.trial_dir)
        process = subprocess.Popen(
            invocation.words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            start_new_session=True,
            pipesize=_PIPE_BYTES,
        )
        with process, selectors.DefaultSelector() as self._selector:
            self._stderr = process.stderr
            for stream in (process.stdout, process.stderr, self._server):
                self._selector.register(stream, selectors.EVENT_READ)  # type: ignore[arg-type]
            try:
                self._follow(process)
            finally:
                self._end_group(process)
                self._trial.has_used(self._sources.new_uses())
        if not self._sources.has_run_python:
            self._trial.note("no Python", _NO_PYTHON)
        if process.returncode >= 0:  # a signal is no refusal of the folder
            self._continuation.check_ending(process.returncode > 0, self._job.spec.max_epochs)
        if process.returncode:
            raise CommandError(process.returncode, self._job.masker.mask(self._stderr_end).decode(errors="replace"))

    def _follow(self, process: subprocess.Popen[bytes]) -> None:
        uses_due = time.monotonic() + _USES_SECONDS
        while process.poll() is None:
            if self._trial.stopped.is_set():
                raise session.TrialStopped
            if time.monotonic() > uses_due:
                self._trial.has_used(self._sources.new_uses())
                uses_due = time.monotonic() + _USES_SECONDS
            size = self._pump(timeout=0.1)
            if 0 < size < _PIPE_BYTES // 8:
                time.sleep(_GATHER_SECONDS)
        deadline = time.monotonic() + 1  # a child that it left behind may print for ever
        while self._pump(0) and time.monotonic() < deadline:
            pass
        if self._reports.reads_output:
            self._reports.release()
            self._sources.close(process.returncode == 0, is_whole=not self._continuation.is_resumed)

    def _pump(self, timeout: float, listen: bool = True) -> int:
        """Copy output to the log and act on it. Return about how many bytes there were."""
        size = 0
        for key, _ in self._selector.select(timeout):
            if key.fileobj is self._server:
                self._answer()
                continue
            data = os.read(key.fd, _PIPE_BYTES)
            size += len(data) or 1  # the end of a stream is news too
            os.write(1, data)
            if not data:
                self._selector.unregister(key.fileobj)
            if key.fileobj is self._stderr:
                self._stderr_end = (self._stderr_end + data)[-_STDERR_BYTES:]
            if listen and self._reports.reads_output:
                self._sources.on_output(key.fd, data)
        if listen and self._reports.reads_output:
            self._sources.poll()
        return size

    def _answer(self) -> None:
        with self._server.accept()[0] as connection, connection.makefile("rb") as stream:
            question = json.loads(stream.readline() or "{}")
            answer = self._reports.answer(question)
            with contextlib.suppress(ConnectionError):  # it has died meanwhile
                connection.sendall(json.dumps(answer).encode() + b"\n")

    def _end_group(self, process: subprocess.Popen[bytes]) -> None:
        """Send SIGTERM to the program's process group, and SIGKILL once it has ended or the grace period is over."""
        self._selector.unregister(self._server)
        self._server.close()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)
            deadline = time.monotonic() + GRACE_SECONDS
            try:
                while time.monotonic() < deadline and (process.poll() is None or self._selector.get_map()):
                    self._pump(0.05, listen=False)
            finally:
                os.killpg(process.pid, signal.SIGKILL)
