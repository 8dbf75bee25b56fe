"""Hold what a finished run wrote down, whichever trainer it was."""

import itertools
import math
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


def is_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


@dataclass
class Log:
    """A run's figures, each series by step.

    Attributes:
        trainer: The title of the adapter that read the log.
        evaluations: The scores of each evaluation, whose names have no `eval_` prefix.
        best_value: The value that the trainer itself took for the best.
        spellings: The name that the trainer prints for each score.
        params: The run's parameters, if it was a trial of `hyperparameter_search`.
    """

    path: Path
    trainer: str = ""
    evaluations: dict[int, dict[str, float]] = field(default_factory=dict)
    epochs: dict[int, float] = field(default_factory=dict)
    rates: dict[int, float] = field(default_factory=dict)
    norms: dict[int, float] = field(default_factory=dict)
    losses: dict[int, float] = field(default_factory=dict)
    last_step: int = 0
    planned_steps: int | None = None
    best_value: float | None = None
    was_resumed: bool = False
    spellings: dict[str, str] = field(default_factory=dict)
    batch_size: int | None = None
    dev_rows: float | None = None
    patience: int | None = None
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def score_names(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.evaluations.values() for name in row))

    @property
    def interval(self) -> int | None:
        """Return the most common number of steps between evaluations."""
        steps = sorted({0, *self.evaluations})
        gaps = [after - before for before, after in itertools.pairwise(steps)]
        return statistics.mode(gaps) if gaps else None

    @property
    def evaluates_each_epoch(self) -> bool:
        epochs = [self.epochs.get(step) for step in sorted(self.evaluations) if step]
        return bool(epochs) and all(epoch is not None and abs(epoch - n) < 0.02 for n, epoch in enumerate(epochs, 1))

    @property
    def is_cut_short(self) -> bool:
        return self.last_step < (self.planned_steps or 0)

    @property
    def planned_evaluations(self) -> int:
        """Count the evaluations of the whole run, even if the log ends early. One before training does not count."""
        so_far = len(set(self.evaluations) - {0})
        if not self.is_cut_short or not self.interval:
            return so_far
        steps_left = (self.planned_steps or 0) - max(self.evaluations, default=0)
        return so_far + math.ceil(steps_left / self.interval)

    def reach(self, step: int) -> None:
        """Move to this step. A step that goes back is a resume, and replaces what was logged from there on."""
        if step < self.last_step:
            self.was_resumed = True
            for series in (self.evaluations, self.epochs, self.rates, self.norms, self.losses):
                for later in [known for known in series if known >= step]:
                    del series[later]
        self.last_step = step
