"""Read a config's schedule and optimizer settings under our names, whichever trainer's names it has."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tuner.errors import InputError, SettingError
from tuner.space import dotted
from tuner.space.document import validate
from tuner.space.params import is_number
from tuner.training.config import AverageConfig, ClipConfig
from tuner.training.schedule import Schedule, ScheduleConfig

Config = Mapping[str, Any]
Names = Mapping[str, str]  # from a trainer's keys to ours

SCHEDULE_KEYS = frozenset(ScheduleConfig.model_fields)
SCHEDULER_OPTIONS = "lr_scheduler_kwargs"  # a mapping whose keys are the scheduler's, and not the trainer's
COMMON_NAMES = {"learning_rate": "learning_rate", "lr": "learning_rate", "weight_decay": "weight_decay"}
_OWN_KEYS = {
    *SCHEDULE_KEYS,
    *ClipConfig.model_fields,
    *("betas", "eps", "label_smoothing", "optimizer", "max_steps", "batch_size", "batch_type", "accumulate"),
    *("stop_at_min_lr", "param_groups", "normalize_loss", "width", "precision", "average_weights"),
    "gradient_checkpointing",
}
OWN_NAMES = COMMON_NAMES | {name: name for name in _OWN_KEYS}
_MAY_SHAPE_THE_SCHEDULE = re.compile(
    r"(^|\.)((lr_?|learning_rate_)?sched(ule|uler|uling)?(_?(type|name|conf|config|kind))?(\.|$)"
    r"|(lr_)?decay_(style|type)$|lr_policy$|anneal|cosine_)|warm_?up(?!_aware)",
    re.IGNORECASE,
)


@dataclass
class Recipe:
    """A config's schedule and optimizer settings.

    Attributes:
        settings: The settings under our names.
        sources: Our name for each dotted key of the config that was understood.
        unread: The keys that may shape the schedule, and were not understood.
        names: The trainer's names, by which a missing key can be added beside the learning rate.
        default_clip: The limit on the gradient norm where the config sets none. 0 is no limit.
        reshape: A function that turns our schedule of that name into the trainer's own.
        rescale: A function that gives the trainer's further keys for a run so many times as long.
        why_inexpressible: The reason why no schedule of ours equals the config's, if none does.
    """

    settings: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)
    names: Names = field(default_factory=dict)
    default_clip: float = 0.0
    reshape: Callable[[Schedule], Schedule] = lambda schedule: schedule
    rescale: Callable[[float], dict[str, Any]] = lambda ratio: {}
    why_inexpressible: str | None = None

    def key_of(self, name: str) -> str | None:
        return next((key for key, ours in self.sources.items() if ours == name), None)

    @property
    def section(self) -> str:
        """The dotted prefix of the learning rate's key."""
        return dotted.section_of(self.key_of("learning_rate") or "")

    def read_warmup_share(self) -> None:
        """Take a `warmup_steps` below 1 for a share of the run, as transformers 5 does."""
        warmup = self.settings.get("warmup_steps")
        if is_number(warmup) and 0 < warmup < 1:
            self.settings["warmup_ratio"] = self.settings.pop("warmup_steps")

    def schedule_config(self) -> ScheduleConfig:
        if self.why_inexpressible:
            raise InputError(self.why_inexpressible)
        for key in self.unread:  # a loop of the user's own may read others, beside the ones that we do
            names = ("warmup_steps", "warmup_ratio") if "warm" in key.lower() else ("schedule",)
            if not any(map(self.key_of, names)):
                raise self.refusal_of(key)
        return self._part(ScheduleConfig)

    @staticmethod
    def refusal_of(key: str) -> InputError:
        return InputError(
            f"{key} may shape the schedule, and tuner does not know what it means, so it cannot give the same one. "
            "Take the values as they are, with `tuner export --to yaml` or tuner.load_best."
        )

    def clip_config(self) -> ClipConfig:
        return self._part(ClipConfig, grad_clip=self.default_clip)

    def average_config(self) -> AverageConfig:
        return self._part(AverageConfig)

    def schedule(self, total: int | None = None, width: int | None = None) -> Schedule:
        ours = self.schedule_config().build_schedule(total or self.total, width or self.settings.get("width"))
        return self.reshape(ours)

    @property
    def total(self) -> int | None:
        steps = self.settings.get("max_steps", 0)
        return int(steps) if is_number(steps) and steps > 0 else None

    def _part(self, model: Any, **defaults: Any) -> Any:
        given = {name: value for name, value in self.settings.items() if name in model.model_fields}
        try:
            return validate(model, defaults | given)
        except SettingError as error:
            name = str(error.path[0])
            raise InputError(f"{self.key_of(name) or name}: {error.problem}") from None


def key_names(flat: Config) -> set[str]:
    """Return the last part of each dotted key."""
    names = {key.rpartition(".")[2] for key in flat}
    if any(f"{SCHEDULER_OPTIONS}." in key for key in flat):
        names.add(SCHEDULER_OPTIONS)
    return names


def neighbours(key: str, flat: Config) -> tuple[str, dict[str, Any]]:
    """Return the last part of a dotted key, and the settings of its section without their prefix."""
    section = dotted.section_of(key)
    settings = {other.removeprefix(section): value for other, value in flat.items() if other.startswith(section)}
    return key.removeprefix(section), settings


def read_by_names(names: Names, interpret: Callable[[Recipe, Config], None], flat: Config, lent: Names) -> Recipe:
    """Read a config whose keys count by their last part, at any depth.

    Args:
        names: Our name for each of the trainer's keys.
        interpret: A function that turns the values as written into what the trainer makes of them.
        flat: The config.
        lent: Our name for each key that may be borrowed from another trainer.
    """
    recipe = Recipe(names=names)
    _collect(recipe, flat, {**OWN_NAMES, **lent, **names})
    interpret(recipe, flat)
    for key, value in flat.items():
        is_set = value and value != "auto"
        if is_set and key not in recipe.sources and _MAY_SHAPE_THE_SCHEDULE.search(key):
            recipe.unread.append(key)
    settings = recipe.settings
    if "grad_clip" in settings:
        settings["grad_clip"] = settings["grad_clip"] or 0.0
    if settings.keys() & {"beta1", "beta2"}:
        settings["betas"] = [settings.pop("beta1", 0.9), settings.pop("beta2", 0.999)]
        recipe.sources |= {key: "betas" for key, name in recipe.sources.items() if name.startswith("beta")}
    return recipe


def _collect(recipe: Recipe, flat: Config, names: Names) -> None:
    """Fill in the settings as they were written. Of two keys with one name, the one nearer the top counts."""
    for key in sorted(flat, key=lambda key: (not key.startswith("training."), key.count("."))):
        name = names.get(key.rpartition(".")[2])
        is_unset = flat[key] is None and name != "grad_clip"  # a null there turns clipping off
        if name is None or is_unset or SCHEDULER_OPTIONS in key:
            continue
        earlier = recipe.key_of(name)
        if earlier is None:
            recipe.settings[name] = flat[key]
            recipe.sources[key] = name
            continue
        is_rival = earlier.count(".") == key.count(".") and flat[earlier] != flat[key]
        if is_rival and name == "learning_rate":
            raise InputError(f"Both {earlier} and {key} look like the learning rate, so no one schedule can be made.")
