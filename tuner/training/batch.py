"""Hold a batch of examples as tensors, and move batches to the device."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch

from tuner.training.plan import Indices

IGNORED = -100
_AHEAD = 2  # batches that are being made while the device works on one


@dataclass(frozen=True)
class Batch:
    split: str
    indices: Indices
    tensors: dict[str, torch.Tensor]
    parts: tuple["Batch", ...] = ()
    """Examples whose inputs differ in shape come in parts, each with its own tensors."""

    def __getitem__(self, name: str) -> torch.Tensor:
        return self.tensors[name]

    def map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Batch":
        tensors = {name: change(tensor) for name, tensor in self.tensors.items()}
        return replace(self, tensors=tensors, parts=tuple(part.map(change) for part in self.parts))


Collate = Callable[[Indices], Batch]
"""A function that makes a batch. It may run in another thread, so it must not draw random numbers or use the model."""


def load_batches(collate: Collate, groups: Iterable[Indices], device: torch.device) -> Iterator[Batch]:
    """Yield batches on the device. For a GPU, a thread makes them ahead in pinned memory, so copies need no wait."""
    if device.type != "cuda":  # the thread would only take its time from training
        yield from map(collate, groups)
        return

    def pinned(indices: Indices) -> Batch:
        with torch.cuda.device(device):  # a new thread would start on the first GPU
            return collate(indices).map(torch.Tensor.pin_memory)

    def sent(made: Future[Batch]) -> Batch:
        return made.result().map(lambda tensor: tensor.to(device, non_blocking=True))

    with ThreadPoolExecutor(1) as thread:
        ahead: deque[Future[Batch]] = deque()
        for indices in groups:
            ahead.append(thread.submit(pinned, indices))
            if len(ahead) > _AHEAD:
                yield sent(ahead.popleft())
        yield from map(sent, ahead)


def padded(rows: Sequence[Sequence[int] | np.ndarray], fill: int) -> torch.Tensor:
    """Return the rows as a [rows, longest] tensor, padded on the right."""
    table = np.full((len(rows), max(map(len, rows))), fill, dtype=np.int64)
    for index, row in enumerate(rows):
        table[index, : len(row)] = row
    return torch.from_numpy(table)


def real_targets(rows: Sequence[Sequence[int] | np.ndarray]) -> dict[str, torch.Tensor]:
    """Return the `targets` that are not IGNORED, and their `positions` in the flattened padded rows.

    Picking them by a mask on the device would mean waiting for it, to learn how many there are.
    """
    flat = padded(rows, IGNORED).flatten()
    positions = (flat != IGNORED).nonzero().flatten()
    return {"positions": positions, "targets": flat[positions]}
