"""Compute the learning rate as a pure function of the step and of the number of decays at validations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, model_validator

from tuner.errors import SettingError
from tuner.space.document import Settings

Name = Literal["constant", "linear", "cosine", "wsd", "inverse_sqrt", "noam", "exponential", "plateau"]
Rule = Literal["stalled", "worse"]

ENDS_WITH_RUN = ("linear", "cosine", "wsd")  # their decay is laid out over the length of the run
RAW_PREFIX = "raw_"  # of a score of the weights in training, where the plain name is that of their average
_DEFAULT_DECAY = {"exponential": 0.9, "plateau": 0.5}
_READ_ONLY_BY = {
    "learning_rate": ("constant", "linear", "cosine", "wsd", "inverse_sqrt", "exponential", "plateau"),
    "lr_decay": ("linear", "cosine", "wsd", "exponential", "plateau"),
    "decay_ratio": ("wsd",),
    "lr_decay_patience": ("plateau",),
    "lr_decay_rule": ("plateau",),
    "noam_factor": ("noam",),
}


def updates_in(ratio: float, total: int) -> int:
    """Return the number of updates in a share of a run, rounded up."""
    # Rounded first, or float noise would add an update: 0.07 * 100 is a little above 7.
    return math.ceil(round(ratio * total, 9))


def watched_value(report: Mapping[str, float], metric: str) -> float:
    """Return the value that plateau decay watches: that of the raw weights, so averaging never changes training."""
    return report.get(RAW_PREFIX + metric, report[metric])


@dataclass(frozen=True)
class Schedule:
    name: Name
    peak: float
    warmup: int
    total: int | None
    start_lr: float
    min_lr: float
    decay: float
    patience: int
    rule: Rule
    hold: int = 0
    """The number of updates at the peak between warmup and decay, under wsd."""

    @property
    def decay_steps(self) -> int:
        """Return the length of a decay that ends with the run."""
        return max(0, (self.total or 0) - self.warmup - self.hold)

    def rate(self, step: int, decays: int = 0) -> float:
        """Return the rate of the update that follows `step` updates and `decays` decays at validations."""
        if step < self.warmup:  # a straight line from start_lr to the peak
            return self.start_lr + (self.peak - self.start_lr) * step / self.warmup
        if self.name in ENDS_WITH_RUN:
            decayed_steps = max(0, step - self.warmup - self.hold)
            progress = min(1.0, decayed_steps / max(1, self.decay_steps))
            # From 1 down to 0, along a line or half a cosine wave.
            remaining = (1 + math.cos(math.pi * progress)) / 2 if self.name == "cosine" else 1 - progress
            factor = self.decay + (1 - self.decay) * remaining  # ends at `decay` times the peak
        elif self.name in ("inverse_sqrt", "noam"):
            factor = math.sqrt(self.warmup / step)  # 1 / sqrt(step), scaled to be 1 where warmup ends
        else:
            factor = self.decay**decays
        return max(self.peak * factor, self.min_lr)

    def decays(self, validations: Sequence[tuple[int, float]]) -> int:
        """Count the decays that these (step, cost) validations have caused. Lower costs are better."""
        count = 0
        stalled = 0  # validations after warmup since the last best or decay
        best = math.inf
        for index, (step, cost) in enumerate(validations):
            is_past_warmup = step > self.warmup
            if cost < best:
                best = cost
                stalled = 0
            elif is_past_warmup:
                stalled += 1
            if self.name != "plateau":
                is_due = self.name == "exponential"
            elif self.rule == "stalled":
                is_due = stalled > self.patience
            else:  # worse than each of the last `patience` validations
                before = validations[max(0, index - self.patience) : index]
                is_due = len(before) == self.patience and all(cost > earlier for _, earlier in before)
            if is_due and is_past_warmup:
                count += 1
                stalled = 0
        return count


class ScheduleConfig(Settings):
    learning_rate: float = Field(default=1e-3, ge=0)
    schedule: Name = "linear"
    warmup_steps: int | None = Field(default=None, ge=0)
    warmup_ratio: float | None = Field(default=None, ge=0, le=1)
    start_lr: float = Field(default=0.0, ge=0)
    min_lr: float = Field(default=0.0, ge=0)
    lr_decay: float | None = Field(default=None, ge=0, le=1)
    decay_ratio: float = Field(default=0.2, ge=0, le=1)
    lr_decay_patience: int = Field(default=2, ge=0)
    lr_decay_rule: Rule = "stalled"
    noam_factor: float = Field(default=1.0, gt=0)

    @model_validator(mode="after")
    def _schedule_is_consistent(self) -> Self:
        if self.warmup_steps and self.warmup_ratio:
            raise SettingError(("warmup_steps",), "does not go with warmup_ratio. Keep one of them.")
        if self.schedule in ("inverse_sqrt", "noam") and not (self.warmup_steps or self.warmup_ratio):
            key = "warmup_steps" if self.warmup_ratio is None else "warmup_ratio"
            raise SettingError((key,), f"the {self.schedule} schedule needs a warmup of at least one update.")
        if self.schedule in _DEFAULT_DECAY and self.lr_decay == 0:
            raise SettingError(("lr_decay",), f"0 would end all learning at the first {self.schedule} decay. Raise it.")
        if self.schedule == "plateau" and self.lr_decay_rule == "worse" and not self.lr_decay_patience:
            raise SettingError(("lr_decay_patience",), "the rule `worse` needs at least 1.")
        return self

    def ignores(self, key: str) -> bool:
        return key in _READ_ONLY_BY and self.schedule not in _READ_ONLY_BY[key]

    @property
    def needs_length(self) -> bool:
        return bool(self.warmup_ratio) or self.schedule in ENDS_WITH_RUN

    def build_schedule(self, total: int | None, width: int | None = None) -> Schedule:
        """Build the schedule of a run of `total` updates, for a model of this width."""
        if total is None and self.needs_length:
            raise SettingError(("schedule",), "depends on the length of the run. Give its number of updates.")
        length = total or 0
        warmup = self.warmup_steps or updates_in(self.warmup_ratio or 0, length)
        hold = 0
        if self.schedule == "wsd":  # where warmup and decay would overlap, the decay is shortened
            hold = max(0, length - warmup - updates_in(self.decay_ratio, length))
        peak = self.learning_rate
        if self.schedule == "noam":
            if width is None:
                raise SettingError(("schedule",), "noam depends on the width of the model. Give it.")
            # Noam's factor * width^-0.5 * min(step^-0.5, step * warmup^-1.5), at step = warmup.
            peak = self.noam_factor / math.sqrt(width * warmup)
        return Schedule(
            name=self.schedule,
            peak=peak,
            warmup=warmup,
            total=total,
            start_lr=self.start_lr,
            min_lr=self.min_lr,
            decay=_DEFAULT_DECAY.get(self.schedule, 0.0) if self.lr_decay is None else self.lr_decay,
            patience=self.lr_decay_patience,
            rule=self.lr_decay_rule,
            hold=hold,
        )
