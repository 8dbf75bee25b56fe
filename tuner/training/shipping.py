"""This module turns a checkpoint into the model that users take away: one that needs no peft,
with Whisper's whole window.
"""

from __future__ import annotations

import functools
import gc
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.files import atomic_folder, link_tree, set_aside
from tuner.published import Published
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


def finish_published(published: Published, config: Mapping[str, Any], say: Callable[[str], None]) -> None:
    """Finish a published model, if it needs that and has no changes of the user's."""
    folder = published.path
    if not is_unfinished(config, folder):
        return
    job = "merging the adapters into a whole model" if holds_adapters(folder) else "giving Whisper its whole window"
    if published.is_edited() and (folder / "adapter").is_dir() and (aside := set_aside(folder)):
        # Format 2 merged these adapters and kept no fingerprints of the result, so an edit cannot be told from it.
        say(f"Note: {folder} as it was is now {aside.name}, as it may hold changes of yours.")
        with atomic_folder(folder) as draft:
            shutil.copytree(aside, draft, dirs_exist_ok=True)
    elif published.is_edited():
        say(f"Note: {folder} has changes of yours, so tuner is not {job}.")
        return
    say(f"{job[0].upper()}{job[1:]}, in {folder}")
    published.transform(functools.partial(finish, tasks.parse(config)))
