"""The record: every start, report and ending, in order. All else is derived from it."""

import json
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tuner.curves import Goal
from tuner.errors import InputError
from tuner.result import State

Event = dict[str, Any]


def run_name(number: int, seed: int | None = None) -> str:
    return f"trial_{number:04d}" + ("" if seed is None else f"_seed_{seed}")


@dataclass(eq=False)
class Trial:
    number: int
    params: dict[str, Any]
    is_baseline: bool = False
    seed: int | None = None
    """Set for a confirmation run, which repeats the trial of this number."""
    state: State = "running"
    reason: str = ""
    blamed: bool = True
    """False if it failed through no fault of its config."""
    reports: list[dict[str, float]] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    checkpoints: dict[int, str] = field(default_factory=dict)
    """By epoch. Only some are still stored."""
    extras: dict[str, float] = field(default_factory=dict)
    """What was reported without the metric since the last epoch."""
    losses: int = 0
    """How often its worker has died since it last ended."""
    best_epoch: int | None = None
    value: float | None = None

    @property
    def name(self) -> str:
        return run_name(self.number, self.seed)

    @property
    def label(self) -> str:
        return f"trial {self.number}" + ("" if self.seed is None else f" seed {self.seed}")

    @property
    def epochs(self) -> int:
        return len(self.reports)

    @property
    def best_report(self) -> dict[str, float]:
        return self.reports[self.best_epoch - 1] if self.best_epoch else {}

    @property
    def is_finished(self) -> bool:
        """Whether its value is that of a whole run."""
        return self.state in ("completed", "converged")

    @property
    def is_bad(self) -> bool:
        """Whether it ended so that nothing it scored counts."""
        return self.state in ("diverged", "failed")


class Record:
    def __init__(self, goal: Goal, clock: Callable[[], float] = time.time) -> None:
        self.goal, self.clock = goal, clock
        self.trials: list[Trial] = []
        self.runs: dict[str, Trial] = {}
        """Trials and confirmation runs, by name."""
        self.listeners: list[Callable[[Trial, Event], None]] = []
        self._path: Path | None = None
        self._is_open = False
        self._earlier = self._opened = self._latest = 0.0

    @classmethod
    def read(cls, path: Path, goal: Goal, append: bool = False) -> Self:
        """A last line without its end is a write that was cut off, and is dropped."""
        record = cls(goal)
        data = path.read_bytes() if path.exists() else b""
        whole = data.rfind(b"\n") + 1
        for number, line in enumerate(data[:whole].split(b"\n"), 1):
            try:
                if line.strip():
                    record._apply(json.loads(line))
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise InputError(
                    f"{path}:{number}: this line of the record is damaged ({error!r:.80}). "
                    "Restore the file, or cut it off before that line."
                ) from None
        if append:
            record._path = path
            if whole < len(data):
                os.truncate(path, whole)
        return record

    def add(self, kind: str, trial: Trial | None = None, **fields: Any) -> None:
        """Write an event, and only then act on it."""
        if not self._is_open:  # marks where a pause ended
            self._is_open = True
            self.add("open")
        event: Event = {"event": kind, "time": round(self.clock(), 3)}
        if trial:
            event |= {"trial": trial.number} | ({} if trial.seed is None else {"seed": trial.seed})
        event |= {key: value for key, value in fields.items() if value is not None}
        if self._path:
            stored = dict(event)
            if "metrics" in event:  # "nan" and "inf" in quotes keep each line strict JSON
                stored["metrics"] = {k: v if math.isfinite(v) else str(v) for k, v in event["metrics"].items()}
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(stored) + "\n")
                if kind == "end" or "checkpoint" in event:  # older checkpoints are about to be deleted
                    file.flush()
                    os.fsync(file.fileno())
        if changed := self._apply(event):
            for listener in self.listeners:
                listener(changed, event)

    def _apply(self, event: Event) -> Trial | None:
        kind = event["event"]
        if kind == "open":
            self._earlier += self._latest - self._opened
            self._opened = event["time"]
        self._latest = event["time"]
        if "trial" not in event:
            return None
        name = run_name(event["trial"], event.get("seed"))
        if kind == "start":
            self.runs[name] = Trial(event["trial"], event["params"], event.get("baseline", False), event.get("seed"))
            if "seed" not in event:
                self.trials.append(self.runs[name])
        trial = self.runs[name]
        metrics = {key: float(v) if isinstance(v, str) else v for key, v in event.get("metrics", {}).items()}
        if kind == "report":
            trial.reports.append(metrics)
            trial.times.append(event["time"])
            trial.extras = {}
        elif kind == "note":
            trial.extras |= metrics
        elif kind == "restart":
            del trial.reports[event["epoch"] :], trial.times[event["epoch"] :]
            trial.checkpoints = {epoch: name for epoch, name in trial.checkpoints.items() if epoch <= event["epoch"]}
            trial.state, trial.reason, trial.blamed, trial.extras = "running", "", True, {}
        elif kind == "lost":
            trial.losses += 1
        elif kind == "end":
            trial.losses = 0
            trial.state, trial.reason, trial.blamed = event["state"], event["reason"], event.get("blamed", True)
        if "checkpoint" in event:
            trial.checkpoints[trial.epochs] = event["checkpoint"]
        if kind in ("report", "restart"):
            trial.best_epoch = self.goal.best_epoch(trial.reports)
            trial.value = trial.best_report.get(self.goal.metric)
        return trial

    @property
    def baseline(self) -> Trial | None:
        return self.trials[0] if self.trials and self.trials[0].is_baseline else None

    @property
    def epochs(self) -> int:
        return sum(len(trial.reports) for trial in self.trials)

    @property
    def seconds(self) -> float:
        """How long the search had run at its latest event, pauses left out."""
        return self._earlier + self._latest - self._opened
