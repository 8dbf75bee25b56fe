"""What a pilot is under every trainer: how far it shrinks, which rows it keeps, and what it reports."""

from __future__ import annotations

import inspect
import math
import random
import time
from collections.abc import Iterable
from typing import Any

from . import program

FEWEST_DEV_ROWS = 16
_SECONDS_TO_COUNT = 2  # the items of a stream


def drawn(available: int, wanted: int) -> list[int]:
    """Draw places at random. Every pilot gets the same ones, whatever its seed."""
    return sorted(random.Random(0).sample(range(available), min(available, wanted)))


def updates_a_pass(whole_pass: int) -> int:
    return max(1, round(whole_pass * program.brief().pilot_share))


def count_stream(stream: Iterable[Any], most: int) -> int:
    """Return the length of a stream. One that does not end soon is taken to last for the whole run, of `most` items."""
    deadline = time.monotonic() + _SECONDS_TO_COUNT
    count = 0
    for count, _ in enumerate(stream, 1):
        if count >= most or time.monotonic() > deadline:
            return most
    return count


class Pace:
    """A pilot's place in the whole run's schedule, which it goes through in larger strides.

    The program builds its scheduler for the whole run, so that warmup and decay keep their shares whoever wrote them.
    """

    def __init__(self, whole_run: int, whole_pass: int, own_pass: int) -> None:
        self.whole_run = whole_run
        self.updates = math.ceil(whole_run * own_pass / whole_pass)
        self._training_seconds = 0.0
        self._step_began = time.monotonic()

    def begin_step(self) -> None:
        self._step_began = time.monotonic()

    def end_step(self, step: int, schedulers: Iterable[Any]) -> None:
        """Move the schedulers on, after they have made their own one step for the update with this number."""
        place = step * self.whole_run // self.updates  # in the whole run
        place_before = (step - 1) * self.whole_run // self.updates
        stride = place - place_before
        for scheduler in schedulers:
            if "metrics" not in inspect.signature(scheduler.step).parameters:  # a plateau goes by scores
                for _ in range(stride - 1):
                    scheduler.step()
        self._training_seconds += time.monotonic() - self._step_began
        self.begin_step()

    def figures(self, step: int) -> dict[str, float]:
        position = {"step": step, "total_steps": self.updates}
        return position | {"pilot_share": self.updates / self.whole_run, "training_seconds": self._training_seconds}
