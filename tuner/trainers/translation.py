"""What the export targets have in common."""

import dataclasses
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tuner.errors import InputError
from tuner.trainers.recipe import Recipe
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
    workers: int = 1
    """The devices of a trial of the search."""
    devices: int = 1
    """Those of the production run."""

    @property
    def is_by_tokens(self) -> bool:
        """Whether `batch_size` counts tokens, and not examples."""
        return str(self.recipe.settings.get("batch_type")).startswith("token")

    def total_batch(self) -> int | None:
        """On all devices together, as our `batch_size` is."""
        size = self.recipe.settings.get("batch_size")
        if not isinstance(size, int):
            return None
        is_for_one_device = re.search("per_(device|gpu)", self.recipe.key_of("batch_size") or "")
        return size * self.workers if is_for_one_device else size

    def batch_per_device(self, notes: list[str]) -> dict[str, int]:
        """Our `batch_size` and `accumulate` for one device, such that an update has the examples that it had."""
        total = self.total_batch()
        if total is None:
            return {}
        accumulate = self.recipe.settings.get("accumulate", 1)
        update = total * accumulate
        if update % self.devices:
            raise InputError(
                f"An update of {update} examples does not divide among {self.devices} devices. Change --devices."
            )
        per_device = update // self.devices
        batches = math.gcd(accumulate, per_device)  # fewer, if a batch would be less than whole
        notes.append(f"The batch size is per device. With --devices {self.devices}, an update has {update} examples.")
        sizes = {"batch_size": per_device // batches}
        if "accumulate" in self.recipe.settings:
            sizes["accumulate"] = batches
        return sizes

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
    """For each other setting that the target has, by our name: its keys there. Empty if it needs none."""
    removals: list[str] = field(default_factory=list)
    """Keys that must go from the user's own file."""
    notes: list[str] = field(default_factory=list)

    def carry_precision(self, settings: Mapping[str, Any], keys: Mapping[str, str], into: Mapping[str, Any]) -> None:
        """`keys` has the target's switch for each precision. `auto` depends on the device, and is left out."""
        precision = settings.get("precision")
        if precision != "fp32" and precision not in keys:
            return
        switches = {}
        for name, key in keys.items():
            if name == precision:
                switches[key] = True
            elif into.get(key):
                switches[key] = False
        self.others["precision"] = switches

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
