"""This module knows the keys of a torchtune recipe's config."""

from collections.abc import Mapping
from typing import Any

from tuner.trainers.recipe import Recipe

_NAMES = {
    "optimizer.lr": "learning_rate",
    "optimizer.weight_decay": "weight_decay",
    "optimizer.betas": "betas",
    "optimizer.eps": "eps",
    "lr_scheduler._component_": "schedule",
    "lr_scheduler.num_warmup_steps": "warmup_steps",
    "clip_grad_norm": "grad_clip",
    "batch_size": "batch_size",
    "gradient_accumulation_steps": "accumulate",
}


def is_its_config(flat: Mapping[str, Any]) -> bool:
    return any(key.endswith("_component_") for key in flat)


def read(flat: Mapping[str, Any]) -> Recipe:
    sources = {key: ours for key, ours in _NAMES.items() if flat.get(key) is not None}
    settings = {ours: flat[key] for key, ours in sources.items()}
    name = str(settings.get("schedule", "constant"))
    is_plain_cosine = (
        name.endswith(".get_cosine_schedule_with_warmup") and flat.get("lr_scheduler.num_cycles", 0.5) == 0.5
    )
    settings["schedule"] = "cosine" if is_plain_cosine else name
    settings.setdefault("grad_clip", 0.0)
    unread = [
        key for key in flat if key.startswith("lr_scheduler.") and key not in (*sources, "lr_scheduler.num_cycles")
    ]
    return Recipe("torchtune", {key.split(".")[-1] for key in flat}, settings, sources, unread=unread)
