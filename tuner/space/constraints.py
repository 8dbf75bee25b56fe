"""What a search asks of a trial besides its metric: constraints, and a second objective."""

import math
from typing import Self

from pydantic import Field, model_validator

from tuner.curves import MODES, Goal, Mode, known_mode
from tuner.errors import SettingError
from tuner.space.document import Settings


class Limit(Settings):
    """A limit on a reported value at the trial's best epoch. A value equal to the limit meets it."""

    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.min is None and self.max is None:
            raise SettingError((), "give `min`, `max` or both.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise SettingError(("min",), f"min ({self.min:g}) is above max ({self.max:g}). Swap them.")
        return self

    def excess(self, value: float | None) -> float:
        """Return how far the value is beyond the limit, as a share of the limit. At 0 or less, the limit is met."""
        if value is None or math.isnan(value):
            return math.inf
        excesses = []
        if self.min is not None:
            excesses.append((self.min - value) / (abs(self.min) or 1))
        if self.max is not None:
            excesses.append((value - self.max) / (abs(self.max) or 1))
        return max(excesses)

    def describe(self) -> str:
        ends = {"at least": self.min, "at most": self.max}
        return " and ".join(f"{words} {end:g}" for words, end in ends.items() if end is not None)


class Tradeoff(Settings):
    metric: str = Field(min_length=1)
    """The name of a reported value, which is taken at the trial's best epoch."""
    mode: Mode | None = None

    @model_validator(mode="after")
    def _has_a_direction(self) -> Self:
        require_mode(self.metric, self.mode)
        return self

    @property
    def goal(self) -> Goal:
        return Goal(self.metric, self.mode or known_mode(self.metric) or "min")


def require_mode(metric: str, mode: Mode | None) -> None:
    if mode is None and known_mode(metric) is None:
        raise SettingError(
            ("metric",),
            f"is a lower or a higher '{metric}' better? Add `mode: min` or `mode: max`. "
            f"It is known only for {', '.join(MODES)}.",
        )
