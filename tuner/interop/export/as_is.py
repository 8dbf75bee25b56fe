"""Export a config that is in the target's own terms already. Nothing is translated, so nothing is lost."""

from typing import Any

from tuner.interop.dialects import SCHEDULE_KEYS
from tuner.interop.recipe import Recipe, recognize
from tuner.space import dotted

_WARMUPS = ("warmup_steps", "warmup_ratio")


def passed_on(
    config: dict[str, Any], target: str, tuned: set[str], into: dict[str, Any] | None, notes: list[str]
) -> tuple[dict[str, Any], list[str]]:
    """The target's keys with their values, and the keys to remove from the user's file."""
    is_into = into is not None
    recipe = recognize(config)
    if target == "deepspeed":
        values = _deepspeed(config, recipe.section, tuned, is_into, notes)
        if "scheduler.type" not in values:
            return values, []
        # Another scheduler's keys would be refused, and what the search left to a default must stay so.
        return values, [key for key in into or {} if key.startswith("scheduler.") and key not in values]

    section = dotted.section_of(recipe.key_of("learning_rate") or "")
    if is_into:
        keys = _keys_of_schedule(config, recipe, section)
    else:
        keys = {key for key in dotted.flatten(config) if key.startswith(section)}
    values = _values_of(config, keys, tuned, notes)
    if target == "joeynmt":
        if not section:
            values = {f"training.{key}": value for key, value in values.items() if key != "seed"}
        return values, []

    _note_outside(values, section, notes)
    values = _inside(values, section)
    if is_into:  # what the search left to the Trainer's defaults, the user's file must not set otherwise
        values.setdefault("lr_scheduler_type", "linear")
    given = {key.split(".")[0] for key in values}
    return values, [key for key in (*_WARMUPS, "lr_scheduler_kwargs") if key not in given]


def _keys_of_schedule(config: dict[str, Any], recipe: Recipe, section: str) -> set[str]:
    understood = {key for key, name in recipe.sources.items() if name in SCHEDULE_KEYS}
    of_the_rate = {key for key in dotted.flatten(config) if key.startswith(f"{section}learning_rate")}
    return understood | of_the_rate


def _values_of(config: dict[str, Any], keys: set[str], tuned: set[str], notes: list[str]) -> dict[str, Any]:
    """Of these keys and the tuned ones, in the config's order."""
    wanted = (keys | tuned) - {"max_epochs"}
    in_order = [*dotted.flatten(config), *sorted(tuned)]
    values = {key: dotted.get(config, key) for key in in_order if key in wanted}
    if per_trial := [key for key, value in values.items() if "${" in str(value)]:
        notes.append(f"Not exported, as they hold a placeholder of the search: {', '.join(per_trial)}.")
    return {key: value for key, value in values.items() if key not in per_trial}


def _deepspeed(
    config: dict[str, Any], section: str, tuned: set[str], is_into: bool, notes: list[str]
) -> dict[str, Any]:
    of_schedule = (f"{section}scheduler.", f"{section}optimizer.params.lr")
    prefixes = of_schedule if is_into else (section,)
    keys = [key for key in dotted.flatten(config) if key.startswith(prefixes) and key not in ("max_epochs", "seed")]
    values = {key: dotted.get(config, key) for key in [*keys, *sorted(tuned)]}
    _note_outside(values, section, notes)
    return _inside(values, section)


def _note_outside(values: dict[str, Any], section: str, notes: list[str]) -> None:
    if outside := [key for key in values if not key.startswith(section)]:
        notes.append(f"Not exported, as they lie outside `{section[:-1]}`: {', '.join(outside)}.")


def _inside(values: dict[str, Any], section: str) -> dict[str, Any]:
    return {key.removeprefix(section): value for key, value in values.items() if key.startswith(section)}
