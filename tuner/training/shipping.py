"""Turn a checkpoint into the model that users take away: one that needs no peft.

Merging takes main memory for one whole model. It rounds the weights of a 16-bit model, whose final scores can then
differ a little from its trial's.
"""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.files import atomic_folder, link_tree
from tuner.published import Published
from tuner.training import tasks
from tuner.training.config import TrainConfig
from tuner.training.pretrained import hub

if TYPE_CHECKING:
    import torch


def holds_adapters(folder: Path) -> bool:
    return (folder / hub.ADAPTER_CONFIG).exists()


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
    """Merge a folder's adapters into a whole model, in the base model's number format.

    The adapters move to `adapter/`. Beside the merged weights, peft would apply them a second time.
    """
    import torch

    as_stored = {"precision": hub.stored_precision(str(config.source))}
    with torch.random.fork_rng(devices=[]):
        task = opened(config.model_copy(update=as_stored), folder, torch.device("cpu"))
    with atomic_folder(folder) as draft:
        task.save(draft)
        link_tree(folder, draft / "adapter")


def finish_published(published: Published, config: Mapping[str, Any], say: Callable[[str], None]) -> None:
    """Merge a published model that holds adapters alone, unless it has changes of the user's."""
    folder = published.path
    if not holds_adapters(folder):
        return
    if published.is_edited():
        say(f"Note: {folder} has changes of yours, so tuner is not merging the adapters into a whole model.")
        return
    say(f"Merging the adapters into a whole model, in {folder}")
    published.transform(functools.partial(finish, tasks.parse(config)))
