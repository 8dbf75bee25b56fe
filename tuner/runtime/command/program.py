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
from tuner.curves import find_key
from tuner.runtime.command import arguments
from tuner.runtime.command.invocation import Invocation
from tuner.runtime.command.output import Reader, Tail
from tuner.runtime.environment import short_temp_root
from tuner.runtime.reaper import GRACE_SECONDS
from tuner.space.spec import Spec

_STDERR_BYTES = 2000


class ProgramSession(session.Session, Protocol):
    """What a program needs of the worker that runs it."""

    stopped: threading.Event

    def say(self, line: str) -> None: ...

    def rewind(self, to_start: bool) -> None: ...


class CommandError(Exception):
    def __init__(self, code: int, last_output: str) -> None:
        how = f"was ended by {signal.strsignal(-code)}" if code < 0 else f"exited with code {code}"
        lines = last_output.strip().splitlines()
        last_line = f": {lines[-1].strip()[:200]}" if lines else ""
        super().__init__(f"the command {how}{last_line}")
        self.last_output = last_output
        """The end of its standard error."""
        self.code = code
        """Negative for a signal."""


def run_program(invocation: Invocation, spec: Spec, trial: ProgramSession) -> None:
    trial.say(shlex.join(invocation.words))
    with tempfile.TemporaryDirectory(dir=short_temp_root()) as private, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{private}/socket")
        server.listen()
        _Program(trial, Reader(spec.metric, spec.output.pattern), invocation.output_file, server).run(invocation.words)


class _Program:
    def __init__(self, trial: ProgramSession, reader: Reader, file: Path | None, server: socket.socket) -> None:
        self._trial = trial
        self._reader = reader
        self._server = server
        self._tail = Tail(file) if file else None
        self._has_printed_report = False
        self._calls_report = False
        self._stderr_end = b""

    def run(self, words: list[str]) -> None:
        environment = os.environ | {
            "PATH": arguments.search_path(),
            "PYTHONUNBUFFERED": "1",
            session.SOCKET_VARIABLE: self._server.getsockname(),
        }
        pipe = subprocess.PIPE
        with subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
        ) as process, selectors.DefaultSelector() as self._selector:  # fmt: skip
            self._stderr = process.stderr
            for stream in (process.stdout, process.stderr, self._server):
                self._selector.register(stream, selectors.EVENT_READ)  # type: ignore[arg-type]
            try:
                self._follow(process)
            finally:
                self._end_group(process)
        if self._reader.others and not self._has_printed_report and not self._calls_report:
            self._trial.report(self._reader.others, None)  # so that the failure can name what it did print
        if process.returncode:
            raise CommandError(process.returncode, self._stderr_end.decode(errors="replace"))

    def _follow(self, process: subprocess.Popen[bytes]) -> None:
        while process.poll() is None:
            if self._trial.stopped.is_set():
                raise session.TrialStopped
            self._pump(0.1)
        deadline = time.monotonic() + 1  # a child that it left behind may print for ever
        while self._pump(0) and time.monotonic() < deadline:
            pass
        self._take(self._reader.feed(self._tail, b""))

    def _pump(self, timeout: float, listen: bool = True) -> bool:
        """Copy output to the log and act on it. Says whether there was any."""
        ready = self._selector.select(timeout)
        for key, _ in ready:
            if key.fileobj is self._server:
                self._answer()
                continue
            data = os.read(key.fd, 2**16)
            os.write(1, data)
            if not data:
                self._selector.unregister(key.fileobj)
            if key.fileobj is self._stderr:
                self._stderr_end = (self._stderr_end + data)[-_STDERR_BYTES:]
            if listen and not self._tail:
                self._take(self._reader.feed(key.fd, data))
        if listen and self._tail:
            self._take([figures for data in self._tail.read() for figures in self._reader.feed(self._tail, data)])
        return bool(ready)

    def _take(self, lines: list[dict[str, float]]) -> None:
        for figures in lines:
            if self._reader.is_report(figures) and not self._calls_report:
                self._has_printed_report = True
                others = self._reader.others
                self._reader.others = {}
                if others:
                    self._trial.report(others, None)
                self._trial.report(figures, None)

    def _answer(self) -> None:
        """A call of `tuner.report` or `tuner.last_checkpoint` in the program."""
        with self._server.accept()[0] as connection, connection.makefile("rwb") as stream:
            question = json.loads(stream.readline() or "{}")
            if "metrics" not in question:
                folder = self._trial.last_checkpoint()
                stream.write(json.dumps(folder and str(folder)).encode() + b"\n")
                return
            if not self._calls_report and find_key(self._reader.metric, question["metrics"]):
                self._calls_report = True
                if self._has_printed_report:  # it prints what it reports, and that must not count twice
                    self._trial.rewind(to_start=False)
            self._trial.report(question["metrics"], question["checkpoint"] and Path(question["checkpoint"]))
            stream.write(b"true\n")

    def _end_group(self, process: subprocess.Popen[bytes]) -> None:
        """SIGTERM to its whole group, and SIGKILL if the program has not ended after the grace."""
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
