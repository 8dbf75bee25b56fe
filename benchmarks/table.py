"""A table of learning curves, and a search on it with a simulated clock."""

import json
import math
from pathlib import Path
from typing import Any, Protocol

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


class Method(Protocol):
    def ask(self) -> tuple[Any, dict[str, int]] | None:
        """A handle for a new trial, and each parameter as an index into its sorted values."""

    def report(self, trial: Any, epoch: int, report: dict[str, float], is_last: bool) -> bool:
        """Whether the trial goes on."""


def simulate(table: Table, method: Method) -> np.ndarray:
    """The lowest cost seen after each epoch of the budget. Each worker trains one epoch a tick."""
    budget = TRAININGS * table.epochs
    costs = []
    workers: list[Any] = [None] * WORKERS
    while len(costs) < budget:
        for index, work in enumerate(workers):
            if work is None and (asked := method.ask()):
                workers[index] = (asked[0], table.curve(asked[1]), 0)
        if not any(workers):  # the method has tried every config
            costs += [math.inf] * budget
        for index, work in enumerate(workers):
            if work:
                trial, curve, done = work
                costs.append(table.cost(curve[done]))
                is_last = done + 1 == len(curve)
                goes_on = method.report(trial, done + 1, curve[done], is_last) and not is_last
                workers[index] = (trial, curve, done + 1) if goes_on else None
    return np.minimum.accumulate(costs[:budget])
