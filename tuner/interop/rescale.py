"""`--steps`: a schedule stretched to a run of another length."""

import math
from typing import Any

from tuner.interop.recipe import NAMES, Recipe


def rescaled(
    recipe: Recipe, total: int | None, steps: int, is_built_in: bool, config: dict[str, Any], notes: list[str]
) -> dict[str, Any]:
    """The keys that change when the run is `steps` updates long."""
    settings, total, changes = recipe.settings, total or recipe.total, dict[str, Any]()
    length_name = next(theirs for theirs, ours in NAMES[recipe.dialect].items() if ours == "max_steps")
    section = (recipe.key_of("learning_rate") or "").rpartition(".")[0]
    if recipe.key_of("max_steps") or is_built_in or recipe.dialect != "own":
        changes[recipe.key_of("max_steps") or f"{section}.{length_name}".lstrip(".")] = steps
    if total is None:
        notes.append("The search's own length is not known, so warmup and decay are not scaled to --steps.")
        return changes
    ratio = steps / total
    if is_built_in:
        changes["max_epochs"] = math.ceil(config["max_epochs"] * ratio)
        changes |= {"passes": None} if config.get("passes") else {}
    if settings.get("warmup_steps") and (key := recipe.key_of("warmup_steps")):
        changes[key] = max(1, round(settings["warmup_steps"] * ratio))
        if settings.get("schedule") == "noam" and "noam_factor" in NAMES[recipe.dialect].values():
            factor = next(theirs for theirs, ours in NAMES[recipe.dialect].items() if ours == "noam_factor")
            grown = math.sqrt(changes[key] / settings["warmup_steps"])  # so that the peak stays
            changes[f"{section}.{factor}".lstrip(".")] = settings.get("noam_factor", 1.0) * grown
    if settings.get("schedule") == "exponential":
        changes[recipe.key_of("lr_decay") or "lr_decay"] = recipe.schedule(total).decay ** (1 / ratio)
    if steps != total:
        notes.append(
            f"Warmup and decay are scaled from the search's {total:,} updates to {steps:,}. "
            "That is a rule of thumb: the best rate may differ at another length."
        )
    return changes
