"""Work out the values that an export holds: stretched to `--steps`, and translated to another trainer's keys."""

import math
import re
from collections.abc import Iterable
from typing import Any

from tuner.errors import InputError
from tuner.result import Best
from tuner.space import dotted
from tuner.space.params import is_number
from tuner.space.spec import Spec
from tuner.trainers.adapters.base import Exporter
from tuner.trainers.recipe import OWN_NAMES, SCHEDULE_KEYS, Config, Recipe
from tuner.trainers.registry import recognize
from tuner.trainers.translation import Changes, Request, Translation, Winner
from tuner.training import tasks
from tuner.training.pretrained import hub

# What a built-in task does when its config is silent, and another trainer might not.
_IMPLIED = {"learning_rate", "schedule", "grad_clip", "optimizer", "betas", "eps", "weight_decay", "batch_size"}
_PASSES_KEYS = ("num_train_epochs", "num_epochs", "epochs", "n_epochs", "max_epoch")
_OF_THE_SCHEDULE = {*SCHEDULE_KEYS, "max_steps", "width"}
# No target has these.
_OF_THE_MODEL = re.compile(r"(^|\.)(lora|spec_augment|freeze_encoder|short_window|timestamps)|dropout")


def stretch(winner: Winner, steps: int, is_built_in: bool) -> None:
    """Make the winner's run `steps` updates long, and scale its schedule with it."""
    recipe = recognize(winner.config)
    total = winner.total or recipe.total
    changes: dict[str, Any] = {}
    if key := recipe.key_of("max_steps"):
        changes[key] = steps
    elif is_built_in or recipe.names is not OWN_NAMES:  # a loop of the user's own may not read such a key
        changes |= _beside_the_rate(recipe, "max_steps", steps)
    if total is None:
        winner.notes.append("The search's own length is not known, so warmup and decay are not scaled to --steps.")
    else:
        if is_built_in:
            changes["max_epochs"] = math.ceil(winner.config["max_epochs"] * (steps / total))
            if winner.config.get("passes"):
                changes["passes"] = None
        changes |= _scaled_schedule(recipe, total, steps / total)
    if total not in (None, steps):
        winner.notes.append(
            f"Warmup and decay are scaled from the search's {total:,} updates to {steps:,}. "
            "That is a rule of thumb: the best rate may differ at another length."
        )
    winner.config = dotted.overlay(winner.config, changes)
    winner.tuned.update(changes)
    winner.total = steps


def _scaled_schedule(recipe: Recipe, total: int, ratio: float) -> dict[str, Any]:
    """Return the keys of the warmup and the decay for a run that is `ratio` times as long."""
    settings = recipe.settings
    changes: dict[str, Any] = {}
    if settings.get("warmup_steps") and (key := recipe.key_of("warmup_steps")):
        changes[key] = max(1, round(settings["warmup_steps"] * ratio))
        if settings.get("schedule") == "noam":
            # Noam's peak is factor / sqrt(width * warmup), so this keeps it where it was.
            growth = math.sqrt(changes[key] / settings["warmup_steps"])
            changes |= _beside_the_rate(recipe, "noam_factor", settings.get("noam_factor", 1.0) * growth)
    if settings.get("schedule") == "exponential":
        # There are `ratio` times as many decays, and together they must come to the same.
        changes[recipe.key_of("lr_decay") or "lr_decay"] = recipe.schedule(total).decay ** (1 / ratio)
    return changes | recipe.rescale(ratio)


def _beside_the_rate(recipe: Recipe, name: str, value: Any) -> dict[str, Any]:
    """Return a setting under the trainer's own name for it, in the learning rate's section, if it has such a name."""
    return {recipe.section + theirs: value for theirs, ours in recipe.names.items() if ours == name}


def translate(
    winner: Winner,
    exporter: Exporter,
    spec: Spec,
    best: Best,
    *,
    steps: int | None,
    devices: int | None,
    has_lora: bool,
) -> Changes:
    """Put the winner into the target's keys, and name what is left out. With `has_lora`, LoRA is carried elsewhere."""
    config = winner.config
    if spec.task:
        config = tasks.defaults(spec.task, _IMPLIED | exporter.more_implied) | config
    recipe = _translatable_recipe(config, best, winner.notes)
    request = Request(
        recipe,
        total=winner.total or recipe.total,
        metric=spec.metric,
        mode=spec.goal.mode,
        into=winner.into or {},
        workers=spec.resources.workers,
        devices=devices or spec.resources.workers,
        known_passes=None if steps else _passes(spec, config),
        max_epochs=config.get("max_epochs", spec.max_epochs),
        model_type=_model_type(spec, config),
    )
    translation = exporter.translate(request)
    winner.notes += translation.notes
    values = _values_to_write(request, translation, winner)
    left = _left_out(recipe, translation, config, winner.tuned)
    if has_lora:
        left = [key for key in left if not key.startswith("lora")]
    if left:
        pairs = ", ".join(f"{key}={dotted.get(config, key)}" for key in left)
        winner.notes.append(f"Not exported, as this format has no key for it: {pairs}. Set it in your own code.")
    return Changes(values, translation.removals, translation.uses_devices)


def _translatable_recipe(config: Config, best: Best, notes: list[str]) -> Recipe:
    recipe = recognize(config)
    if "width" in best.metrics:
        recipe.settings["width"] = best.metrics["width"]
    if "learning_rate" not in recipe.settings and recipe.settings.get("schedule") != "noam":
        raise InputError("The best config has no key called learning_rate or lr. Use --to yaml or --to args.")
    if recipe.unread:
        raise recipe.refusal_of(recipe.unread[0])
    if "schedule" not in recipe.settings:
        notes.append("The config names no schedule. Linear decay is assumed: check that your trainer did the same.")
    return recipe


def _passes(spec: Spec, config: Config) -> float | None:
    """Return how many passes over its data the winner made, if its config shows that."""
    if spec.task and config.get("validate_every"):
        return config.get("passes")
    if spec.task:
        return min(config["max_epochs"], config.get("passes") or math.inf)
    for key, value in dotted.flatten(config).items():
        if key.rpartition(".")[2] in _PASSES_KEYS and is_number(value):
            return value
    return None


def _model_type(spec: Spec, config: Config) -> str | None:
    """Look up the kind of a built-in task's pretrained model, which matters only under label smoothing."""
    source = config.get("model")
    if spec.task and config.get("label_smoothing") and isinstance(source, str):
        return hub.read_config(source).get("model_type")
    return None


def _values_to_write(request: Request, translation: Translation, winner: Winner) -> dict[str, Any]:
    """Return the target's keys. The user's file gets only the schedule and the tuned keys, and a note on the rest."""
    values = dict(translation.schedule)
    untuned: dict[str, Any] = {}
    for name, keys in translation.others.items():
        if not request.into or _was_tuned(name, request.recipe, winner.tuned):
            values |= keys
        else:
            untuned |= keys
    for key, value in untuned.items():
        if key not in values and request.into.get(key) not in (value, "auto"):
            winner.notes.append(f"{key} stays {request.into.get(key, 'unset')}; the search ran with {value}.")
    return values


def _was_tuned(name: str, recipe: Recipe, tuned: set[str]) -> bool:
    """Check whether our setting was tuned, as a whole or in a part such as `betas.0`."""
    sources = [source for source, ours in recipe.sources.items() if ours == name]
    return any(_is_within_any(key, sources) for key in tuned)


def _is_within_any(key: str, outer_keys: Iterable[str]) -> bool:
    return any(dotted.is_within(key, outer) for outer in outer_keys)


def _left_out(recipe: Recipe, translation: Translation, config: Config, tuned: set[str]) -> list[str]:
    """Return the keys that mattered in the search, and that the target has no key for."""
    left = [key for key in sorted(tuned) if not _is_within_any(key, recipe.sources)]
    for key, name in recipe.sources.items():
        is_carried = name in translation.others or name in _OF_THE_SCHEDULE
        if not is_carried and dotted.get(config, key):
            left.append(key)
    for key, value in dotted.flatten(config).items():
        is_on = value is not None and value is not False
        if is_on and _OF_THE_MODEL.search(key):
            left.append(key)
    return [key for key in dict.fromkeys(left) if key != "max_epochs"]
