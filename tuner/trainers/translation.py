"""Define what an export gives to a trainer's adapter, and what it gets back."""

import dataclasses
import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

from tuner.errors import InputError
from tuner.space import dotted
from tuner.trainers.recipe import SCHEDULE_KEYS, Config, Names, Recipe
from tuner.training.schedule import ENDS_WITH_RUN, Schedule


@dataclass
class Changes:
    """The target's dotted keys with their values, and the keys to remove from the user's own file."""

    values: dict[str, Any]
    removals: list[str] = field(default_factory=list)
    uses_devices: bool = False


@dataclass
class Winner:
    """The config to export.

    Attributes:
        config: The whole config.
        tuned: The dotted keys that the search or `--steps` has set.
        total: The number of updates of the production run, if it is known.
        notes: The notes for the user so far.
        into: The user's own file, flattened, or None without `--into`.
    """

    config: dict[str, Any]
    tuned: set[str]
    total: int | None
    notes: list[str] = field(default_factory=list)
    into: Config | None = None

    def values_to_pass_on(self, recipe: Recipe) -> dict[str, Any]:
        """Return the tuned values and the learning rate's section. Of that, the user's file gets the schedule alone."""
        flat = dotted.flatten(self.config)
        prefix = recipe.section
        wanted = set(self.tuned)
        if self.into is not None:
            prefix += "learning_rate"
            wanted.update(key for key, name in recipe.sources.items() if name in SCHEDULE_KEYS)
        wanted.update(key for key in flat if key.startswith(prefix))
        wanted.discard("max_epochs")
        values = {key: dotted.get(self.config, key) for key in [*flat, *sorted(self.tuned)] if key in wanted}
        if per_trial := [key for key, value in values.items() if "${" in str(value)]:
            self.notes.append(f"Not exported, as they hold a placeholder of the search: {', '.join(per_trial)}.")
        return {key: value for key, value in values.items() if key not in per_trial}

    def inside(self, section: str, values: Config) -> dict[str, Any]:
        """Return the values inside a section, without its prefix, and name the others in a note."""
        if outside := [key for key in values if not key.startswith(section)]:
            self.notes.append(f"Not exported, as they lie outside `{section[:-1]}`: {', '.join(outside)}.")
        return {key.removeprefix(section): value for key, value in values.items() if key not in outside}


@dataclass
class Request:
    """A recipe to translate, with the facts of the search and of the production run.

    Attributes:
        total: The number of updates of the production run.
        into: The user's own file, flattened. Empty without `--into`.
        workers: The number of devices of a trial.
        devices: The number of devices of the production run.
        known_passes: The production run's passes over the data, if the config shows them.
        model_type: The name in transformers of a built-in task's kind of model, where that matters.
    """

    recipe: Recipe
    total: int | None
    metric: str
    mode: str
    into: Config
    workers: int
    devices: int
    known_passes: float | None
    max_epochs: int
    model_type: str | None

    def passes(self, notes: list[str]) -> float:
        if self.known_passes is None:
            notes.append(f"The run is given {self.max_epochs} passes, one for each report of the search. Check that.")
        return self.known_passes or self.max_epochs

    @property
    def is_by_tokens(self) -> bool:
        """Whether `batch_size` counts tokens rather than examples."""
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
    """A recipe in the target's keys.

    Attributes:
        schedule: The dotted keys that reproduce the schedule.
        others: By our name, the keys of each other setting that the target has. A setting may need none.
        removals: The keys to remove from the user's own file.
        uses_devices: Whether the batch was divided among the production run's devices.
    """

    schedule: dict[str, Any] = field(default_factory=dict)
    others: dict[str, dict[str, Any]] = field(default_factory=dict)
    removals: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    uses_devices: bool = False

    def carry_precision(self, settings: Config, keys: Names, into: Config) -> None:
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

    def rename(self, settings: Config, names: Names, prefix: str = "") -> None:
        """Carry over the settings that differ in name alone. `names` maps theirs to ours."""
        self.others |= {ours: {prefix + theirs: settings[ours]} for theirs, ours in names.items() if ours in settings}


def outside_the_schedule(names: Names) -> Names:
    return {theirs: ours for theirs, ours in names.items() if ours not in {*SCHEDULE_KEYS, "max_steps"}}


def dump_json(tree: dict[str, Any]) -> str:
    return json.dumps(tree, indent=2) + "\n"


def refusal(target: str, what: str, nearest: str) -> InputError:
    return InputError(f"{target} cannot express {what}. The nearest that it can is {nearest}; search again with that.")


def has_floor(schedule: Schedule) -> bool:
    """Check whether `min_lr` ever takes effect."""
    if schedule.name in ("inverse_sqrt", "noam"):
        is_last_rate_known = bool(schedule.total)
    else:
        is_last_rate_known = schedule.name in (*ENDS_WITH_RUN, "constant")
    if is_last_rate_known:
        last_step = max(schedule.warmup, (schedule.total or 1) - 1)
        return schedule.min_lr > 0 and schedule.rate(last_step) == schedule.min_lr
    return schedule.min_lr > 0
