"""Export a config that is in the target's own terms already. Nothing is translated, so nothing is lost."""

from typing import Any

from tuner.interop.dialects import SCHEDULE_KEYS
from tuner.interop.recipe import recognize
from tuner.space import dotted

_WARMUPS = ("warmup_steps", "warmup_ratio")


def passed_on(
    config: dict[str, Any], target: str, tuned: set[str], into: dict[str, Any] | None, notes: list[str]
) -> tuple[dict[str, Any], list[str]]:
    """The target's keys with their values, and the keys to remove from the user's file."""
    is_into = into is not None
    recipe = recognize(config)
    flat = dotted.flatten(config)
    if target == "deepspeed":
        values = _deepspeed(config, recipe.section, tuned, is_into, notes)
        # Another scheduler's keys would be refused, and what the search left to a default must stay so.
        return values, [
            key
            for key in into or {}
            if key.startswith("scheduler.") and key not in values and "scheduler.type" in values
        ]
    section = "".join((recipe.key_of("learning_rate") or "").rpartition(".")[:2])
    shaping = {key for key, name in recipe.sources.items() if name in SCHEDULE_KEYS}
    shaping |= {key for key in flat if key.startswith(f"{section}learning_rate")}
    keys = tuned | (shaping if is_into else {key for key in flat if key.startswith(section)})
    values = {key: dotted.get(config, key) for key in [*flat, *sorted(tuned)] if key in keys and key != "max_epochs"}
    if per_trial := [key for key, value in values.items() if "${" in str(value)]:
        notes.append(f"Not exported, as they hold a placeholder of the search: {', '.join(per_trial)}.")
    values = {key: value for key, value in values.items() if key not in per_trial}

    if target == "joeynmt":
        return (values if section else {f"training.{k}": v for k, v in values.items() if k != "seed"}), []
    if outside := [key for key in values if not key.startswith(section)]:
        notes.append(f"Not exported, as they lie outside `{section[:-1]}`: {', '.join(outside)}.")
    values = {key.removeprefix(section): value for key, value in values.items() if key not in outside}
    if is_into:  # what the search left to the Trainer's defaults, the user's file must not set otherwise
        values.setdefault("lr_scheduler_type", "linear")
    given = {key.split(".")[0] for key in values}
    return values, [key for key in (*_WARMUPS, "lr_scheduler_kwargs") if key not in given]


def _deepspeed(
    config: dict[str, Any], section: str, tuned: set[str], is_into: bool, notes: list[str]
) -> dict[str, Any]:
    flat = dotted.flatten(config)
    shaping = (f"{section}scheduler.", f"{section}optimizer.params.lr")
    keys = [
        key for key in flat if key.startswith(shaping if is_into else section) and key not in ("max_epochs", "seed")
    ]
    if outside := sorted(key for key in tuned if not key.startswith(section)):
        notes.append(f"Not exported, as they lie outside `{section[:-1]}`: {', '.join(outside)}.")
    return {key.removeprefix(section): dotted.get(config, key) for key in [*keys, *sorted(tuned)] if key not in outside}
