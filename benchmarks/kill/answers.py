"""Break searches that have pilots and past runs, and compare each answer with that of the same search unbroken.

A simulated fault hits the real search and its record, with no Ray. A live one hits a real `tuner run`.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path
from typing import Any

import psutil

from benchmarks.kill import faults, priced
from benchmarks.kill.rounds import strays
from benchmarks.kill.subjects import Tuner
from tuner.checkpoints.retention import Retention
from tuner.outcome.summary import outcome_of
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.runtime.protocol import Assignment
from tuner.search.search import Search
from tuner.space.load import load_space
from tuner.trainers.past_runs import read_past_runs

_SIMULATED = ("driver", "torn write", "worker")
_CHANCE = 0.08  # of a simulated fault, at each step
_LIVE = faults.OF_BOTH | {"torn write": faults.tear_write}
_MOST_LIVE = 12  # faults a search


def write_project(folder: Path, draw: random.Random) -> None:
    """Write a search whose own rate is anywhere from three times too high to thirty times too low."""
    config = {"lr": priced.OWN_RATE, "rows": priced.ROWS}
    config |= {"best": priced.OWN_RATE * 10 ** draw.uniform(-0.5, 1.5), "noise": draw.choice([0.002, 0.02])}
    search: dict[str, Any] = {"trainings": "auto", "concurrency": 1}
    if draw.random() < 0.5:
        value = priced.loss_of(config | {"seed": 0}, priced.EPOCHS)
        search["past_runs"] = [{"params": {"lr": priced.OWN_RATE}, "value": value}]
    space = {"train": "f.py:train", "metric": "loss", "max_epochs": priced.EPOCHS, "config": config}
    space |= {"space": {"lr": {"type": "float", "low": 1e-6, "high": 1e-2, "log": True}}}
    space |= {"pilot": {"scale": ["rows"]}, "search": search, "confirm": True}
    folder.mkdir()
    (folder / "s.yaml").write_text(json.dumps(space))
    shutil.copy(priced.__file__, folder / "f.py")
    (folder / "started").touch()


class Damage:
    """What the faults have done to the search in a folder."""

    def __init__(self, out: Path) -> None:
        self.counts: Counter[str] = Counter()
        self._out = out
        self._ended: dict[str, object] = {}

    def take_stock(self) -> None:
        record = RunFolder.read(self._out).record
        ended = {run.name: (run.state, run.reports) for run in record.by_id.values() if run.has_ended}
        self.counts["ended runs lost or changed"] += sum(ended.get(name) != was for name, was in self._ended.items())
        self._ended = ended
        for run in record.unended.values():
            self.counts["faults in a pilot"] += run.is_pilot

    def compare(self, unbroken: Path) -> Counter[str]:
        self.take_stock()
        answers = [answer_in(out) for out in (self._out, unbroken)]
        self.counts["searches"] += 1
        self.counts["searches with a past run"] += bool(RunFolder.read(self._out).spec.search.past_runs)
        self.counts["answers changed"] += answers[0] != answers[1]
        if answers[0] != answers[1]:
            kept = shutil.copytree(self._out.parent, Path(tempfile.mkdtemp(), "project"))
            print(*answers, f"The project is kept in {kept}", sep="\n", flush=True)
        return self.counts


def answer_in(out: Path) -> tuple[object, ...]:
    outcome = outcome_of(RunFolder.read(out))
    best, confirmation = outcome.result.best, outcome.result.confirmation
    return outcome.conclusion.headline, best and (best.params, best.value), confirmation and confirmation.verdict


class Simulation:
    """A driver and one worker."""

    def __init__(self, folder: Path, out: Path) -> None:
        self._folder = folder
        self._out = out
        out.mkdir()
        self._start_driver()

    def _start_driver(self) -> None:
        self._run = RunFolder.begin(self._out, load_space(self._folder / "s.yaml"))
        self._retention = Retention(self._run)
        past_runs = read_past_runs(self._run.spec, self._folder)
        is_stored = self._retention.is_stored
        self._search = Search(self._run.spec, self._run.record, is_stored=is_stored, past_runs=past_runs)
        self._trial: Trial | None = None

    def step(self) -> bool:
        """Start a run, report an epoch or end a run. Return False once the search has ended."""
        trial = self._trial
        if trial is None or trial.state != "running":
            self._trial = self._search.next()
            return self._trial is not None
        config = Assignment(trial.id, trial.params, None).config(self._run.spec)
        if trial.epochs == config["max_epochs"]:
            self._search.finish(trial)
        else:
            self._search.report(trial, {"loss": priced.loss_of(config, trial.epochs + 1)}, self._saved(trial))
        return True

    def _saved(self, trial: Trial) -> str | None:
        if trial.is_pilot:
            return None
        name = f"{trial.name}-{uuid.uuid4().hex[:8]}"
        with tempfile.TemporaryDirectory() as draft:
            Path(draft, "epoch").write_text(str(trial.epochs + 1))
            self._retention.store.put(Path(draft), name)
        return name

    def break_down(self, kind: str) -> None:
        if kind == "worker" and self._trial and self._trial.state == "running":
            self._search.lose(self._trial, "its worker was killed")
            return
        if kind == "torn write":
            with (self._out / "events.jsonl").open("a") as file:
                file.write('{"event": "rep')
        self._start_driver()


def simulate(folder: Path, draw: random.Random, most: int) -> Damage:
    damage = Damage(folder / "out")
    simulation = Simulation(folder, folder / "out")
    while simulation.step():
        if damage.counts["faults"] < most and draw.random() < _CHANCE:
            damage.take_stock()
            simulation.break_down(draw.choice(_SIMULATED))
            damage.counts["faults"] += 1
    return damage


def run_live(folder: Path, draw: random.Random, most: int) -> Damage:
    damage = Damage(folder / "out")
    marker = f"KILL_{uuid.uuid4().hex}"
    words = [sys.executable, "-m", "tuner", "run", "s.yaml", "--out", "out", "--no-dashboard"]
    while True:
        environment = os.environ | {marker: "1"}
        driver = psutil.Popen(words, cwd=folder, env=environment, stdout=subprocess.DEVNULL, start_new_session=True)
        target = faults.Target(driver, folder, draw)
        ending, family = None, set()
        while ending is None and damage.counts["faults"] < min(most, _MOST_LIVE) and _has_begun_a_run(target):
            family = set(driver.children(recursive=True))
            ending = _LIVE[draw.choice(list(_LIVE))](target)
            damage.counts["faults"] += 1
        code = driver.wait()
        damage.counts["wrong exit codes"] += code not in (0, Tuner.exit_codes.get(ending or ""))
        damage.counts["processes left"] += strays(marker, family)
        damage.take_stock()
        if ending is None or code == 0:
            return damage


def _has_begun_a_run(target: faults.Target) -> bool:
    """Wait for a moment in or soon after the next run. Return False if the search ends first."""
    started = target.folder / "started"
    size = started.stat().st_size
    if not target.wait_for(lambda: started.stat().st_size > size or time.sleep(0.05), 120):
        return False
    time.sleep(target.draw.uniform(0, 1.5))
    return target.driver.poll() is None and any(child.name() == "raylet" for child in target.driver.children())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulated", type=int, default=900, metavar="FAULTS")
    parser.add_argument("--live", type=int, default=100, metavar="FAULTS")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    draw = random.Random(options.seed)
    for name, run, wanted in (("simulated", simulate, options.simulated), ("live", run_live, options.live)):
        counts: Counter[str] = Counter()
        while counts["faults"] < wanted:
            with tempfile.TemporaryDirectory() as root:
                write_project(folder := Path(root, "project"), draw)
                unbroken = Simulation(folder, folder / "unbroken")
                while unbroken.step():
                    pass
                counts.update(run(folder, draw, wanted - counts["faults"]).compare(folder / "unbroken"))
        print(name, dict(counts), flush=True)


if __name__ == "__main__":
    main()
