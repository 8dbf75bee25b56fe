"""A table of learning curves, and a search on it with a simulated clock."""

import json
import math
from collections.abc import Collection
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
        self._curves = [self._reports(row) for row in self.rows]
        self.best = self.sign * min(self.cost(report) for curve in self._curves for report in curve)

    def cost(self, report: dict[str, float]) -> float:
        return self.sign * report[self.metric] if math.isfinite(report[self.metric]) else math.inf

    def nearest_row(self, indices: dict[str, int], used: Collection[int] = ()) -> int:
        """The row at these indices. A hole takes the nearest row that is not `used`, while there is one."""
        distances = np.abs(self._indices - [indices[key] for key in self.values]).sum(1).astype(float)
        if distances.min() > 0 and len(used) < len(self.rows):
            distances[list(used)] = np.inf
        return int(distances.argmin())

    def curve(self, row: int) -> list[dict[str, float]]:
        return self._curves[row]

    def cost_of_row(self, row: int) -> float:
        """That of its whole run."""
        return min(map(self.cost, self.curve(row)))

    def indices_of(self, row: int) -> dict[str, int]:
        return dict(zip(self.values, self._indices[row].tolist(), strict=True))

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
    row: int
    curve: list[dict[str, float]]
    epochs_done: int


class Costs(NamedTuple):
    """Each has a value for every epoch of the budget."""

    seen: np.ndarray
    """The lowest so far."""
    handed_back: np.ndarray
    """That of the whole run of the config which the search would hand back if it ended here."""


def simulate(table: Table, method: Method, trainings: int = TRAININGS, workers: int = WORKERS) -> Costs:
    """Each worker trains one epoch a tick. A search hands back its best finished trial, or else its best so far."""
    budget = trainings * table.epochs
    seen: list[float] = []
    handed_back: list[float] = []
    rows: dict[int, int] = {}  # by the id of a trial, which `trials` keeps alive
    trials = []
    choice = (True, math.inf, math.inf)  # whether it is unfinished, its best cost so far, and that of its whole run
    slots: list[_Work | None] = [None] * workers
    while len(seen) < budget:
        for index, work in enumerate(slots):
            if work is None and (job := method.ask()):
                if id(job.trial) not in rows:
                    rows[id(job.trial)] = table.nearest_row(job.indices, set(rows.values()))
                    trials.append(job.trial)
                row = rows[id(job.trial)]
                curve = table.curve(row)
                slots[index] = _Work(job.trial, row, curve, min(job.epochs_done, len(curve) - 1))
        if not any(slots):  # the method has ended
            seen += [math.inf] * budget
            handed_back += [choice[2]] * budget
        for index, work in enumerate(slots):
            if work:
                report = work.curve[work.epochs_done]
                seen.append(table.cost(report))
                work.epochs_done += 1
                is_last = work.epochs_done == len(work.curve)
                costs = list(map(table.cost, work.curve))
                choice = min(choice, (not is_last, min(costs[: work.epochs_done]), min(costs)))
                handed_back.append(choice[2])
                if not method.report(work.trial, work.epochs_done, report, is_last) or is_last:
                    slots[index] = None
    return Costs(np.minimum.accumulate(seen[:budget]), np.array(handed_back[:budget]))
