"""Read a config in our own key names, Hugging Face's or JoeyNMT's as one recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from tuner.errors import InputError, SettingError
from tuner.space import dotted, yaml_io
from tuner.space.document import validate
from tuner.space.params import is_number
from tuner.training.config import ClipConfig
from tuner.training.schedule import Schedule, ScheduleConfig

Dialect = Literal["own", "hf", "joeynmt"]
SCHEDULE_KEYS = frozenset(ScheduleConfig.model_fields)

_COMMON = {"learning_rate": "learning_rate", "lr": "learning_rate", "weight_decay": "weight_decay"}
_OWN = {*SCHEDULE_KEYS, *ClipConfig.model_fields, "betas", "eps", "label_smoothing", "optimizer", "max_steps"}
_OWN |= {"batch_size", "batch_type", "accumulate", "stop_at_min_lr", "param_groups", "normalize_loss", "width"}
_OWN |= {"precision"}
# Each trainer's name for a key, and ours.
NAMES: dict[Dialect, dict[str, str]] = {
    "own": _COMMON | {name: name for name in _OWN},
    "hf": _COMMON
    | {
        "lr_scheduler_type": "schedule",
        "warmup_steps": "warmup_steps",
        "warmup_ratio": "warmup_ratio",
        "max_grad_norm": "grad_clip",
        "adam_beta1": "beta1",
        "adam_beta2": "beta2",
        "adam_epsilon": "eps",
        "label_smoothing_factor": "label_smoothing",
        "per_device_train_batch_size": "batch_size",
        "gradient_accumulation_steps": "accumulate",
        "max_steps": "max_steps",
    },
    "joeynmt": _COMMON
    | {
        "scheduling": "schedule",
        "learning_rate_warmup": "warmup_steps",
        "learning_rate_factor": "noam_factor",
        "decrease_factor": "lr_decay",
        "patience": "lr_decay_patience",
        "clip_grad_norm": "grad_clip",
        "clip_grad_val": "grad_clip_value",
        "adam_betas": "betas",
        "label_smoothing": "label_smoothing",
        "optimizer": "optimizer",
        "batch_size": "batch_size",
        "batch_type": "batch_type",
        "batch_multiplier": "accumulate",
        "updates": "max_steps",
    },
}
_TELLTALES: dict[Dialect, set[str]] = {
    "joeynmt": set(NAMES["joeynmt"]) - set(NAMES["own"]) - {"patience", "updates"},
    "hf": set(NAMES["hf"]) - set(NAMES["own"]) | {"num_train_epochs"},
}
_OURS_ALONE = _OWN - {*NAMES["hf"], *NAMES["joeynmt"], "width", "precision"}
_UNMISTAKABLE = {
    key: name for names in NAMES.values() for key, name in names.items() if key not in ("patience", "updates")
}
_HF_SCHEDULES = {name: name for name in ("constant", "linear", "cosine", "inverse_sqrt")}
_HF_SCHEDULES |= {"constant_with_warmup": "constant", "polynomial": "linear", "cosine_with_min_lr": "cosine"}
_HF_SCHEDULES |= {"reduce_lr_on_plateau": "plateau"}
_JOEY_SCHEDULES = {name: name for name in ("plateau", "exponential", "noam")}
_JOEY_SCHEDULES |= {"warmupinversesquareroot": "inverse_sqrt", "constant": "constant"}


@dataclass
class Recipe:
    dialect: Dialect
    settings: dict[str, Any] = field(default_factory=dict)
    """By our names."""
    sources: dict[str, str] = field(default_factory=dict)
    """For each dotted key of the config that was understood, our name for it."""

    is_mixed: bool = False
    """Whether it has keys of our own beside the dialect's."""

    def is_in_terms_of(self, target: str) -> bool:
        return self.dialect == target and not self.is_mixed

    def key_of(self, name: str) -> str | None:
        return next((key for key, ours in self.sources.items() if ours == name), None)

    def schedule_config(self) -> ScheduleConfig:
        return self._part(ScheduleConfig)

    def clip_config(self) -> ClipConfig:
        """Clipping that the config does not ask for is off, but for Hugging Face, whose default is a norm of 1."""
        return self._part(ClipConfig, grad_clip=float(self.dialect == "hf"))

    def schedule(self, total: int | None = None, width: int | None = None) -> Schedule:
        return self.schedule_config().build_schedule(total or self.total, width or self.settings.get("width"))

    @property
    def total(self) -> int | None:
        steps = self.settings.get("max_steps")
        return int(steps) if steps and is_number(steps) and steps > 0 else None

    def _part(self, model: Any, **defaults: Any) -> Any:
        try:
            return validate(model, defaults | {k: v for k, v in self.settings.items() if k in model.model_fields})
        except SettingError as error:
            raise InputError(f"{self.key_of(str(error.path[0])) or error.path[0]}: {error.problem}") from None


def recognize(config: Mapping[str, Any]) -> Recipe:
    """Keys count by their last part, at any depth. Of two with the same name, the one nearer the top counts."""
    flat = dotted.flatten(config)
    last_parts = {key.split(".")[-1] for key in flat}
    dialects = (name for name, keys in _TELLTALES.items() if keys & last_parts and "schedule" not in last_parts)
    recipe = Recipe(next(dialects, "own"), is_mixed=bool(last_parts & _OURS_ALONE))
    names = _UNMISTAKABLE | NAMES[recipe.dialect]  # a home-made trainer borrows names from anywhere
    for key in sorted(flat, key=lambda key: (not key.startswith("training."), key.count("."))):
        name = names.get(key.split(".")[-1])
        if name is None or "lr_scheduler_kwargs" in key or (flat[key] is None and name != "grad_clip"):
            continue
        rival = recipe.key_of(name)
        if rival is None:
            recipe.settings[name], recipe.sources[key] = flat[key], name
        elif name == "learning_rate" and rival.count(".") == key.count(".") and flat[rival] != flat[key]:
            raise InputError(f"Both {rival} and {key} look like the learning rate, so no one schedule can be made.")
    if recipe.dialect != "joeynmt" and is_number(warmup := recipe.settings.get("warmup_steps")) and 0 < warmup < 1:
        recipe.settings["warmup_ratio"] = recipe.settings.pop("warmup_steps")  # as transformers 5 reads it
    if recipe.dialect == "hf":
        _from_hf(recipe, flat)
    elif recipe.dialect == "joeynmt":
        _from_joeynmt(recipe, flat)
    settings = recipe.settings
    if "grad_clip" in settings:
        settings["grad_clip"] = settings["grad_clip"] or 0.0
    if "beta1" in settings or "beta2" in settings:
        settings["betas"] = [settings.pop("beta1", 0.9), settings.pop("beta2", 0.999)]
        recipe.sources |= {key: "betas" for key, name in recipe.sources.items() if name.startswith("beta")}
    return recipe


def _from_hf(recipe: Recipe, flat: dict[str, Any]) -> None:
    settings = recipe.settings
    extras = {key: value for key, value in flat.items() if "lr_scheduler_kwargs" in key and value}
    recipe.sources |= dict.fromkeys(extras, "lr_decay")
    options = {key.split(".")[-1]: value for key, value in extras.items()}
    if isinstance(text := options.pop("lr_scheduler_kwargs", None), str):  # JSON, as on the command line
        parsed = yaml_io.parse(text, "lr_scheduler_kwargs")[0]
        options = parsed if isinstance(parsed, dict) else {}
    peak, name = settings.setdefault("learning_rate", 5e-5), settings.get("schedule", "linear")
    is_plain = options.get("power", 1) == 1 and options.get("num_cycles", 0.5) == 0.5 and "timescale" not in options
    settings["schedule"] = _HF_SCHEDULES.get(name, name) if is_plain else f"{name} with {options}"
    if settings.get("warmup_steps") or name in ("constant", "reduce_lr_on_plateau"):
        settings.pop("warmup_ratio", None)
    if name in ("constant", "reduce_lr_on_plateau"):  # these ignore a warmup
        settings.pop("warmup_steps", None)
    if name == "polynomial":
        settings["lr_decay"] = options.get("lr_end", 1e-7) / peak
    elif name == "cosine_with_min_lr":
        settings["lr_decay"] = options.get("min_lr_rate", options.get("min_lr", 0) / peak)
    elif name == "reduce_lr_on_plateau":
        settings |= {"lr_decay": options.get("factor", 0.1), "lr_decay_patience": options.get("patience", 10)}
        settings["min_lr"] = options.get("min_lr", 0)


def _from_joeynmt(recipe: Recipe, flat: dict[str, Any]) -> None:
    settings, is_old = recipe.settings, is_joeynmt_1(flat)
    name = settings.get("schedule", "constant")
    name = settings["schedule"] = _JOEY_SCHEDULES.get(name, name)
    if name in ("noam", "inverse_sqrt"):
        settings.setdefault("warmup_steps", 4000)
    else:
        settings.pop("warmup_steps", None)
    settings.setdefault("learning_rate", 3e-4 if is_old else 5e-3)
    settings.setdefault("lr_decay", 0.5 if not is_old else 0.99 if name == "exponential" else 0.1)
    if name == "exponential" and not is_old:  # 2.x decays once before its first pass
        settings["learning_rate"] *= settings["lr_decay"]
    settings.setdefault("lr_decay_patience", 10 if is_old else 5)
    if width := flat.get("model.encoder.hidden_size"):
        settings["width"] = width


def is_joeynmt_1(flat: Mapping[str, Any]) -> bool:
    return isinstance(flat.get("data.src"), str)  # 2.x has a mapping there
