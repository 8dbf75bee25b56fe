"""Run a program as a trial, and pass on what it reports."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner import session
from tuner.curves import find_key
from tuner.runtime import arguments
from tuner.runtime.environment import short_temp_root
from tuner.runtime.job import Job
from tuner.runtime.output import Reader, Tail
from tuner.runtime.reaper import GRACE_SECONDS
from tuner.space import dotted, edit, yaml_io

if TYPE_CHECKING:
    from tuner.runtime.attempt import Attempt


class CommandError(Exception):
    def __init__(self, code: int, last_words: str) -> None:
        how = f"was ended by {signal.strsignal(-code)}" if code < 0 else f"exited with code {code}"
        super().__init__(f"the command {how}{': ' * bool(last_words)}{last_words[:200]}")
        self.was_killed = -code in (signal.SIGKILL, signal.SIGTERM)
        """From outside, as when a machine is pre-empted."""


def run(job: Job, attempt: Attempt, config: dict[str, Any], seed: int, scratch: Path) -> None:
    spec, name = job.spec, attempt.order.name
    folder = job.trial_dir(name, scratch, fresh=attempt.order.checkpoint is None)
    values = {"trial_dir": str(folder), "seed": str(seed), "max_epochs": str(spec.max_epochs)}
    config = arguments.fill(config, values)
    used = arguments.placeholders(spec.command or [])
    # Beside the trial's folder, not in it: some trainers empty theirs as they start.
    for key, suffix in {"config": job.config_suffix, "args_json_file": ".args.json"}.items():
        if key in used:
            values[key] = f"{folder}{suffix}"
            Path(values[key]).write_text(_config_text(job, config) if key == "config" else json.dumps(config), "utf-8")
    words = arguments.expand(spec.command or [], config, values)
    attempt.say(shlex.join(words))
    file = Path(arguments.fill(spec.output.file, values)) if spec.output.file else None
    with tempfile.TemporaryDirectory(dir=short_temp_root()) as private, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{private}/socket")
        server.listen()
        _Program(attempt, Reader(spec.metric, spec.output.pattern), file, server).run(words)


def _config_text(job: Job, config: dict[str, Any]) -> str:
    """The user's own file with this trial's values, so that all else means to their program what it did."""
    if job.config_text is None:
        return yaml_io.dump(config)
    before = dotted.flatten(yaml_io.parse(job.config_text, "config")[0])
    after = dotted.flatten(config)
    changed = {key: value for key, value in after.items() if key not in before or repr(before[key]) != repr(value)}
    return edit.edit(job.config_text, changed)


class _Program:
    def __init__(self, attempt: Attempt, reader: Reader, file: Path | None, server: socket.socket) -> None:
        self.attempt, self.reader, self.server = attempt, reader, server
        self.tail = Tail(file) if file else None
        self._has_printed = self._calls_report = False
        self._last_words = b""

    def run(self, words: list[str]) -> None:
        added = {"PATH": arguments.search_path(), "PYTHONUNBUFFERED": "1"}
        added[session.SOCKET_VARIABLE] = self.server.getsockname()
        pipe = subprocess.PIPE
        with subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=os.environ | added, start_new_session=True
        ) as process, selectors.DefaultSelector() as self._selector:  # fmt: skip
            for stream in (process.stdout, process.stderr, self.server):
                self._selector.register(stream, selectors.EVENT_READ, stream is process.stderr)  # type: ignore[arg-type]
            try:
                while process.poll() is None:
                    if self.attempt.stopped.is_set():
                        raise session.TrialStopped
                    self._pump(0.1)
                deadline = time.monotonic() + 1  # a child that it left behind may print for ever
                while self._pump(0) and time.monotonic() < deadline:
                    pass
                self._take(self.reader.feed(self.tail, b""))
            finally:
                self._end_group(process)
        if self.reader.others and not self._has_printed and not self._calls_report:
            self.attempt.report(self.reader.others, None)  # so that the failure can name what it did print
        if process.returncode:
            lines = self._last_words.decode(errors="replace").strip().splitlines()
            raise CommandError(process.returncode, lines[-1].strip() if lines else "")

    def _pump(self, timeout: float, listen: bool = True) -> bool:
        """Copy output to the log and act on it. Says whether there was any."""
        ready = self._selector.select(timeout)
        for key, _ in ready:
            if key.fileobj is self.server:
                self._answer()
                continue
            data = os.read(key.fd, 2**16)
            os.write(1, data)
            if not data:
                self._selector.unregister(key.fileobj)
            if key.data:
                self._last_words = (self._last_words + data)[-2000:]
            if listen and not self.tail:
                self._take(self.reader.feed(key.fd, data))
        if listen and self.tail:
            self._take([figures for data in self.tail.read() for figures in self.reader.feed(self.tail, data)])
        return bool(ready)

    def _take(self, lines: list[dict[str, float]]) -> None:
        for figures in lines:
            if self.reader.is_report(figures) and not self._calls_report:
                others, self.reader.others, self._has_printed = self.reader.others, {}, True
                if others:
                    self.attempt.report(others, None)
                self.attempt.report(figures, None)

    def _answer(self) -> None:
        """A call of `tuner.report` or `tuner.last_checkpoint` in the program."""
        with self.server.accept()[0] as connection, connection.makefile("rwb") as stream:
            question = json.loads(stream.readline() or "{}")
            if "metrics" not in question:
                folder = self.attempt.last_checkpoint()
                stream.write(json.dumps(folder and str(folder)).encode() + b"\n")
                return
            if not self._calls_report and find_key(self.reader.metric, question["metrics"]):
                self._calls_report = True
                if self._has_printed:  # it prints what it reports, and that must not count twice
                    self.attempt.rewind(to_start=False)
            self.attempt.report(question["metrics"], question["checkpoint"] and Path(question["checkpoint"]))
            stream.write(b"true\n")

    def _end_group(self, process: subprocess.Popen[bytes]) -> None:
        """SIGTERM to its whole group, and SIGKILL if the program has not ended after the grace."""
        self._selector.unregister(self.server)
        self.server.close()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)
            deadline = time.monotonic() + GRACE_SECONDS
            try:
                while time.monotonic() < deadline and (process.poll() is None or self._selector.get_map()):
                    self._pump(0.05, listen=False)
            finally:
                os.killpg(process.pid, signal.SIGKILL)
