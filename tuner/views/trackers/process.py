"""Start a follower for each tracker, so that a tracker can neither slow nor end the driver."""

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from tuner.children import start_module
from tuner.errors import SettingError

TITLES = {"mlflow": "MLflow", "wandb": "W&B"}
ENDED = "ended"
"""What the driver tells a follower once the answer is final."""
PATIENCE_SECONDS = 30
"""How long a follower may go without getting anything through, once the driver's own work is done."""
_SILENT_SECONDS = 5
_POLL_SECONDS = 0.05


def require_trackers(names: Iterable[str]) -> None:
    for name in names:
        if importlib.util.find_spec(name) is None:
            problem = f"{TITLES[name]} is not installed. Run `pip install {name}`, or take it out of the list."
            raise SettingError(("report_to",), problem)


@contextlib.contextmanager
def reported_to(
    names: Iterable[str], path: Path, secrets: Collection[str], say: Callable[[str], None]
) -> Iterator[None]:
    """Mirror the search in these trackers. Its answer counts as final if the block ends without an error."""
    followers = []
    with contextlib.ExitStack() as stack:
        for name in dict.fromkeys(names):
            try:
                follower = _Follower(name, path, secrets, say)
            except OSError as error:
                say(f"Warning: nothing is sent to {TITLES[name]} ({error}).")
            else:
                followers.append(follower)
                stack.callback(follower.kill)
        last_word = ""
        try:
            yield
            last_word = ENDED
        finally:
            for follower in followers:
                follower.end(last_word)
            for follower in followers:
                follower.wait()


class _Follower:
    def __init__(self, name: str, path: Path, secrets: Collection[str], say: Callable[[str], None]) -> None:
        self._title = TITLES[name]
        self._say = say
        self._heard_at = time.monotonic()
        self._process = start_module(
            "tuner.views.trackers.follower",
            name,
            path.absolute(),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={"OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the driver
        )
        self._tell(json.dumps(sorted(secrets)))  # any user of the machine can read a command line
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _tell(self, line: str) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # it has died, which `wait` will say
            self._process.stdin.write(f"{line}\n".encode())

    def _listen(self) -> None:
        """Pass on what the follower has to say. An empty line means that it has got something through."""
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._heard_at = time.monotonic()
                if text := line.decode(errors="replace").strip():
                    self._say(text)

    def end(self, last_word: str) -> None:
        self._heard_at = time.monotonic()
        self._tell(last_word)

    def wait(self) -> None:
        try:
            self._process.wait(_SILENT_SECONDS)
        except subprocess.TimeoutExpired:
            self._say(f"Sending the rest to {self._title}.")
        while self._process.poll() is None and time.monotonic() < self._heard_at + PATIENCE_SECONDS:
            time.sleep(_POLL_SECONDS)
        has_sent_all = self._process.returncode == 0
        self.kill()
        self._listener.join(1)
        if not has_sent_all:
            self._say(f"Warning: {self._title} lacks part of this search. Once it works, the same command sends that.")

    def kill(self) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        assert self._process.stdin
        self._process.stdin.close()
