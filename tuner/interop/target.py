"""What the export targets have in common."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tuner.errors import InputError
from tuner.interop.recipe import Recipe
from tuner.training.schedule import ENDS_WITH_RUN, Schedule


@dataclass
class Request:
    recipe: Recipe
    total: int | None
    """The updates of the production run."""
    metric: str
    mode: str
    into: Mapping[str, Any]
    """The user's own file, flattened. Empty without --into."""

    def schedule(self) -> Schedule:
        config = self.recipe.schedule_config()
        if self.total is None and config.needs_length:
            raise InputError(f"This {config.schedule} schedule depends on the length of the run. Add --steps N.")
        return _plainest(self.recipe.schedule(self.total))


def _plainest(schedule: Schedule) -> Schedule:
    """A wsd schedule that lacks a phase is one that more trainers have."""
    if schedule.name != "wsd":
        return schedule
    if schedule.decay == 1 or not schedule.decay_steps:
        return dataclasses.replace(schedule, name="constant", decay=1.0, hold=0)
    return schedule if schedule.hold else dataclasses.replace(schedule, name="linear")


@dataclass
class Translation:
    schedule: dict[str, Any] = field(default_factory=dict)
    """The target's dotted keys that make the schedule equal."""
    others: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each other setting that the target has, by our name: its keys there."""
    removals: list[str] = field(default_factory=list)
    """Keys that must go from the user's own file."""
    notes: list[str] = field(default_factory=list)

    def rename(self, settings: Mapping[str, Any], names: Mapping[str, str], prefix: str = "") -> None:
        """Carry over the settings that differ in name alone. `names` maps theirs to ours."""
        self.others |= {ours: {prefix + theirs: settings[ours]} for theirs, ours in names.items() if ours in settings}


def refusal(target: str, what: str, nearest: str) -> InputError:
    return InputError(f"{target} cannot express {what}. The nearest that it can is {nearest}; search again with that.")


def has_floor(schedule: Schedule) -> bool:
    """Whether `min_lr` ever takes effect."""
    if schedule.name in ("inverse_sqrt", "noam"):
        is_last_rate_known = bool(schedule.total)
    else:
        is_last_rate_known = schedule.name in (*ENDS_WITH_RUN, "constant")
    if is_last_rate_known:
        last_step = max(schedule.warmup, (schedule.total or 1) - 1)
        return schedule.min_lr > 0 and schedule.rate(last_step) == schedule.min_lr
    return schedule.min_lr > 0
