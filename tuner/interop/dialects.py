"""Each trainer's names for the keys of a schedule, and how to tell whose config this is."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Literal

from tuner.training.config import ClipConfig
from tuner.training.schedule import ScheduleConfig

Dialect = Literal["own", "hf", "joeynmt", "deepspeed"]
SCHEDULE_KEYS = frozenset(ScheduleConfig.model_fields)

_COMMON = {"learning_rate": "learning_rate", "lr": "learning_rate", "weight_decay": "weight_decay"}
_OWN = {*SCHEDULE_KEYS, *ClipConfig.model_fields, "betas", "eps", "label_smoothing", "optimizer", "max_steps"}
_OWN |= {"batch_size", "batch_type", "accumulate", "stop_at_min_lr", "param_groups", "normalize_loss", "width"}
_OWN |= {"precision", "average_weights", "gradient_checkpointing"}
# Each trainer's name for a key, and ours.
NAMES: dict[Dialect, dict[str, str]] = {
    "own": _COMMON | {name: name for name in _OWN},
    "hf": _COMMON
    | {
        "lr_scheduler_type": "schedule",
        "warmup_steps": "warmup_steps",
        "warmup_ratio": "warmup_ratio",
        "max_grad_norm": "grad_clip",
        "adam_beta1": "beta1",
        "adam_beta2": "beta2",
        "adam_epsilon": "eps",
        "label_smoothing_factor": "label_smoothing",
        "per_device_train_batch_size": "batch_size",
        "gradient_accumulation_steps": "accumulate",
        "max_steps": "max_steps",
    },
    "joeynmt": _COMMON
    | {
        "scheduling": "schedule",
        "learning_rate_warmup": "warmup_steps",
        "learning_rate_factor": "noam_factor",
        "decrease_factor": "lr_decay",
        "patience": "lr_decay_patience",
        "clip_grad_norm": "grad_clip",
        "clip_grad_val": "grad_clip_value",
        "adam_betas": "betas",
        "label_smoothing": "label_smoothing",
        "optimizer": "optimizer",
        "batch_size": "batch_size",
        "batch_type": "batch_type",
        "batch_multiplier": "accumulate",
        "updates": "max_steps",
    },
}
# A home-made trainer borrows names from anywhere. These mean the same in any config.
BORROWABLE = {
    key: ours for names in NAMES.values() for key, ours in names.items() if key not in ("patience", "updates")
}
OURS_ALONE = _OWN - {*NAMES["hf"], *NAMES["joeynmt"], "width", "precision", "gradient_checkpointing"}


@dataclass(frozen=True)
class Signs:
    """The keys that point to one trainer."""

    schedule_key: str
    distinctive: Set[str]
    common: Set[str]
    """Home-made trainers have them too, so they count only beside a distinctive one."""
    contrary: Set[str]
    """That trainer has other names for these."""

    def suggest(self, keys: Set[str]) -> bool:
        return bool(keys & {self.schedule_key, *self.distinctive}) and not keys & self.contrary

    def prove(self, keys: Set[str]) -> bool:
        """One key alone may be borrowed."""
        return self.suggest(keys) and len(keys & {self.schedule_key, *self.distinctive, *self.common}) >= 2


SIGNS: dict[Dialect, Signs] = {
    "joeynmt": Signs(
        schedule_key="scheduling",
        distinctive={
            *("learning_rate_warmup", "learning_rate_factor", "learning_rate_min", "decrease_factor"),
            *("batch_multiplier", "early_stopping_metric", "validation_freq"),
        },
        common=set(),
        contrary={"schedule", "lr_scheduler_type", "warmup_steps", "warmup_ratio"},
    ),
    "hf": Signs(
        schedule_key="lr_scheduler_type",
        distinctive={
            *("per_device_train_batch_size", "per_device_eval_batch_size", "num_train_epochs"),
            *("label_smoothing_factor", "eval_strategy", "evaluation_strategy", "save_strategy", "logging_strategy"),
            *("lr_scheduler_kwargs", "load_best_model_at_end", "metric_for_best_model", "predict_with_generate"),
        },
        common={
            *("max_grad_norm", "gradient_accumulation_steps", "adam_beta1", "adam_beta2", "adam_epsilon"),
            *("output_dir", "logging_steps", "save_steps", "eval_steps"),
        },
        contrary={"schedule", "scheduling"},
    ),
}
