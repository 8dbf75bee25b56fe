"""Compute the loss of a batch as a sum over tokens."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

_MOST_LOGITS = 2**25  # at once. Each takes about 12 bytes on its way to the loss and back.


class Loss(NamedTuple):
    smoothed: torch.Tensor
    """The loss with label smoothing, which training minimises."""
    true: torch.Tensor
    """The loss without label smoothing, from which perplexity is computed."""


def cross_entropy(logits: torch.Tensor, targets: torch.Tensor, smoothing: float) -> Loss:
    """Sum the cross-entropy of logits [tokens, vocabulary] and targets [tokens], which hold no padding."""
    log_probs = logits.float().log_softmax(-1)
    nll = torch.nn.functional.nll_loss(log_probs, targets, reduction="sum")
    if not smoothing:
        return Loss(nll, nll.detach())
    # Label smoothing: the target keeps 1 - smoothing of the probability, and the rest is spread over the vocabulary.
    vocabulary_size = logits.shape[-1]
    smoothed = (1 - smoothing) * nll - smoothing / vocabulary_size * log_probs.sum()
    return Loss(smoothed, nll.detach())


def total(losses: Iterable[Loss]) -> Loss:
    smoothed, true = zip(*losses, strict=True)
    return Loss(torch.stack(smoothed).sum(), torch.stack(true).sum())


def tokens_per_chunk(vocabulary_size: int) -> int:
    return max(1, _MOST_LOGITS // vocabulary_size)


def chunked_cross_entropy(
    output_layer: Callable[[torch.Tensor], torch.Tensor],
    vocabulary_size: int,
    hidden: torch.Tensor,
    targets: torch.Tensor,
    smoothing: float,
) -> Loss:
    """Sum the cross-entropy of hidden states [tokens, width], with the logits of only one chunk in memory at a time.

    If there are several chunks, the backward pass computes each one's logits again.
    """

    def loss_of(states: torch.Tensor, their_targets: torch.Tensor) -> Loss:
        return cross_entropy(output_layer(states), their_targets, smoothing)

    size = tokens_per_chunk(vocabulary_size)
    if len(targets) <= size:
        return loss_of(hidden, targets)
    chunks = zip(hidden.split(size), targets.split(size), strict=True)
    return total(checkpoint(loss_of, *chunk, use_reentrant=False) for chunk in chunks)
