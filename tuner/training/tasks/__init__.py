"""Define the interface between the training loop and a task, and list the tasks.

A task is a package with two modules. `data` has `Config` and `prepare(config, thorough)`, and imports no torch;
`task` has `build(config, data, device)`.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tuner.errors import SettingError, suggest
from tuner.space.document import validate
from tuner.training.config import TrainConfig
from tuner.training.plan import Indices

if TYPE_CHECKING:
    import torch

    from tuner.training.batch import Batch, Collate
    from tuner.training.loops import Hypothesis
    from tuner.training.loss import Loss

NAMES = ("seq2seq", "asr", "lm")


@dataclass(kw_only=True)
class Split:
    lengths: Indices
    """The size of each example, by which batches are sorted and `batch_type: tokens` counts."""
    tokens: Indices
    """The number of predicted tokens in each example."""
    references: list[str] = field(default_factory=list)
    """The target texts. The training split needs only its first."""
    rows: int | None = None
    """The number of rows that were read, or None where each row is one example."""


@dataclass(kw_only=True)
class Data:
    splits: Mapping[str, Split]
    width: int
    """The model's hidden size, for the noam schedule."""
    is_pretrained: bool
    has_perplexity: bool = True
    validated_on: str = "dev"
    """The split that each epoch is scored on."""
    normalize: Callable[[str], str] = str
    """The function that is applied to references and hypotheses before scoring."""
    notes: list[str] = field(default_factory=list)
    recordings: list[Path] = field(default_factory=list)
    """The files that were read besides those that the config names."""

    def examples_as_seen(self) -> list[tuple[str, str]]:
        """Return the first training example of each kind as the model will see it, each after its place."""
        raise NotImplementedError

    def describe(self) -> str:
        """Summarise the splits, so that the user can notice a header or a title that was read as data."""
        sizes = ", ".join(f"{len(split.tokens):,} {name}" for name, split in self.splits.items())
        train = self.splits["train"]
        dev = self.splits["dev"]
        sentences = [f"Examples: {sizes}."]
        if train.references:
            sentences.append(f"The first target is {train.references[0]!r:.80}.")
        has_same_lengths = len(dev.tokens) > 1 and np.array_equal(train.lengths, dev.lengths)
        if has_same_lengths and train.references[:1] == dev.references[:1]:
            sentences.append("The dev set seems to be the training set.")
        return " ".join(sentences)


def in_the_loss(text: str) -> str:
    return f"[[{text}]]"


class Task(Protocol):
    @property
    def model(self) -> torch.nn.Module: ...

    def collator(self, split: str) -> Collate:
        """Return the function that makes the split's batches. This call may fill a cache."""

    def loss(self, batch: Batch, smoothing: float) -> Loss: ...

    def evaluate(self, batch: Batch, beam: int, stop_loops: bool) -> tuple[torch.Tensor, list[Hypothesis]]:
        """Return the summed loss, and a hypothesis for each example if the task decodes."""

    def save(self, folder: Path) -> None: ...

    def load(self, folder: Path) -> None: ...

    def load_to_ship(self, folder: Path) -> None:
        """Load a checkpoint as users will get it, with any adapters merged. The task cannot train on after this."""


def _module(name: Any, part: str) -> ModuleType:
    if name not in NAMES:
        problem = "is missing." if name is None else f"'{name}' is not a built-in task."
        raise SettingError(("task",), f"{problem} {suggest(name, NAMES)}")
    return importlib.import_module(f"{__name__}.{name}.{part}")


def parse(config: Mapping[str, Any]) -> TrainConfig:
    return validate(_module(config.get("task"), "data").Config, config)


def defaults(name: str, keys: set[str]) -> dict[str, Any]:
    return _module(name, "data").Config.model_construct().model_dump(mode="json", include=keys)


def prepare(config: TrainConfig, thorough: bool = False) -> Data:
    """Read and check the data. A process keeps what it read for its next trials.

    `thorough` adds the checks that are too slow to repeat in every worker.
    """
    data = _module(config.task, "data").prepare(config, thorough)
    if thorough and data.splits["dev"].references:
        from tuner.training import scoring

        references = [data.normalize(text) for text in data.splits["dev"].references]
        return replace(data, notes=[*data.notes, *scoring.notes(config, references)])
    return data


def build(config: TrainConfig, data: Data, device: torch.device) -> Task:
    return _module(config.task, "task").build(config, data, device)


def check_model(config: TrainConfig, data: Data) -> None:
    """Refuse settings that do not fit the model. It is built without weights, so its size does not matter."""
    if not config.param_groups and not data.is_pretrained:
        return
    import torch

    from tuner.training.optimizer import group_parameters

    with torch.random.fork_rng(devices=[]):
        group_parameters(build(config, data, torch.device("meta")).model, config.param_groups)
