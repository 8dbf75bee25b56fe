"""What a program's trainer really has, as its hook finds it before the first update."""

import math
from dataclasses import dataclass, field
from typing import Any

_SAME_AS_SHARE = 1e-4  # of a sum of floats, which machines round differently


@dataclass(frozen=True)
class DataFingerprint:
    rows: int | None = None
    digest: str | None = None
    """A hash of all but the floats, whatever the order of the rows. Rows that are random or unreadable have none."""
    float_sum: float = 0.0

    def has_other_rows(self, other: "DataFingerprint") -> bool:
        if self.rows != other.rows:
            return True
        if not (self.digest and other.digest):
            return False
        return self.digest != other.digest or not math.isclose(self.float_sum, other.float_sum, rel_tol=_SAME_AS_SHARE)


@dataclass(frozen=True)
class Setup:
    training: int = 0
    """How many trainings the program has made before this one."""
    follows_a_score: bool = False
    """Whether the hook has reported a score of an earlier one."""
    versions: dict[str, str] = field(default_factory=dict)
    """The version of each of the trainer's libraries, and the commit of each model from the Hub."""
    rates: list[float] = field(default_factory=list)
    """The optimizer's learning rates, before the schedule."""
    schedule: str = ""
    updates: int | None = None
    first_update: int = 0
    batch: int | None = None
    """The rows of one update, over all ranks."""
    ranks: int = 1
    seed: int | None = None
    train: DataFingerprint = DataFingerprint()
    dev: dict[str, DataFingerprint] = field(default_factory=dict)
    values: dict[str, list[Any]] = field(default_factory=dict)
    """For each searched key that the trainer has a place for, all that it holds there."""
    loss_keys: list[str] = field(default_factory=list)
    """The searched keys that are settings of its loss."""
    epochs: int | None = None
    """How many evaluations it plans."""
    is_scored_by_pass: bool = True
    """Whether each epoch of the search's is one pass over the data, as the program's own epochs are."""
    added_every: int | None = None
    """The updates between two of the evaluations that `only_in_trials` adds."""
    dev_split: str | None = None
    """The split that the hook has chosen in place of TRL's `test`."""
    held_out: int = 0
    """The training rows that the hook has made the dev set, as the program has none of its own."""
    has_own_optimizer: bool = False
    """Whether the program has made its optimizer itself, so that the trainer's arguments do not hold its rate."""
    can_shrink: bool = False
    """Whether the hook can make a pilot of this training."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """A trial's settings for evaluating and saving. The check of a past run has those to compare that run with."""

    @property
    def epoch_name(self) -> str:
        return "epoch" if self.is_scored_by_pass else "evaluation"
