"""The loss of a batch, as sums."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

IGNORED = -100


class Loss(NamedTuple):
    smoothed: torch.Tensor
    """What training minimises."""
    true: torch.Tensor
    """Without label smoothing: what perplexity is made of."""


def cross_entropy(logits: torch.Tensor, targets: torch.Tensor, smoothing: float) -> Loss:
    """logits [tokens, vocabulary] and targets [tokens] hold real tokens only."""
    log_probs = logits.float().log_softmax(-1)
    true = torch.nn.functional.nll_loss(log_probs, targets, reduction="sum")
    if not smoothing:
        return Loss(true, true.detach())
    return Loss((1 - smoothing) * true - smoothing / logits.shape[-1] * log_probs.sum(), true.detach())


def padded(rows: Sequence[Sequence[int] | np.ndarray], fill: int, device: torch.device) -> torch.Tensor:
    """[rows, longest], filled on the right."""
    table = np.full((len(rows), max(map(len, rows))), fill, dtype=np.int64)
    for index, row in enumerate(rows):
        table[index, : len(row)] = row
    return torch.from_numpy(table).to(device)
