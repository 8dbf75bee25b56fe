"""The two searches under test: how each is started, and what it has kept."""

import json
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.kill import function
from tuner.record.folder import RunFolder
from tuner.search.ranking import ranked


class Kept(NamedTuple):
    trials: int
    finished: dict[float, int]
    """The epochs of each finished trial, by its x."""
    faults: dict[str, int]
    """What is wrong with it now."""


class Tuner:
    name = "tuner"
    exit_codes = {"kill -9": -9, "SIGINT": 130, "SIGTERM": 143, "Ray": 1, "disk": 1}

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.out = folder / "out"
        shutil.copy(function.__file__, folder / "f.py")
        space = {"train": "f.py:train", "metric": "wer", "max_epochs": function.EPOCHS}
        space |= {"config": {"notes": str(folder), "leaves_a_child": True}}
        space |= {"space": {"x": {"type": "float", "low": 0, "high": 1}}, "search": {"sampler": "random"}}
        (folder / "s.yaml").write_text(json.dumps(space))

    def command(self, trials: int) -> list[str]:
        words = ["run", "s.yaml", "--out", "out", "--no-dashboard", "--trials", str(trials)]
        return [sys.executable, "-m", "tuner", *words]

    def said_finished(self) -> set[float]:
        """By its output, which does not come from the file."""
        lines = (self.folder / "output").read_text().splitlines()
        numbers = {int(line.split()[1]) for line in lines if line.startswith("trial ") and ", best wer" in line}
        trials = RunFolder.read(self.out).record.trials if numbers else []
        return {trials[number].params["x"] if number < len(trials) else -number for number in numbers}

    def kept(self) -> Kept:
        if not (self.out / "run.json").exists():
            return Kept(0, {}, {})
        run = RunFolder.read(self.out)
        trials = run.record.trials
        top = ranked(run.spec, trials)[: run.spec.search.keep_checkpoints]
        owed = [(trial, trial.best_epoch) for trial in top]
        owed += [(trial, trial.last_saved_epoch) for trial in trials if not trial.has_ended]
        files = {
            self.out / "checkpoints" / trial.checkpoints[epoch] / "state": f"{trial.params['x']} {epoch}"
            for trial, epoch in owed
            if epoch
        }
        faults = {
            "checkpoints lost": sum(not file.exists() or file.read_text() != text for file, text in files.items()),
            "epochs miscounted": sum(r["counted"] != n for t in trials for n, r in enumerate(t.reports, 1)),
            "trials failed": sum(trial.is_bad for trial in trials),
        }
        return Kept(len(trials), {trial.params["x"]: trial.epochs for trial in trials if trial.has_ended}, faults)


class StockRay:
    name = "stock Ray"
    exit_codes: dict[str, int] = {}

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.out = folder / "out"
        (folder / "finished").touch()

    def command(self, trials: int) -> list[str]:
        """It cannot be given more trials later, so it has no limit."""
        return [sys.executable, "-m", "benchmarks.kill.stock", str(self.folder)]

    def said_finished(self) -> set[float]:
        return set(map(float, (self.folder / "finished").read_text().split()))

    def kept(self) -> Kept:
        states = sorted(self.out.glob("experiment_state-*.json"))
        try:
            rows = json.loads(states[-1].read_text())["trial_data"] if states else []
        except ValueError:
            rows = []
        trials = [(json.loads(fixed), json.loads(running)) for fixed, running in rows]
        finished = {
            trial["config"]["x"]: facts["last_result"].get("counted", 0)
            for trial, facts in trials
            if trial["status"] == "TERMINATED"
        }
        return Kept(len(trials), finished, {"trials failed": sum(trial["status"] == "ERROR" for trial, _ in trials)})
