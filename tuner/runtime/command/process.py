"""A program's process: its output, the questions that it asks its worker, and its end."""

import contextlib
import json
import os
import selectors
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import tuner.hooks
from tuner import session
from tuner.hooks.hub import git_variables
from tuner.hooks.program import BRIEF_VARIABLE
from tuner.runtime.command import arguments
from tuner.runtime.command.invocation import Invocation
from tuner.runtime.environment import short_temp_root
from tuner.runtime.reaper import GRACE_SECONDS

PIPE_BYTES = 2**18
_HOOKS = Path(tuner.hooks.__file__).parent / "startup"
_STDERR_BYTES = 2000
_LONGEST_SCRATCH = 80  # bytes. The path of a Unix socket inside it has 103 at most


class Output(NamedTuple):
    stream: int
    data: bytes


class Question(NamedTuple):
    asked: dict[str, Any]
    connection: socket.socket

    def answer(self, answer: Any) -> None:
        with self.connection, contextlib.suppress(ConnectionError):  # it has died meanwhile
            self.connection.sendall(json.dumps(answer).encode() + b"\n")


class Process:
    def __init__(self, invocation: Invocation) -> None:
        """Prepare the folder through which the worker and the program talk. The brief must be there by `start`."""
        self.invocation = invocation
        self.stderr_end = b""
        self._resources = contextlib.ExitStack()
        private = tempfile.TemporaryDirectory(dir=_parent_of_private_folder(invocation.brief.scratch))
        self.private = Path(self._resources.enter_context(private))
        self.brief_file = self.private / "brief.json"
        self._server = self._resources.enter_context(socket.socket(socket.AF_UNIX))
        self._selector = self._resources.enter_context(selectors.DefaultSelector())
        self._child: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self._server.bind(f"{self.private}/socket")
        self._server.listen()
        self._child = subprocess.Popen(
            self.invocation.words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=self._environment(),
            start_new_session=True,
            pipesize=PIPE_BYTES,
        )
        self._resources.enter_context(self._child)
        for stream in (self._child.stdout, self._child.stderr, self._server):
            self._selector.register(stream, selectors.EVENT_READ)  # type: ignore[arg-type]

    def _environment(self) -> dict[str, str]:
        invocation = self.invocation
        environment = os.environ | {"PATH": arguments.search_path(), "PYTHONUNBUFFERED": "1"} | invocation.variables
        environment.setdefault("PYTHONHASHSEED", "0")  # or `list(set(labels))` numbers them anew in each trial
        environment |= invocation.own_variables | git_variables(environment)
        # Python then runs our `sitecustomize` as it starts.
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_HOOKS), environment.get("PYTHONPATH")]))
        environment[BRIEF_VARIABLE] = str(self.brief_file)
        environment[session.SOCKET_VARIABLE] = self._server.getsockname()
        environment[session.TRIAL_DIR_VARIABLE] = str(invocation.trial_dir)
        return environment

    @property
    def code(self) -> int | None:
        """The exit code, which is negative if a signal ended the program, or None while it runs."""
        return self._child.poll() if self._child else None

    def family(self) -> set[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            if self._child and self.code is None:
                child = psutil.Process(self._child.pid)
                return {child, *child.children(recursive=True)}
        return set()

    def read(self, timeout: float) -> Iterator[Output | Question]:
        """Yield what has come, and copy output to the log. The end of a stream is an empty `Output`."""
        assert self._child
        for key, _ in self._selector.select(timeout):
            if key.fileobj is self._server:
                connection = self._server.accept()[0]
                with connection.makefile("rb") as stream:
                    line = stream.readline()
                yield Question(json.loads(line or "{}"), connection)
                continue
            data = os.read(key.fd, PIPE_BYTES)
            os.write(1, data)
            if not data:
                self._selector.unregister(key.fileobj)
            if key.fileobj is self._child.stderr:
                self.stderr_end = (self.stderr_end + data)[-_STDERR_BYTES:]
            yield Output(key.fd, data)

    def end(self) -> None:
        """Send SIGTERM to the program's process group, and SIGKILL once it has ended or the grace period is over."""
        if self._child is None:
            return
        self._selector.unregister(self._server)
        self._server.close()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGTERM)
            deadline = time.monotonic() + GRACE_SECONDS
            try:
                while time.monotonic() < deadline and (self.code is None or self._selector.get_map()):
                    list(self.read(0.05))
            finally:
                os.killpg(self._child.pid, signal.SIGKILL)

    def close(self) -> None:
        """Wait for the process, and delete the folder."""
        self._resources.close()


def _parent_of_private_folder(scratch: str) -> str:
    """Return the worker's scratch folder if a socket fits in it, since that is deleted even if the worker is killed."""
    root = short_temp_root()
    has_room = Path(scratch).is_relative_to(root) and len(os.fsencode(scratch)) <= _LONGEST_SCRATCH
    return scratch if has_room else root
