"""This module holds what the export targets have in common."""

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
    """The production run makes this many updates."""
    metric: str
    mode: str
    into: Mapping[str, Any]
    """This is the user's own file, flattened. It is empty without --into."""
    workers: int = 1
    """A trial of the search used this many devices."""
    devices: int = 1
    """The production run uses this many devices."""
    known_passes: float | None = None
    """The production run makes this many passes over the data, going by the config."""
    max_epochs: int = 1
    model_type: str | None = None
    """This is transformers' name for a built-in task's kind of model. It is looked up only where it matters."""

    def passes(self, notes: list[str]) -> float:
        if self.known_passes is None:
            notes.append(f"The run is given {self.max_epochs} passes, one for each report of the search. Check that.")
        return self.known_passes or self.max_epochs

    @property
    def is_by_tokens(self) -> bool:
        """Say whether `batch_size` counts tokens rather than examples."""
        return str(self.recipe.settings.get("batch_type")).startswith("token")

    def total_batch(self) -> int | None:
        """Return the batch size over all devices together, which is what our `batch_size` means."""
        size = self.recipe.settings.get("batch_size")
        if not isinstance(size, int):
            return None
        is_for_one_device = re.search("per_(device|gpu)", self.recipe.key_of("batch_size") or "")
        return size * self.workers if is_for_one_device else size

    def batch_per_device(self, result: "Translation") -> dict[str, int]:
        """Return `batch_size` and `accumulate` for one device, such that an update keeps its number of examples."""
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
        result.uses_devices = True
        result.notes.append(
            f"The batch size is per device. With --devices {self.devices}, an update has {update} examples."
        )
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
    """Turn a wsd schedule that lacks a phase into a constant or linear one, which more trainers have."""
    if schedule.name != "wsd":
        return schedule
    if schedule.decay == 1 or not schedule.decay_steps:
        return dataclasses.replace(schedule, name="constant", decay=1.0, hold=0)
    return schedule if schedule.hold else dataclasses.replace(schedule, name="linear")


@dataclass
class Translation:
    schedule: dict[str, Any] = field(default_factory=dict)
    """These dotted keys of the target reproduce the schedule."""
    others: dict[str, dict[str, Any]] = field(default_factory=dict)
    """This maps our name for each other setting that the target has to its keys there, which may be none."""
    removals: list[str] = field(default_factory=list)
    """These keys must be removed from the user's own file."""
    notes: list[str] = field(default_factory=list)
    uses_devices: bool = False
    """It is true if the batch was divided among the production run's devices."""

    def carry_precision(self, settings: Mapping[str, Any], keys: Mapping[str, str], into: Mapping[str, Any]) -> None:
        """Carry over the precision, unless it is `auto`, which depends on the device.

        `keys` has the target's switch for each precision.
        """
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
    """Say whether `min_lr` ever takes effect."""
    if schedule.name in ("inverse_sqrt", "noam"):
        is_last_rate_known = bool(schedule.total)
    else:
        is_last_rate_known = schedule.name in (*ENDS_WITH_RUN, "constant")
    if is_last_rate_known:
        last_step = max(schedule.warmup, (schedule.total or 1) - 1)
        return schedule.min_lr > 0 and schedule.rate(last_step) == schedule.min_lr
    return schedule.min_lr > 0
