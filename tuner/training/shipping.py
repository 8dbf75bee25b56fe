"""Turns a checkpoint into the model that users take away: one that needs no peft, with Whisper's whole window."""

from __future__ import annotations

import gc
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.files import atomic_folder, link_tree
from tuner.training import tasks
from tuner.training.config import TrainConfig
from tuner.training.pretrained import hub

if TYPE_CHECKING:
    import torch


def holds_adapters(folder: Path) -> bool:
    return (folder / hub.ADAPTER_CONFIG).exists()


def is_unfinished(config: Mapping[str, Any], folder: Path) -> bool:
    """Say whether the folder holds adapters alone, or a Whisper that formats 1 and 2 saved with the short window."""
    if holds_adapters(folder):
        return True
    if not (config.get("short_window") and folder.is_dir()):
        return False
    source = config.get("init_from") or config["model"]
    saved, own = (hub.read_config(model)["max_source_positions"] for model in (str(folder), source))
    return saved < own


def opened(config: TrainConfig, checkpoint: Path | None, device: torch.device) -> tasks.Task:
    """Return the checkpoint's model as users will get it, or the untuned one. It takes no more memory than a trial."""
    from tuner.training.trainer import seed_all

    gc.collect()  # the model before this one
    if checkpoint and config.lora:  # a soup has the ranks of all its runs
        saved = hub.read_json(str(checkpoint), hub.ADAPTER_CONFIG) or {}
        lora = config.lora.model_copy(update={"rank": saved["r"], "alpha": saved["lora_alpha"]})
        config = config.model_copy(update={"lora": lora})
    data = tasks.prepare(config)
    seed_all(config.seed)  # for a layer that the pretrained model lacks
    task = tasks.build(config, data, device)
    if checkpoint:
        task.load_to_ship(checkpoint)
    return task


def finish(config: TrainConfig, folder: Path) -> None:
    """Write the whole model into an unfinished folder, in the base model's number format if it is merged from adapters.

    These move to `adapter/`. Beside the merged weights, they would be applied a second time wherever peft is installed.
    """
    import torch

    has_adapters = holds_adapters(folder)
    as_stored = {"precision": hub.stored_precision(str(config.source))}
    with torch.random.fork_rng(devices=[]):
        task = opened(
            config.model_copy(update=as_stored if has_adapters else {"lora": None}), folder, torch.device("cpu")
        )
    with atomic_folder(folder) as draft:
        task.save(draft)
        if has_adapters:
            link_tree(folder, draft / "adapter")
        else:
            link_tree(folder, draft, without={path.name for path in draft.iterdir()})
