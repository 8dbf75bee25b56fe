"""This module stretches a schedule to a run of another length, for `--steps`."""

import math
from typing import Any

from tuner.space import dotted
from tuner.trainers import huggingface
from tuner.trainers.dialects import NAMES, SIGNS
from tuner.trainers.recipe import Recipe


def rescaled(
    recipe: Recipe, total: int | None, steps: int, is_built_in: bool, config: dict[str, Any], notes: list[str]
) -> dict[str, Any]:
    """Return the keys that change when the run is `steps` updates long, with their new values."""
    settings = recipe.settings
    total = total or recipe.total
    changes: dict[str, Any] = {}
    if key := recipe.key_of("max_steps"):
        changes[key] = steps
    elif is_built_in or recipe.dialect in SIGNS:
        changes |= _beside_the_rate(recipe, "max_steps", steps)
    if total is None:
        notes.append("The search's own length is not known, so warmup and decay are not scaled to --steps.")
        return changes
    ratio = steps / total
    if is_built_in:
        changes["max_epochs"] = math.ceil(config["max_epochs"] * ratio)
        if config.get("passes"):
            changes["passes"] = None
    if settings.get("warmup_steps") and (key := recipe.key_of("warmup_steps")):
        changes[key] = max(1, round(settings["warmup_steps"] * ratio))
        if settings.get("schedule") == "noam":
            # Noam's peak is factor / sqrt(width * warmup), so this keeps it where it was.
            growth = math.sqrt(changes[key] / settings["warmup_steps"])
            changes |= _beside_the_rate(recipe, "noam_factor", settings.get("noam_factor", 1.0) * growth)
    if settings.get("schedule") == "exponential":
        # There are `ratio` times as many decays, and together they must come to the same.
        changes[recipe.key_of("lr_decay") or "lr_decay"] = recipe.schedule(total).decay ** (1 / ratio)
    changes |= huggingface.rescaled_wsd_lengths(recipe, ratio)
    if steps != total:
        notes.append(
            f"Warmup and decay are scaled from the search's {total:,} updates to {steps:,}. "
            "That is a rule of thumb: the best rate may differ at another length."
        )
    return changes


def _beside_the_rate(recipe: Recipe, name: str, value: Any) -> dict[str, Any]:
    """Return a setting under the trainer's own name for it, in the learning rate's section.

    The result is empty if the trainer has no such name.
    """
    section = dotted.section_of(recipe.key_of("learning_rate") or "")
    names = NAMES.get(recipe.dialect, {})
    return {section + theirs: value for theirs, ours in names.items() if ours == name}
