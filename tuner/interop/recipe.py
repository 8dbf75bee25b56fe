"""Read a config in our own key names, Hugging Face's, JoeyNMT's or DeepSpeed's as one recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tuner.errors import InputError, SettingError
from tuner.interop import deepspeed_keys, hf_wsd
from tuner.interop.dialects import BORROWABLE, NAMES, OURS_ALONE, SIGNS, Dialect
from tuner.space import dotted, yaml_io
from tuner.space.document import validate
from tuner.space.params import is_number
from tuner.training.config import AverageConfig, ClipConfig
from tuner.training.schedule import Schedule, ScheduleConfig

_HF_SCHEDULES = {name: name for name in ("constant", "linear", "cosine", "inverse_sqrt")}
_HF_SCHEDULES |= {"constant_with_warmup": "constant", "polynomial": "linear", "cosine_with_min_lr": "cosine"}
_HF_SCHEDULES |= {"reduce_lr_on_plateau": "plateau", hf_wsd.NAME: "wsd"}
_JOEY_SCHEDULES = {name: name for name in ("plateau", "exponential", "noam")}
_JOEY_SCHEDULES |= {"warmupinversesquareroot": "inverse_sqrt", "constant": "constant"}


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
        try:
            return validate(model, defaults | {k: v for k, v in self.settings.items() if k in model.model_fields})
        except SettingError as error:
            raise InputError(f"{self.key_of(str(error.path[0])) or error.path[0]}: {error.problem}") from None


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
        return Recipe(
            "deepspeed",
            keys,
            *deepspeed_keys.read(flat, section),
            section=section,
            has_log_warmup=deepspeed_keys.has_log_warmup(flat, section),
        )
    recipe = Recipe(_dialect_of(keys), keys)
    _collect(recipe, flat)
    settings = recipe.settings
    warmup = settings.get("warmup_steps")
    if recipe.dialect != "joeynmt" and is_number(warmup) and 0 < warmup < 1:
        settings["warmup_ratio"] = settings.pop("warmup_steps")  # as transformers 5 reads it
    if recipe.dialect == "hf":
        _from_hf(recipe, flat)
    elif recipe.dialect == "joeynmt":
        _from_joeynmt(recipe, flat)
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
        if name is None or "lr_scheduler_kwargs" in key or (flat[key] is None and name != "grad_clip"):
            continue
        rival = recipe.key_of(name)
        if rival is None:
            recipe.settings[name] = flat[key]
            recipe.sources[key] = name
        elif name == "learning_rate" and rival.count(".") == key.count(".") and flat[rival] != flat[key]:
            raise InputError(f"Both {rival} and {key} look like the learning rate, so no one schedule can be made.")


def _from_hf(recipe: Recipe, flat: dict[str, Any]) -> None:
    settings = recipe.settings
    extras = {key: value for key, value in flat.items() if "lr_scheduler_kwargs" in key and value not in (None, "", {})}
    recipe.sources |= dict.fromkeys(extras, "lr_decay")
    options = {key.split(".")[-1]: value for key, value in extras.items()}
    if isinstance(text := options.pop("lr_scheduler_kwargs", None), str):  # JSON, as on the command line
        parsed = yaml_io.parse(text, "lr_scheduler_kwargs")[0]
        options = parsed if isinstance(parsed, dict) else {}
    peak = settings.get("learning_rate", 5e-5)
    if recipe.has_trainers_defaults:
        settings["learning_rate"] = peak
    name = settings.get("schedule", "linear")
    is_plain = options.get("power", 1) == 1 and options.get("num_cycles", 0.5) == 0.5 and "timescale" not in options
    settings["schedule"] = _HF_SCHEDULES.get(name, name) if is_plain else f"{name} with {options}"
    ignores_warmup = name in ("constant", "reduce_lr_on_plateau")
    if settings.get("warmup_steps") or ignores_warmup:
        settings.pop("warmup_ratio", None)
    if ignores_warmup:
        settings.pop("warmup_steps", None)
    if name == "polynomial":
        settings["lr_decay"] = options.get("lr_end", 1e-7) / peak
    elif name == "cosine_with_min_lr":
        settings["lr_decay"] = options.get("min_lr_rate", options.get("min_lr", 0) / peak)
    elif name == hf_wsd.NAME:
        settings["lr_decay"] = options.get("min_lr_ratio", 0)
        recipe.hf_wsd_options = options
    elif name == "reduce_lr_on_plateau":
        settings.setdefault("lr_decay", options.get("factor", 0.1))
        settings.setdefault("lr_decay_patience", options.get("patience", 10))
        settings.setdefault("min_lr", options.get("min_lr", 0))


def _from_joeynmt(recipe: Recipe, flat: dict[str, Any]) -> None:
    settings = recipe.settings
    is_old = is_joeynmt_1(flat)
    name = settings.get("schedule", "constant")
    name = settings["schedule"] = _JOEY_SCHEDULES.get(name, name)
    if name in ("noam", "inverse_sqrt"):
        if "warmup_ratio" not in settings:
            settings.setdefault("warmup_steps", 4000)
    elif "warmup_steps" not in recipe.keys:  # JoeyNMT's own key for it counts under those two alone
        settings.pop("warmup_steps", None)
    if is_old:
        settings.setdefault("lr_decay", 0.99 if name == "exponential" else 0.1)
    else:
        settings.setdefault("lr_decay", 0.5)
    settings.setdefault("lr_decay_patience", 10 if is_old else 5)
    if width := flat.get("model.encoder.hidden_size"):
        settings["width"] = width
    if recipe.has_trainers_defaults:
        settings.setdefault("learning_rate", 3e-4 if is_old else 5e-3)
        if name == "exponential" and not is_old:  # 2.x decays once before its first pass
            settings["learning_rate"] *= settings["lr_decay"]


def is_joeynmt_1(flat: Mapping[str, Any]) -> bool:
    return isinstance(flat.get("data.src"), str)  # 2.x has a mapping there
