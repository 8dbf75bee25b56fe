"""A schedule in the terms of Hugging Face's `TrainingArguments`."""

from collections.abc import Mapping
from typing import Any

from tuner.interop import hf_wsd
from tuner.space import yaml_io

_SCHEDULES = {
    "constant_with_warmup": "constant",
    "polynomial": "linear",
    "cosine_with_min_lr": "cosine",
    "reduce_lr_on_plateau": "plateau",
    hf_wsd.NAME: "wsd",
}


def option_keys(flat: Mapping[str, Any]) -> list[str]:
    """The keys that hold `lr_scheduler_kwargs`."""
    return [key for key, value in flat.items() if "lr_scheduler_kwargs" in key and value not in (None, "", {})]


def options_in(flat: Mapping[str, Any]) -> dict[str, Any]:
    options = {key.split(".")[-1]: flat[key] for key in option_keys(flat)}
    text = options.pop("lr_scheduler_kwargs", None)
    if not isinstance(text, str):
        return options
    parsed = yaml_io.parse(text, "lr_scheduler_kwargs")[0]  # JSON, as on the command line
    return parsed if isinstance(parsed, dict) else {}


def interpret(settings: dict[str, Any], options: Mapping[str, Any], has_trainers_defaults: bool) -> None:
    """Turn settings that have our names into what the Trainer makes of their values."""
    peak = settings.get("learning_rate", 5e-5)
    if has_trainers_defaults:
        settings["learning_rate"] = peak
    name = settings.get("schedule", "linear")
    is_plain = options.get("power", 1) == 1 and options.get("num_cycles", 0.5) == 0.5 and "timescale" not in options
    # Another shape gets a name that no schedule has, so that it is refused with its options.
    settings["schedule"] = _SCHEDULES.get(name, name) if is_plain else f"{name} with {options}"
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
    elif name == "reduce_lr_on_plateau":
        settings.setdefault("lr_decay", options.get("factor", 0.1))
        settings.setdefault("lr_decay_patience", options.get("patience", 10))
        settings.setdefault("min_lr", options.get("min_lr", 0))
