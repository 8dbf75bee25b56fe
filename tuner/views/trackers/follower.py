"""The process that follows a search's record and mirrors it in one tracker.

It outlives a driver that is killed just long enough to close the runs.
"""

import contextlib
import fcntl
import json
import os
import select
import signal
import sys
import threading
import time
from pathlib import Path

from tuner.errors import first_line
from tuner.record.folder import RunFolder
from tuner.views.trackers.process import ENDED, PATIENCE_SECONDS, TITLES
from tuner.views.trackers.snapshot import Scrubber, Tracker, TrialSnapshot, snapshot_of

_POLL_SECONDS = 1
_RETRY_SECONDS = 15


class Follower:
    def __init__(self, name: str, path: Path, secrets: list[str]) -> None:
        self._name = name
        self._run = RunFolder.unread(path)
        self._log = self._run.event_log()
        self._scrub = Scrubber(self._run.spec.env, secrets)
        self._driver = os.dup(1)
        os.dup2(2, 1)  # what the libraries print is not masked, and goes nowhere
        self._tracker: Tracker | None = None
        self._has_begun = False
        self._sent_trials: dict[str, TrialSnapshot] = {}
        self._sent_until: tuple[float, str] | None = None
        self._has_warned = False
        self._is_last_round = False

    def follow(self) -> bool:
        """Follow the record until the driver is done or gone. Return whether the tracker then has all of it."""
        driver = os.getppid()
        pause = 0
        # A forked child of the driver keeps the pipe open, so the driver is polled as well.
        while os.getppid() == driver and not select.select([0], [], [], pause)[0]:
            pause = _POLL_SECONDS if self._try_to_send("running") else _RETRY_SECONDS
        has_spoken = select.select([0], [], [], 0)[0]
        has_ended = has_spoken and _read_line() == ENDED
        self._is_last_round = True
        self._note_progress()
        return self._try_to_send("ended" if has_ended else "interrupted")

    def _try_to_send(self, state: str) -> bool:
        try:
            self._send(state)
        except Exception as error:
            if not self._has_warned:
                problem = self._scrub(first_line(error))
                self._say(f"Warning: {TITLES[self._name]} failed ({problem:.300}). That does not affect the search.")
            self._has_warned = True
            return False
        return True

    def _send(self, state: str) -> None:
        if self._tracker is None:
            self._tracker = _connect(self._name, self._run.path)
            self._say(f"{TITLES[self._name]}: {self._scrub(self._tracker.place)}")
        record = self._run.record
        record.catch_up(self._log)
        if (record.latest_at, state) == self._sent_until:
            return
        search, trials = snapshot_of(self._run, state, self._scrub)
        if not self._has_begun:
            self._tracker.begin(search, trials)
            self._has_begun = True
        errors = []
        for trial in trials:
            try:
                self._send_trial(self._tracker, trial)
            except Exception as error:  # a run that the tracker refuses must not hold back the others
                errors.append(error)
        if state != "running":
            self._tracker.end(search)
        if errors:
            raise errors[0]
        self._sent_until = record.latest_at, state

    def _send_trial(self, tracker: Tracker, trial: TrialSnapshot) -> None:
        if trial != self._sent_trials.get(trial.key):
            tracker.send(trial)
            self._sent_trials[trial.key] = trial
            self._note_progress()

    def _note_progress(self) -> None:
        self._say("")
        if self._is_last_round:
            signal.alarm(2 * PATIENCE_SECONDS)

    def _say(self, line: str) -> None:
        with contextlib.suppress(OSError):  # the driver is gone
            os.write(self._driver, f"{line}\n".encode(errors="backslashreplace"))


def _connect(name: str, path: Path) -> Tracker:
    if name == "mlflow":
        from tuner.views.trackers.to_mlflow import MlflowTracker

        return MlflowTracker()
    from tuner.views.trackers.to_wandb import WandbTracker

    return WandbTracker(path)


def _read_line() -> str:
    """Read without a buffer, in which `select` would not see the next line."""
    with open(0, "rb", buffering=0, closefd=False) as pipe:
        return pipe.readline().decode().strip()


def _die_after_the_driver() -> None:
    """Put a limit on this process's life once the driver is gone, in case a call to the tracker hangs."""
    driver = os.getppid()
    while os.getppid() == driver:
        time.sleep(_POLL_SECONDS)
    signal.alarm(2 * PATIENCE_SECONDS)


def main(name: str, path: Path) -> int:
    threading.Thread(target=_die_after_the_driver, daemon=True).start()
    secrets = json.loads(_read_line())
    with (path / f".{name}.lock").open("w") as lock:
        with contextlib.suppress(OSError):  # on a disk that has no locks
            fcntl.flock(lock, fcntl.LOCK_EX)  # the follower of a killed driver may still be at work
        return 0 if Follower(name, path, secrets).follow() else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
