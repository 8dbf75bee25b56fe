"""A task's recorded runs, read at any rate, and the cases that are made of it."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

TABLES = Path(__file__).parents[1] / "tables" / "price"
PILOT = 1 / 16
BASELINES = {"an eighth": 1 / 8, "a fifth": 1 / 5, "a third": 1 / 3, "right": 1, "twice": 2, "four times": 4}
_BEYOND_THE_ENDS = 0.01  # for each factor of e
_REAL_GAIN = 2  # deviations between seeds


class Task:
    def __init__(self, folder, name, description):
        self.name = name
        self.is_set_aside = description.get("set_aside", False)
        self.metric = description["config"].get("metric", "loss")
        self.dev_words = description.get("dev_words")
        self.usual_rate = description["config"]["learning_rate"]
        self._ladders = defaultdict(list)
        for line in (folder / f"{name}.jsonl").read_text().splitlines():
            row = json.loads(line)
            if row["params"].keys() <= {"learning_rate", "max_epochs"}:
                self._ladders[row["share"], row["seed"], row["params"].get("max_epochs")].append(row)
        for rows in self._ladders.values():
            rows.sort(key=_rate_of)
        self.epochs = max(len(row["loss"]) for row in self._ladders[1, 0, None])
        self.rates = [_rate_of(row) for row in self._ladders[1, 1, None]]
        self.best_rate = min(self.rates, key=self.mean_value)

    def curves(self, rate, share, seed, epochs=None):
        """Return a run's reports: interpolated between two recorded rates, and a little worse beyond the ends.

        A shorter run is the recorded one of the nearest length, or without any the start of the whole run.
        """
        lengths = [length for (_, _, length), rows in self._ladders.items() if length and len(rows) > 2]
        length = min(lengths, key=lambda length: abs(length - epochs)) if epochs and lengths else None
        rows = self._ladders[share, seed, length]
        count = max(len(row["loss"]) for row in rows)
        updates = max(row["updates"] for row in rows)
        log_rates = np.log(list(map(_rate_of, rows)))
        beyond = max(0, log_rates[0] - math.log(rate), math.log(rate) - log_rates[-1])
        reports = []
        for epoch in range(count if length else min(count, epochs or count)):
            report = {"step": math.ceil(updates * (epoch + 1) / count)}
            for name in {"loss", self.metric} & rows[0].keys():
                values = [_value(row[name], epoch) for row in rows]
                report[name] = float(np.interp(math.log(rate), log_rates, values)) * (1 + _BEYOND_THE_ENDS * beyond)
            reports.append(report)
        return [report | {"total_steps": reports[-1]["step"]} for report in reports]

    def value(self, rate, seed, epochs=None):
        return min(report[self.metric] for report in self.curves(rate, 1, seed, epochs))

    def mean_value(self, rate):
        return (self.value(rate, 0) + self.value(rate, 1)) / 2

    def deviation(self, rate=None, name=None, share=1):
        """Return how far seeds differ, by the three recorded rates that are nearest, or else by the best three."""
        name = name or self.metric
        near = sorted(self.rates, key=lambda other: abs(math.log(other / rate)) if rate else self.mean_value(other))[:3]
        bests = [[min(one[name] for one in self.curves(other, share, seed)) for seed in (0, 1)] for other in near]
        return float(np.sqrt(np.var(bests, axis=1, ddof=1).mean()))


def _rate_of(row):
    return row["params"]["learning_rate"]


def _value(curve, epoch):
    """A run that diverged counts as far worse than any other, and stays finite so that its neighbours can be read."""
    return curve[epoch] if epoch < len(curve) and curve[epoch] is not None else 1e3


def tasks_in(folder):
    described = yaml.safe_load((folder / "tasks.yaml").read_text())
    return [Task(folder, name, description) for name, description in described.items()]


@dataclass(frozen=True)
class Case:
    """A user's config, and the seed that their search sees. What it hands back is scored on the other."""

    task: Task
    baseline: str
    seed: int

    @property
    def rate(self):
        multiple = BASELINES.get(self.baseline)
        return float(f"{self.task.best_rate * multiple:.2g}") if multiple else self.task.usual_rate

    @property
    def possible_gain(self):
        """That of the best recorded rate, as a mean of both seeds. On one seed it may be 0."""
        return self.task.mean_value(self.rate) - self.task.mean_value(self.task.best_rate)

    @property
    def has_a_gain(self):
        return self.possible_gain > _REAL_GAIN * self.task.deviation()

    def share_of_the_gain(self, rate, epochs=None):
        task, unseen = self.task, 1 - self.seed
        return (task.value(self.rate, unseen) - task.value(rate, unseen, epochs)) / self.possible_gain


def cases_of(task):
    return [Case(task, baseline, seed) for baseline in ("usual", *BASELINES) for seed in (0, 1)]
