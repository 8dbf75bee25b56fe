"""One search through a list of faults, with what each did to it."""

import os
import random
import subprocess
import time
import uuid
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.kill import faults
from benchmarks.kill.migration import losses_in_migration
from benchmarks.kill.subjects import StockRay, Tuner

_FAULTS = faults.OF_BOTH | faults.OF_TUNER_ALONE
KINDS = [*_FAULTS, "migration"]
_HANG_SECONDS = 30
_FEW_MORE = 6  # trials. Most promotions come as a budget runs out


class Round:
    def __init__(self, subject: Tuner | StockRay, draw: random.Random) -> None:
        self.counts: Counter[str] = Counter()
        self._subject = subject
        self._draw = draw
        self._marker = f"KILL_{uuid.uuid4().hex}"
        self._started = subject.folder / "started"
        self._started.touch()
        self._starts_when_finished: dict[float, int] = {}
        self._lost: set[float] = set()
        self._granted: list[float] = []
        self._driver: psutil.Popen | None = None

    def run(self, kinds: list[str]) -> Counter[str]:
        for kind in kinds:
            if kind == "migration":
                self.counts.update(losses_in_migration(self._draw))
            elif not self._apply(kind):
                self.counts["searches that did not resume"] += 1
                break
            self.counts["faults"] += 1
        self._finish()
        return self.counts

    def _start(self, more_trials: int) -> psutil.Popen:
        words = self._subject.command(self._subject.kept().trials + more_trials)
        paths = os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])
        # Through a pipe, which the limit on the size of files does not touch.
        copier = ["sh", "-c", "cat >> output"]
        self._copier = subprocess.Popen(copier, stdin=subprocess.PIPE, cwd=self._subject.folder)
        driver = psutil.Popen(
            words,
            cwd=self._subject.folder,
            env=os.environ | {self._marker: "1", "PYTHONPATH": paths.rstrip(os.pathsep)},
            stdout=self._copier.stdin,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._copier.stdin.close()
        return driver

    def _apply(self, kind: str) -> bool:
        """False if the search did not come to train again."""
        if self._driver and kind == "promotion":  # it needs a budget that is about to run out
            self._after_end(faults.kill_driver(faults.Target(self._driver, self._subject.folder, self._draw)), set())
        size = self._started.stat().st_size
        self._driver = self._driver or self._start(_FEW_MORE if kind == "promotion" else 10**4)
        target = faults.Target(self._driver, self._subject.folder, self._draw, self._granted)
        if not target.wait_for(lambda: self._started.stat().st_size > size or time.sleep(0.05), 90):
            return False
        if kind not in ("pause", "promotion"):
            time.sleep(self._draw.uniform(0.2, 2.5))
        family = set(self._driver.children(recursive=True))
        if ending := _FAULTS[kind](target):
            self.counts[f"kills that came at no {kind}"] += target.missed_moment
            self._after_end(None if target.missed_moment else ending, family)
        return True

    def _after_end(self, ending: str | None, family: set[psutil.Process]) -> None:
        assert self._driver
        try:
            code = self._driver.wait(_HANG_SECONDS)
            self._check_exit(ending, code, self._subject.exit_codes.get(ending or "", code))
        except psutil.TimeoutExpired:
            self.counts[f"drivers still there after {_HANG_SECONDS} s"] += 1
            self._driver.kill()
            self._driver.wait()
        self._driver = None
        self.counts["processes left"] += strays(self._marker, family)
        self._copier.wait()
        self._take_stock()

    def _check_exit(self, ending: str | None, code: int, expected: int) -> None:
        self.counts["wrong exit codes"] += code != expected
        if code != expected:
            last_words = (self._subject.folder / "output").read_text()[-3000:]
            print(f"After {ending}, the exit code was {code} and not {expected}:\n{last_words}", flush=True)

    def _take_stock(self) -> None:
        kept = self._subject.kept()
        starts = self._starts()
        for x in self._subject.said_finished() | set(kept.finished):
            self._starts_when_finished.setdefault(x, starts[x])
        self._lost |= set(self._starts_when_finished) - set(kept.finished)
        for name, count in kept.faults.items():
            self.counts[name] = max(self.counts[name], count)

    def _starts(self) -> Counter[float]:
        return Counter(float(line.split()[0]) for line in self._started.read_text().splitlines())

    def _finish(self) -> None:
        if self._driver:
            self._after_end(faults.kill_driver(faults.Target(self._driver, self._subject.folder, self._draw)), set())
        if isinstance(self._subject, Tuner):  # and now to its end
            self._driver = self._start(more_trials=1)
            self._check_exit("its last trial", self._driver.wait(), 0)
            self._after_end(None, set())
            kept = self._subject.kept()
            self.counts["trials left unfinished"] += kept.trials - len(kept.finished)
            self.counts["requests"] += len(self._granted)
            self.counts["requests lost"] += sum(x not in kept.finished for x in self._granted)
        starts = self._starts()
        self.counts["finished trials"] += len(self._starts_when_finished)
        self.counts["finished trials lost"] += len(self._lost)
        self.counts["finished trials repeated"] += sum(starts[x] > n for x, n in self._starts_when_finished.items())


def strays(marker: str, family: set[psutil.Process]) -> int:
    """Processes of the search that are still there ten seconds after it. They are then ended."""
    deadline = time.monotonic() + 10
    while True:
        alive = [
            process
            for process in psutil.process_iter(["environ", "status"])
            if (process in family or marker in (process.info["environ"] or {}))
            and process.info["status"] != psutil.STATUS_ZOMBIE
        ]
        if not alive or time.monotonic() > deadline:
            break
        time.sleep(0.2)
    for process in alive:
        process.kill()
    return len(alive)
