"""A table of learning curves, and a search on it with a simulated clock."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from tuner.curves import MODES

WORKERS = 4
MOST_EPOCHS = 27
TRAININGS = 20


class Table:
    """One JSON object a line: `config`, and a list with a value an epoch for each reported quantity."""

    def __init__(self, path: Path) -> None:
        self.name = path.stem
        self.rows = [json.loads(line) for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
        self.metric = next(name for name in MODES if name in self.rows[0])
        self.mode = MODES[self.metric]
        self.sign = 1 if self.mode == "min" else -1
        self.epochs = min(MOST_EPOCHS, max(len(row[self.metric]) for row in self.rows))
        self.values = {
            key: sorted({row["config"][key] for row in self.rows}, key=lambda v: (type(v) not in (int, float), v or 0))
            for key in self.rows[0]["config"]
        }
        self._indices = np.array([[v.index(row["config"][k]) for k, v in self.values.items()] for row in self.rows])
        self.best = self.sign * min(self.cost(report) for row in self.rows for report in self._reports(row))

    def cost(self, report: dict[str, float]) -> float:
        return self.sign * report[self.metric] if math.isfinite(report[self.metric]) else math.inf

    def curve(self, indices: dict[str, int]) -> list[dict[str, float]]:
        """The reports of the row at these indices. A hole takes the nearest row."""
        distances = np.abs(self._indices - [indices[key] for key in self.values]).sum(1)
        return self._reports(self.rows[distances.argmin()])

    def _reports(self, row: dict[str, Any]) -> list[dict[str, float]]:
        curves = {name: values for name, values in row.items() if isinstance(values, list)}
        return [
            {name: math.nan if values[epoch] is None else values[epoch] for name, values in curves.items()}
            for epoch in range(min(self.epochs, len(row[self.metric])))
        ]


class Job(NamedTuple):
    trial: Any
    """The method's own handle."""
    indices: dict[str, int]
    """Each parameter as an index into its sorted values."""
    epochs_done: int = 0
    """Where a promoted trial goes on from. Any epoch that it trains again is charged again."""


class Method(Protocol):
    def ask(self) -> Job | None:
        """A new trial, or a promoted one."""

    def report(self, trial: Any, epoch: int, report: dict[str, float], is_last: bool) -> bool:
        """Whether the trial keeps its worker."""


@dataclass
class _Work:
    trial: Any
    curve: list[dict[str, float]]
    epochs_done: int


def simulate(table: Table, method: Method) -> np.ndarray:
    """The lowest cost seen after each epoch of the budget. Each worker trains one epoch a tick."""
    budget = TRAININGS * table.epochs
    costs = []
    workers: list[_Work | None] = [None] * WORKERS
    while len(costs) < budget:
        for index, work in enumerate(workers):
            if work is None and (job := method.ask()):
                workers[index] = _Work(job.trial, table.curve(job.indices), job.epochs_done)
        if not any(workers):  # the method has tried every config
            costs += [math.inf] * budget
        for index, work in enumerate(workers):
            if work:
                report = work.curve[work.epochs_done]
                costs.append(table.cost(report))
                work.epochs_done += 1
                is_last = work.epochs_done == len(work.curve)
                if not method.report(work.trial, work.epochs_done, report, is_last) or is_last:
                    workers[index] = None
    return np.minimum.accumulate(costs[:budget])
