"""Export a config that is in other terms than the target's: what of its translation goes out, and what is lost."""

import re
from typing import Any

from tuner.interop.dialects import SCHEDULE_KEYS
from tuner.interop.export.target import Request, Translation
from tuner.interop.recipe import Recipe
from tuner.space import dotted

_OF_THE_SCHEDULE = {*SCHEDULE_KEYS, "max_steps", "width"}
_OF_THE_MODEL = re.compile(r"(^|\.)(lora|spec_augment|freeze_encoder|short_window)|dropout")  # no target has these


def translated_values(
    request: Request, translation: Translation, config: dict[str, Any], tuned: set[str], notes: list[str]
) -> dict[str, Any]:
    """The target's keys with their values. Into a file, only the schedule and the tuned keys go."""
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
    if left := _left_out(request.recipe, translation, config, tuned):
        pairs = ", ".join(f"{key}={dotted.get(config, key)}" for key in left)
        notes.append(f"Not exported, as this format has no key for it: {pairs}. Set it in your own code.")
    return values


def _tuned_names(recipe: Recipe, tuned: set[str]) -> set[str]:
    """Our names for the settings that were tuned, as a whole or in a part such as `betas.0`."""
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
