"""Adapt Axolotl: its config files, and how their schedule differs from the Hugging Face Trainer's."""

import dataclasses
import functools
from typing import Any

from tuner.trainers.adapters import huggingface
from tuner.trainers.adapters.base import Match, OwnKeys, Signs, Trainer, top_keys
from tuner.trainers.frontend import Frontend, eval_strategy, evaluation_settings
from tuner.trainers.recipe import Config, Recipe, key_names, read_by_names
from tuner.training.schedule import Schedule

_RENAMED = {
    "lr_scheduler_type": "lr_scheduler",
    "per_device_train_batch_size": "micro_batch_size",
    "num_train_epochs": "num_epochs",
}
_NAMES = {_RENAMED.get(theirs, theirs): ours for theirs, ours in huggingface.NAMES.items()}
_NAMES["cosine_min_lr_ratio"] = "lr_decay"
_SIGNS = Signs(
    schedule_key="lr_scheduler",
    distinctive={"sequence_len", "sample_packing", "val_set_size", "evals_per_epoch", "saves_per_epoch"},
    common={"base_model", "micro_batch_size"},
    contrary={"schedule", "scheduling", *_RENAMED},
    rival_schedule_keys={"schedule", "scheduling", "lr_scheduler_type"},
)
_DEFAULT_WARMUP = 0.03
_LONGEST_DEFAULT_WARMUP = 100


def _match(flat: Config) -> Match:
    match = _SIGNS.match(key_names(flat))
    keys = top_keys(flat)
    if "base_model" in keys and keys & {"datasets", "micro_batch_size", *_SIGNS.distinctive}:
        match |= Match.FILE
    return match


def _interpret(recipe: Recipe, flat: Config) -> None:
    """Turn the recipe's settings, which have our names, into what Axolotl makes of their values."""
    recipe.read_warmup_share()
    settings = recipe.settings
    if _SIGNS.prove(key_names(flat)):
        settings.setdefault("schedule", "cosine")
        longest = None
        if "warmup_steps" in settings:
            settings.pop("warmup_ratio", None)
        elif "warmup_ratio" not in settings:
            settings["warmup_ratio"] = _DEFAULT_WARMUP
            longest = _LONGEST_DEFAULT_WARMUP
        recipe.reshape = functools.partial(_with_its_warmup, settings=settings, longest=longest)
    huggingface.interpret(recipe, flat, _SIGNS)


def _with_its_warmup(ours: Schedule, settings: Config, longest: int | None) -> Schedule:
    """Round a share of the run down, and make two updates of a warmup of one, as Axolotl does."""
    warmup = int(settings["warmup_ratio"] * (ours.total or 0)) if "warmup_ratio" in settings else ours.warmup
    warmup = min(warmup, longest or warmup)
    return dataclasses.replace(ours, warmup=2 if warmup == 1 else warmup)


def _evaluation_settings(config: Config) -> dict[str, Any]:
    """Return when a run evaluates and saves. Axolotl evaluates wherever it has a dev set."""
    settings = evaluation_settings(config)
    if per_pass := config.get("evals_per_epoch"):
        settings["eval_steps"] = min(0.999, 1 / (per_pass * config.get("num_epochs", 1)))
    if "eval_steps" in settings:
        return settings | {"eval_strategy": "steps"}
    return settings | {"eval_strategy": eval_strategy(config) or "epoch"}


def _missing_dev_set(config: Config) -> str | None:
    if config.get("val_set_size") or config.get("test_datasets"):
        return None
    return "Name one under `test_datasets`, or add `val_set_size: 0.05`, which holds out that share."


_FRONTEND = Frontend(
    names=_RENAMED,
    defaults={"num_epochs": 1, "lora_dropout": 0.0},
    warmup_share_key="warmup_ratio",
    has_default_warmup=True,
    evaluation_settings=_evaluation_settings,
    missing_dev_set=_missing_dev_set,
    lora_keys={"rank": "lora_r", "alpha": "lora_alpha", "dropout": "lora_dropout", "modules": "lora_target_modules"},
    lora_switch={"adapter": "lora"},
    all_linear={"lora_target_linear": True, "lora_target_modules": None},
)
ADAPTER = Trainer(
    "Axolotl",
    _match,
    own_keys=lambda config: OwnKeys(),
    command=lambda config, path: "axolotl train ${config}",
    starter=_FRONTEND.starter,
    frontend=_FRONTEND,
    read_recipe=functools.partial(read_by_names, _NAMES, _interpret),
)
