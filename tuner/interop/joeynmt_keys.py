"""A schedule in JoeyNMT's terms, of version 1 or 2."""

from collections.abc import Mapping, Set
from typing import Any

_SCHEDULES = {"warmupinversesquareroot": "inverse_sqrt"}


def is_joeynmt_1(flat: Mapping[str, Any]) -> bool:
    return isinstance(flat.get("data.src"), str)  # 2.x has a mapping there


def interpret(settings: dict[str, Any], flat: Mapping[str, Any], keys: Set[str], has_trainers_defaults: bool) -> None:
    """Turn settings that have our names into what JoeyNMT makes of them. `keys` are the last parts of `flat`'s."""
    is_old = is_joeynmt_1(flat)
    written = settings.get("schedule", "constant")
    name = _SCHEDULES.get(written, written)
    settings["schedule"] = name
    if name in ("noam", "inverse_sqrt"):
        if "warmup_ratio" not in settings:
            settings.setdefault("warmup_steps", 4000)
    elif "warmup_steps" not in keys:  # JoeyNMT's own key for it counts under those two alone
        settings.pop("warmup_steps", None)
    if is_old:
        settings.setdefault("lr_decay", 0.99 if name == "exponential" else 0.1)
    else:
        settings.setdefault("lr_decay", 0.5)
    settings.setdefault("lr_decay_patience", 10 if is_old else 5)
    if width := flat.get("model.encoder.hidden_size"):
        settings["width"] = width
    if has_trainers_defaults:
        settings.setdefault("learning_rate", 3e-4 if is_old else 5e-3)
        if name == "exponential" and not is_old:  # 2.x decays once before its first pass
            settings["learning_rate"] *= settings["lr_decay"]
