"""This module picks the values that an export holds, and notes what is left out.

A config that is in the target's own terms is passed on. Any other goes through the target's translation.
"""

import re
from typing import Any

from tuner.space import dotted
from tuner.trainers.dialects import recognize
from tuner.trainers.recipe import SCHEDULE_KEYS, Recipe
from tuner.trainers.translation import Request, Translation

_WARMUPS = ("warmup_steps", "warmup_ratio")
_OF_THE_SCHEDULE = {*SCHEDULE_KEYS, "max_steps", "width"}
# No target has these.
_OF_THE_MODEL = re.compile(r"(^|\.)(lora|spec_augment|freeze_encoder|short_window|timestamps)|dropout")


def passed_on(
    config: dict[str, Any], target: str, tuned: set[str], into: dict[str, Any] | None, notes: list[str]
) -> tuple[dict[str, Any], list[str]]:
    """Return the target's keys with their values, and the keys to remove from the user's file."""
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
    """Return the values of these keys and of the tuned ones, in the config's order."""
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


def translated_values(
    request: Request,
    translation: Translation,
    config: dict[str, Any],
    tuned: set[str],
    notes: list[str],
    has_lora_keys: bool,
) -> dict[str, Any]:
    """Return the target's keys with their values. With `--into`, only the schedule and the tuned keys are included."""
    into = request.into
    notes += translation.notes
    values = dict(translation.schedule)
    tuned_names = _tuned_names(request.recipe, tuned)
    for name, keys in translation.others.items():
        if not into or name in tuned_names:
            values |= keys
    for keys in translation.others.values():
        for key, value in keys.items():
            if key not in values and into.get(key) not in (value, "auto"):
                notes.append(f"{key} stays {into.get(key, 'unset')}; the search ran with {value}.")
    notes[:] = dict.fromkeys(notes)  # two settings may share a key
    left = _left_out(request.recipe, translation, config, tuned)
    if left := [key for key in left if not (has_lora_keys and key.startswith("lora"))]:
        pairs = ", ".join(f"{key}={dotted.get(config, key)}" for key in left)
        notes.append(f"Not exported, as this format has no key for it: {pairs}. Set it in your own code.")
    return values


def _tuned_names(recipe: Recipe, tuned: set[str]) -> set[str]:
    """Return our names for the settings that were tuned, as a whole or in a part such as `betas.0`."""
    names = set()
    for source, name in recipe.sources.items():
        if any(dotted.is_within(key, source) for key in tuned):
            names.add(name)
    return names


def _left_out(recipe: Recipe, translation: Translation, config: dict[str, Any], tuned: set[str]) -> list[str]:
    left = []
    for key in sorted(tuned):
        is_understood = any(dotted.is_within(key, source) for source in recipe.sources)
        if not is_understood:
            left.append(key)
    for key, name in recipe.sources.items():
        is_carried = name in translation.others or name in _OF_THE_SCHEDULE
        if not is_carried and dotted.get(config, key):
            left.append(key)
    for key, value in dotted.flatten(config).items():
        if _OF_THE_MODEL.search(key) and value is not None and value is not False:
            left.append(key)
    return [key for key in dict.fromkeys(left) if key != "max_epochs"]
