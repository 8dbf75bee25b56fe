"""Adapt torchtune: the keys of a recipe's config."""

from tuner.trainers.adapters.base import Match, OwnKeys, Trainer
from tuner.trainers.recipe import Config, Names, Recipe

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
_CYCLES = "lr_scheduler.num_cycles"


def _match(flat: Config) -> Match:
    has_components = any(key.endswith("_component_") for key in flat)
    return Match.FILE | Match.KEYS if has_components else Match.NONE


def _read_recipe(flat: Config, lent: Names) -> Recipe:
    sources = {key: ours for key, ours in _NAMES.items() if flat.get(key) is not None}
    settings = {ours: flat[key] for key, ours in sources.items()}
    name = str(settings.get("schedule", "constant"))
    is_plain_cosine = name.endswith(".get_cosine_schedule_with_warmup") and flat.get(_CYCLES, 0.5) == 0.5
    settings["schedule"] = "cosine" if is_plain_cosine else name
    settings.setdefault("grad_clip", 0.0)
    unread = [key for key in flat if key.startswith("lr_scheduler.") and key not in (*sources, _CYCLES)]
    return Recipe(settings, sources, unread)


ADAPTER = Trainer(
    "torchtune",
    _match,
    own_keys=lambda config: OwnKeys(
        more_folders=("checkpointer.output_dir", "metric_logger.log_dir", "profiler.output_dir")
    ),
    read_recipe=_read_recipe,
)
