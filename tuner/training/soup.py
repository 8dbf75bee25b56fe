"""Average the weights of several fine-tunings of one model, and keep each only if the dev set gains.

This is the greedy soup of Wortsman and others (2022), "Model soups". Weights are averaged from file to file, so memory
holds one model and one more tensor meanwhile.

The scratch folder holds two soups and, where hard links cannot reach the store, each run's weights. A soup that is
asked for after the search has ended lacks the confirmation runs, whose checkpoints are deleted by then.
"""

import contextlib
import json
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch

from tuner.files import link_tree, strict_json
from tuner.training.config import TrainConfig
from tuner.training.final_scores import Scorer
from tuner.training.pretrained import hub
from tuner.training.shipping import holds_adapters
from tuner.training.trainer import TRAINERS_FILES


class Soup(NamedTuple):
    folder: Path
    ingredients: list[Path]
    """The checkpoints that it averages. The first is the winner's."""
    dev: float
    dev_unguarded: float | None = None


def can_be_mixed(first: TrainConfig, second: TrainConfig) -> bool:
    """Whether two configs train the same weights of the same model, on the same data."""

    def lineage(config: TrainConfig) -> tuple[Any, ...]:
        adapted = config.lora and (config.lora.modules or "all")
        return config.source, adapted, [getattr(config, key, None) for key in ("data", "language", "freeze_encoder")]

    return lineage(first) == lineage(second)


def greedy_soup(
    config: TrainConfig,
    winner: Soup,
    candidates: Iterable[Path],
    scratch: Path,
    is_allowed: Callable[[dict[str, float]], bool] | None = None,
) -> Soup:
    """Try each candidate in turn. Return `winner`, a soup of one, if none could be added.

    `is_allowed` judges a soup by its figures on the dev set.
    """
    best = winner
    for index, candidate in enumerate(candidates):
        ingredients = [*best.ingredients, candidate]
        folder = scratch / f"soup_{index}"
        if not _have_the_same_tensors(winner.folder, candidate):
            continue
        average(ingredients, folder)
        better = _soup_if_better(config, folder, ingredients, best.dev, is_allowed)
        loser = best.folder if better else folder
        best = better or best
        if loser != winner.folder:
            shutil.rmtree(loser)
    return best


def _soup_if_better(
    config: TrainConfig,
    folder: Path,
    ingredients: list[Path],
    to_beat: float,
    is_allowed: Callable[[dict[str, float]], bool] | None,
) -> Soup | None:
    scorer = Scorer(config, folder)
    dev = scorer.dev_by_example().score
    is_better = config.goal.cost(dev) < config.goal.cost(to_beat)
    if not is_better:
        return None
    if is_allowed and not is_allowed(scorer.figures("dev")):
        return None
    return Soup(folder, ingredients, dev, scorer.unguarded("dev", dev))


def _weight_files(checkpoint: Path) -> list[str]:
    return sorted(path.name for path in checkpoint.glob("*.safetensors") if not path.match(TRAINERS_FILES))


def _is_factor(name: str) -> bool:
    return ".lora_A." in name or ".lora_B." in name


def _have_the_same_tensors(first: Path, second: Path) -> bool:
    def shapes(checkpoint: Path) -> dict[tuple[str, str], list[int] | None]:
        found = {}
        for file in _weight_files(checkpoint):
            with safetensors.safe_open(checkpoint / file, "pt") as tensors:
                for name in tensors.keys():  # noqa: SIM118
                    found[file, name] = None if _is_factor(name) else tensors.get_slice(name).get_shape()
        return found

    return shapes(first) == shapes(second)


def average(checkpoints: Sequence[Path], folder: Path) -> None:
    """Write the mean of the checkpoints' weights into a new folder, with the first one's settings and tokenizer.

    For LoRA it is the mean of the adapters' products. That is exactly one adapter with all their factors side by side.
    """
    first = checkpoints[0]
    link_tree(first, folder, without=["*.safetensors", TRAINERS_FILES, hub.ADAPTER_CONFIG])
    scales: list[float] = []
    if holds_adapters(first):
        settings = [json.loads((checkpoint / hub.ADAPTER_CONFIG).read_bytes()) for checkpoint in checkpoints]
        scales = [each["lora_alpha"] / each["r"] / len(checkpoints) for each in settings]
        rank = sum(each["r"] for each in settings)
        (folder / hub.ADAPTER_CONFIG).write_text(strict_json(settings[0] | {"r": rank, "lora_alpha": rank}))
    for file in _weight_files(first):
        with contextlib.ExitStack() as stack:
            opened = [stack.enter_context(safetensors.safe_open(path / file, "pt")) for path in checkpoints]
            names = opened[0].keys()
            mixed = {name: _mixed(name, (each.get_tensor(name) for each in opened), scales) for name in names}
            safetensors.torch.save_file(mixed, folder / file, opened[0].metadata())


def _mixed(name: str, tensors: Iterable[torch.Tensor], scales: Sequence[float]) -> torch.Tensor:
    if ".lora_A." in name:  # [rank, inputs]
        return torch.cat(list(tensors), dim=0)
    if ".lora_B." in name:  # [outputs, rank]
        return torch.cat([scale * tensor for scale, tensor in zip(scales, tensors, strict=True)], dim=1)
    remaining = iter(tensors)
    mean = next(remaining).clone()
    if mean.is_floating_point():  # a running mean leaves frozen weights exactly as they are
        for count, tensor in enumerate(remaining, 2):
            mean.lerp_(tensor, 1 / count)
    return mean
