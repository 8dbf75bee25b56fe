"""Read a config in our own key names, Hugging Face's, JoeyNMT's or DeepSpeed's as one recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tuner.errors import InputError, SettingError
from tuner.interop import deepspeed_keys, hf_keys, hf_wsd, joeynmt_keys
from tuner.interop.dialects import BORROWABLE, NAMES, OURS_ALONE, SIGNS, Dialect
from tuner.space import dotted
from tuner.space.document import validate
from tuner.space.params import is_number
from tuner.training.config import AverageConfig, ClipConfig
from tuner.training.schedule import Schedule, ScheduleConfig


@dataclass
class Recipe:
    dialect: Dialect
    """Whose rules its schedule follows."""
    keys: set[str]
    """The last part of each of the config's keys."""
    settings: dict[str, Any] = field(default_factory=dict)
    """By our names."""
    sources: dict[str, str] = field(default_factory=dict)
    """For each dotted key of the config that was understood, our name for it."""
    hf_wsd_options: dict[str, Any] | None = None
    """The `lr_scheduler_kwargs`, if the schedule is Hugging Face's warmup_stable_decay."""
    section: str = ""
    """What stands before the keys of a DeepSpeed config."""
    has_log_warmup: bool = False

    @property
    def has_trainers_defaults(self) -> bool:
        """Whether the whole config is that trainer's, so that what it leaves out is the trainer's default."""
        return self.dialect in SIGNS and SIGNS[self.dialect].prove(self.keys)

    def is_in_terms_of(self, target: str) -> bool:
        """Whether that trainer reads every key that we understood."""
        if self.dialect == "deepspeed":
            return target == "deepspeed"
        for dialect, signs in SIGNS.items():
            if dialect == target and signs.suggest(self.keys):
                foreign = OURS_ALONE | (set(BORROWABLE) - set(NAMES["own"]) - set(NAMES[dialect]))
                return not self.keys & foreign
        return False

    def key_of(self, name: str) -> str | None:
        return next((key for key, ours in self.sources.items() if ours == name), None)

    def schedule_config(self) -> ScheduleConfig:
        if self.has_log_warmup:
            raise InputError(
                "This DeepSpeed config warms up along a logarithm, which no other trainer does. "
                "Use --to deepspeed, or search again with scheduler.params.warmup_type: linear."
            )
        return self._part(ScheduleConfig)

    def clip_config(self) -> ClipConfig:
        """Clipping that the config does not ask for is off, but for Hugging Face, whose default is a norm of 1."""
        is_hf = self.dialect == "hf" and self.has_trainers_defaults
        return self._part(ClipConfig, grad_clip=1.0 if is_hf else 0.0)

    def average_config(self) -> AverageConfig:
        return self._part(AverageConfig)

    def schedule(self, total: int | None = None, width: int | None = None) -> Schedule:
        ours = self.schedule_config().build_schedule(total or self.total, width or self.settings.get("width"))
        return ours if self.hf_wsd_options is None else hf_wsd.schedule_of(ours, self.hf_wsd_options)

    @property
    def total(self) -> int | None:
        steps = self.settings.get("max_steps")
        return int(steps) if steps and is_number(steps) and steps > 0 else None

    def _part(self, model: Any, **defaults: Any) -> Any:
        given = {name: value for name, value in self.settings.items() if name in model.model_fields}
        try:
            return validate(model, defaults | given)
        except SettingError as error:
            name = str(error.path[0])
            raise InputError(f"{self.key_of(name) or name}: {error.problem}") from None


def _dialect_of(keys: set[str]) -> Dialect:
    """The key that names the schedule says how its value is meant. Any other key alone may be borrowed."""
    for dialect, signs in SIGNS.items():
        names_schedule = signs.schedule_key in keys and "schedule" not in keys
        if names_schedule or signs.prove(keys):
            return dialect
    return "own"


def recognize(config: Mapping[str, Any]) -> Recipe:
    """Keys count by their last part, at any depth. Of two with the same name, the one nearer the top counts."""
    flat = dotted.flatten(config)
    keys = {key.split(".")[-1] for key in flat}
    if any("lr_scheduler_kwargs." in key for key in flat):
        keys.add("lr_scheduler_kwargs")
    if (section := deepspeed_keys.section_of(flat)) is not None:
        settings, sources = deepspeed_keys.read(flat, section)
        has_log_warmup = deepspeed_keys.has_log_warmup(flat, section)
        return Recipe("deepspeed", keys, settings, sources, section=section, has_log_warmup=has_log_warmup)
    recipe = Recipe(_dialect_of(keys), keys)
    _collect(recipe, flat)
    settings = recipe.settings
    warmup = settings.get("warmup_steps")
    if recipe.dialect != "joeynmt" and is_number(warmup) and 0 < warmup < 1:
        settings["warmup_ratio"] = settings.pop("warmup_steps")  # as transformers 5 reads it
    if recipe.dialect == "hf":
        _from_hf(recipe, flat)
    elif recipe.dialect == "joeynmt":
        joeynmt_keys.interpret(settings, flat, keys, recipe.has_trainers_defaults)
    if "grad_clip" in settings:
        settings["grad_clip"] = settings["grad_clip"] or 0.0
    if "beta1" in settings or "beta2" in settings:
        settings["betas"] = [settings.pop("beta1", 0.9), settings.pop("beta2", 0.999)]
        recipe.sources |= {key: "betas" for key, name in recipe.sources.items() if name.startswith("beta")}
    return recipe


def _collect(recipe: Recipe, flat: dict[str, Any]) -> None:
    """Fill in the settings under our names, with their values as they were written."""
    names = BORROWABLE | NAMES[recipe.dialect]
    for key in sorted(flat, key=lambda key: (not key.startswith("training."), key.count("."))):
        name = names.get(key.split(".")[-1])
        is_unset = flat[key] is None and name != "grad_clip"  # a null there turns clipping off
        if name is None or is_unset or "lr_scheduler_kwargs" in key:
            continue
        earlier = recipe.key_of(name)
        if earlier is None:
            recipe.settings[name] = flat[key]
            recipe.sources[key] = name
        elif name == "learning_rate" and earlier.count(".") == key.count(".") and flat[earlier] != flat[key]:
            raise InputError(f"Both {earlier} and {key} look like the learning rate, so no one schedule can be made.")


def _from_hf(recipe: Recipe, flat: dict[str, Any]) -> None:
    recipe.sources |= dict.fromkeys(hf_keys.option_keys(flat), "lr_decay")
    options = hf_keys.options_in(flat)
    if recipe.settings.get("schedule") == hf_wsd.NAME:
        recipe.hf_wsd_options = options
    hf_keys.interpret(recipe.settings, options, recipe.has_trainers_defaults)
