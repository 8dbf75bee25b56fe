"""One thing that a program said: a printed line, or a call of a logger."""

import enum
import math
import re
from dataclasses import dataclass, field

_EPOCH = re.compile(r"(\w+/)?epoch", re.IGNORECASE)
_STEP = re.compile(r"(\w+/|\w*(?:train|valid)_)?((global_)?step|steps|num_updates|iter|iteration)", re.IGNORECASE)


class Kind(enum.Enum):
    PLAIN = enum.auto()
    PARTIAL = enum.auto()
    """Of a few batches."""
    UNTRAINED = enum.auto()
    """Of the model before its first update."""
    CLOSING = enum.auto()
    """The trainer's summary, after which only the best checkpoint or the test set is scored."""
    BAR = enum.auto()
    """Lightning's progress bar as an epoch ended. It has three digits."""
    CHECKPOINT = enum.auto()
    """Lightning's word on saving, which has a value only if the epoch is among the best."""


@dataclass
class Line:
    text: str
    values: dict[str, float]
    """A name has the side that the line gives it, as in `valid_loss`."""
    kind: Kind = Kind.PLAIN
    epoch: float | None = None
    step: float | None = None
    rank: int | None = None
    of_test: dict[str, str] = field(default_factory=dict)
    """The names in `values` that got their side from a heading such as `Test:`, by the name that was printed."""
    of_training: dict[str, str] = field(default_factory=dict)
    number: int = 0
    """In its file or stream."""

    def __post_init__(self) -> None:
        self.epoch = _named(_EPOCH, self.values, self.epoch)
        self.step = _named(_STEP, self.values, self.step)

    @property
    def position(self) -> tuple[float | None, float | None] | None:
        return None if self.epoch is None and self.step is None else (self.epoch, self.step)

    @property
    def is_at_zero(self) -> bool:
        """Either before training, or after the first epoch of a trainer that counts from 0."""
        return self.position is not None and not self.epoch and not self.step


def is_position(name: str) -> bool:
    return bool(_EPOCH.fullmatch(name) or _STEP.fullmatch(name))


def _named(pattern: re.Pattern[str], values: dict[str, float], otherwise: float | None) -> float | None:
    for name, value in values.items():
        if pattern.fullmatch(name) and math.isfinite(value):
            return value
    return otherwise
