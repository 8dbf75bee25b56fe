"""What a task is to the loop, and the list of tasks.

A task is a package with two modules. `data` has `Config` and `prepare(config, thorough)`, and imports no torch;
`task` has `build(config, data)`.
"""

from __future__ import annotations

import functools
import importlib
import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

from tuner.errors import SettingError, suggest
from tuner.space.document import validate
from tuner.training.config import TrainConfig
from tuner.training.plan import Indices

if TYPE_CHECKING:
    import torch

    from tuner.training.loss import Loss

NAMES = ("seq2seq", "asr", "lm")
SCRATCH_VARIABLE = "TUNER_SCRATCH"


@dataclass(kw_only=True)
class Split:
    lengths: Indices
    """The size of each example, by which batches are sorted and `batch_type: tokens` counts."""
    tokens: Indices
    """How many tokens of each example are predicted."""
    references: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class Data:
    splits: Mapping[str, Split]
    width: int
    """Of the model, for the noam schedule."""
    has_perplexity: bool = True
    normalize: Callable[[str], str] = str
    """Applied to references and hypotheses before scoring."""
    notes: list[str] = field(default_factory=list)

    def describe(self) -> str:
        """So that a header or a title that was read as data can be noticed."""
        sizes = ", ".join(f"{len(split.tokens):,} {name}" for name, split in self.splits.items())
        references = self.splits["train"].references
        first = f" The first target is {references[0]!r:.80}." if references else ""
        return f"Examples: {sizes}.{first}"


class Task(Protocol):
    @property
    def model(self) -> torch.nn.Module: ...

    def loss(self, split: str, batch: Indices, smoothing: float) -> Loss: ...

    def evaluate(self, split: str, batch: Indices, beam: int) -> tuple[float, list[str]]:
        """The summed loss, and a hypothesis for each example if the task decodes."""

    def save(self, folder: Path) -> None: ...

    def load(self, folder: Path) -> None: ...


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
    return _module(config.task, "data").prepare(config, thorough)


def build(config: TrainConfig, data: Data) -> Task:
    return _module(config.task, "task").build(config, data)


def stamp(*paths: str | None) -> tuple[Any, ...]:
    """Part of a cache key that changes when the files do."""
    stats = [os.stat(path) for path in paths if path and os.path.exists(path)]
    return tuple((stat.st_size, stat.st_mtime_ns) for stat in stats)


def scratch_folder() -> Path:
    """For caches and drafts. The workers of a search on one machine share it, and it goes when they end."""
    return Path(os.environ.get(SCRATCH_VARIABLE) or _own_scratch().name)


@functools.cache
def _own_scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tuner-")
