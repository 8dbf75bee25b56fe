"""This module recognizes which trainer a config is for, and reads it as a `Recipe`."""

import re
from collections.abc import Mapping
from typing import Any

from tuner.errors import InputError
from tuner.space import dotted
from tuner.space.params import is_number
from tuner.trainers import axolotl, deepspeed, huggingface, joeynmt, torchtune
from tuner.trainers.recipe import COMMON_NAMES, SCHEDULE_KEYS, Dialect, Recipe, Signs
from tuner.training.config import ClipConfig

_OWN = {*SCHEDULE_KEYS, *ClipConfig.model_fields, "betas", "eps", "label_smoothing", "optimizer", "max_steps"}
_OWN |= {"batch_size", "batch_type", "accumulate", "stop_at_min_lr", "param_groups", "normalize_loss", "width"}
_OWN |= {"precision", "average_weights", "gradient_checkpointing"}
NAMES: dict[str, dict[str, str]] = {
    "own": COMMON_NAMES | {name: name for name in _OWN},
    "hf": huggingface.NAMES,
    "joeynmt": joeynmt.NAMES,
    "axolotl": axolotl.NAMES,
}
SIGNS: dict[Dialect, Signs] = {"joeynmt": joeynmt.SIGNS, "hf": huggingface.SIGNS, "axolotl": axolotl.SIGNS}
# A home-made trainer borrows names from anywhere. These mean the same in any config.
BORROWABLE = {
    key: ours
    for dialect in ("own", "hf", "joeynmt")
    for key, ours in NAMES[dialect].items()
    if key not in ("patience", "updates")
}
_OURS_ALONE = _OWN - {*NAMES["hf"], *NAMES["joeynmt"], "width", "precision", "gradient_checkpointing"}
_MAY_SHAPE_THE_SCHEDULE = re.compile(
    r"(^|\.)((lr_?|learning_rate_)?sched(ule|uler|uling)?(_?(type|name|conf|config|kind))?(\.|$)"
    r"|(lr_)?decay_(style|type)$|lr_policy$|anneal|cosine_)|warm_?up(?!_aware)",
    re.IGNORECASE,
)


def _dialect_of(keys: set[str]) -> Dialect:
    """Return the trainer that these keys belong to.

    The key that names the schedule decides how its value is meant. Any other key alone may be borrowed.
    """
    if axolotl.SIGNS.prove(keys):  # its files hold many of the Trainer's keys too
        return "axolotl"
    for dialect, signs in SIGNS.items():
        names_schedule = signs.schedule_key in keys and "schedule" not in keys
        if names_schedule or signs.prove(keys):
            return dialect
    return "own"


def recognize(config: Mapping[str, Any]) -> Recipe:
    """Read a config as a recipe.

    Keys count by their last part, at any depth. Of two with the same name, the one nearer the top counts.
    """
    flat = dotted.flatten(config)
    keys = {key.split(".")[-1] for key in flat}
    if any("lr_scheduler_kwargs." in key for key in flat):
        keys.add("lr_scheduler_kwargs")
    if (section := deepspeed.section_of(flat)) is not None:
        settings, sources = deepspeed.read(flat, section)
        has_log_warmup = deepspeed.has_log_warmup(flat, section)
        return Recipe(
            "deepspeed",
            keys,
            settings,
            sources,
            native_to={"deepspeed"},
            section=section,
            has_log_warmup=has_log_warmup,
        )
    if torchtune.is_its_config(flat):
        return torchtune.read(flat)
    recipe = Recipe(_dialect_of(keys), keys)
    recipe.has_trainers_defaults = recipe.dialect in SIGNS and SIGNS[recipe.dialect].prove(keys)
    if recipe.dialect != "axolotl":
        recipe.native_to = {dialect for dialect in ("joeynmt", "hf") if _reads_them_all(dialect, keys)}
    _collect(recipe, flat)
    settings = recipe.settings
    warmup = settings.get("warmup_steps")
    if recipe.dialect != "joeynmt" and is_number(warmup) and 0 < warmup < 1:
        settings["warmup_ratio"] = settings.pop("warmup_steps")  # as transformers 5 reads it
    if recipe.dialect == "hf":
        huggingface.interpret(recipe, flat)
    elif recipe.dialect == "joeynmt":
        joeynmt.interpret(recipe, flat)
    elif recipe.dialect == "axolotl":
        axolotl.interpret(recipe, flat)
    recipe.unread = [
        key
        for key, value in flat.items()
        if value and value != "auto" and key not in recipe.sources and _MAY_SHAPE_THE_SCHEDULE.search(key)
    ]
    if "grad_clip" in settings:
        settings["grad_clip"] = settings["grad_clip"] or 0.0
    if "beta1" in settings or "beta2" in settings:
        settings["betas"] = [settings.pop("beta1", 0.9), settings.pop("beta2", 0.999)]
        recipe.sources |= {key: "betas" for key, name in recipe.sources.items() if name.startswith("beta")}
    return recipe


def _collect(recipe: Recipe, flat: dict[str, Any]) -> None:
    """Fill in the settings under our names, with their values as they were written."""
    names = BORROWABLE | NAMES[recipe.dialect]
    for key in sorted(flat, key=lambda key: (not key.startswith("training."), key.count("."))):
        name = names.get(key.split(".")[-1])
        is_unset = flat[key] is None and name != "grad_clip"  # a null there turns clipping off
        if name is None or is_unset or "lr_scheduler_kwargs" in key:
            continue
        earlier = recipe.key_of(name)
        if earlier is None:
            recipe.settings[name] = flat[key]
            recipe.sources[key] = name
        elif name == "learning_rate" and earlier.count(".") == key.count(".") and flat[earlier] != flat[key]:
            raise InputError(f"Both {earlier} and {key} look like the learning rate, so no one schedule can be made.")


def _reads_them_all(dialect: Dialect, keys: set[str]) -> bool:
    foreign = _OURS_ALONE | (set(BORROWABLE) - set(NAMES["own"]) - set(NAMES[dialect]))
    return SIGNS[dialect].suggest(keys) and not keys & foreign
