"""Merges a LoRA checkpoint into a whole model."""

from pathlib import Path

from tuner.files import atomic_folder, link_tree
from tuner.training import tasks
from tuner.training.config import TrainConfig
from tuner.training.pretrained.hub import ADAPTER_CONFIG


def holds_adapters(folder: Path) -> bool:
    return (folder / ADAPTER_CONFIG).exists()


def merge_adapters(config: TrainConfig, folder: Path) -> None:
    """Make the folder a model that needs no peft. The checkpoint that it held moves to `adapter/`.

    Left beside the merged weights, the adapters would be applied a second time wherever peft is installed.
    """
    import torch

    from tuner.training.pretrained.base import forget_weights
    from tuner.training.pretrained.task import PretrainedTask

    # On the CPU and in fp32: the GPU may have had room for the base model only in 16 bits.
    with torch.random.fork_rng(devices=[]):
        task = tasks.build(config, tasks.prepare(config), torch.device("cpu"))
    assert isinstance(task, PretrainedTask)
    forget_weights()  # or memory would hold each adapted layer twice
    task.load(folder)
    with atomic_folder(folder) as draft:
        task.save_merged(draft)
        link_tree(folder, draft / "adapter")
