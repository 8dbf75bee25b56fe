"""Computes the loss of a batch as a sum over tokens."""

from typing import NamedTuple

import torch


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
