"""This module knows Axolotl: its config files, and how their schedule differs from the Hugging Face Trainer's."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from tuner.trainers import huggingface
from tuner.trainers.frontend import Config, Frontend
from tuner.trainers.recipe import Recipe, Signs
from tuner.training.schedule import Schedule

_RENAMED = {
    "lr_scheduler_type": "lr_scheduler",
    "per_device_train_batch_size": "micro_batch_size",
    "num_train_epochs": "num_epochs",
}
# These are its names for our keys.
NAMES = {_RENAMED.get(theirs, theirs): ours for theirs, ours in huggingface.NAMES.items()}
NAMES["cosine_min_lr_ratio"] = "lr_decay"
SIGNS = Signs(
    schedule_key="lr_scheduler",
    distinctive={"sequence_len", "sample_packing", "val_set_size", "evals_per_epoch", "saves_per_epoch"},
    common={"base_model", "micro_batch_size"},
    contrary={"schedule", "scheduling", *_RENAMED},
)
_USUAL_WARMUP = 0.03
_LONGEST_USUAL_WARMUP = 100


def interpret(recipe: Recipe, flat: Mapping[str, Any]) -> None:
    """Turn the recipe's settings, which have our names, into what Axolotl makes of their values."""
    settings = recipe.settings
    if recipe.has_trainers_defaults:
        settings.setdefault("schedule", "cosine")
        is_usual = not {"warmup_steps", "warmup_ratio"} & settings.keys()
        if "warmup_steps" in settings:
            settings.pop("warmup_ratio", None)
        elif is_usual:
            settings["warmup_ratio"] = _USUAL_WARMUP
        longest = _LONGEST_USUAL_WARMUP if is_usual else None
        recipe.reshape = functools.partial(_with_its_warmup, settings=settings, longest=longest)
    huggingface.interpret(recipe, flat)


def _with_its_warmup(ours: Schedule, settings: Mapping[str, Any], longest: int | None) -> Schedule:
    """Axolotl rounds a share of the run down, and makes two updates of a warmup of one."""
    warmup = int(settings["warmup_ratio"] * (ours.total or 0)) if "warmup_ratio" in settings else ours.warmup
    warmup = min(warmup, longest or warmup)
    return dataclasses.replace(ours, warmup=2 if warmup == 1 else warmup)


def _how_to_give_a_dev_set(config: Config) -> str | None:
    if config.get("val_set_size") or config.get("test_datasets"):
        return None
    return "Name one under `test_datasets`, or add `val_set_size: 0.05`, which holds out that share."


FRONTEND = Frontend(
    "Axolotl",
    lambda config: (
        "base_model" in config and bool({"datasets", "micro_batch_size", *SIGNS.distinctive} & config.keys())
    ),
    lambda config, path: "axolotl train ${config}",
    _how_to_give_a_dev_set,
    lora_keys={"rank": "lora_r", "alpha": "lora_alpha", "dropout": "lora_dropout", "modules": "lora_target_modules"},
    lora_switch={"adapter": "lora"},
    all_linear={"lora_target_linear": True, "lora_target_modules": None},
    warmup_share_key="warmup_ratio",
    names=_RENAMED,
    defaults={"num_epochs": 1, "lora_dropout": 0.0},
)
