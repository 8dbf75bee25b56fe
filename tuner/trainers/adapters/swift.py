"""Adapt ms-swift: the config files of its command line, as in `swift sft sft.yaml`."""

from pathlib import Path
from typing import Any

from tuner.trainers.adapters.base import Match, OwnKeys, Trainer, top_keys
from tuner.trainers.frontend import Frontend, evaluation_settings
from tuner.trainers.recipe import Config

_DISTINCTIVE = {"tuner_type", "train_type", "split_dataset_ratio", "rlhf_type"}


def _match(flat: Config) -> Match:
    keys = top_keys(flat)
    return Match.FILE if {"model", "dataset"} <= keys and keys & _DISTINCTIVE else Match.NONE


def _command(config: Config, path: Path) -> str:
    return f"swift {'rlhf' if 'rlhf_type' in config else 'sft'} ${{config}}"


def _missing_dev_set(config: Config) -> str | None:
    if config.get("split_dataset_ratio") or config.get("val_dataset"):
        return None
    return "Name one as `val_dataset`, or add `split_dataset_ratio: 0.05`, which holds out that share."


def _evaluation_settings(config: Config) -> dict[str, Any]:
    """Return when a run evaluates, which is whenever it saves unless the file says otherwise."""
    as_it_saves = {"eval_strategy": config.get("save_strategy", "steps"), "eval_steps": config.get("save_steps", 500)}
    return evaluation_settings({**as_it_saves, **config})


def _default_rate(config: Config, command: str) -> float:
    return 1e-5 if config.get("tuner_type", config.get("train_type")) == "full" else 1e-4


_FRONTEND = Frontend(
    default_rate=_default_rate,
    warmup_share_key="warmup_ratio",
    evaluation_settings=_evaluation_settings,
    missing_dev_set=_missing_dev_set,
    takes_all_gpus=False,
)
ADAPTER = Trainer(
    "ms-swift",
    _match,
    own_keys=lambda config: OwnKeys(),
    command=_command,
    starter=_FRONTEND.starter,
    frontend=_FRONTEND,
)
