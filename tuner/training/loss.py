"""The loss of a batch, as sums."""

from typing import NamedTuple

import torch


class Loss(NamedTuple):
    smoothed: torch.Tensor
    """What training minimises."""
    true: torch.Tensor
    """Without label smoothing: what perplexity is made of."""


def cross_entropy(logits: torch.Tensor, targets: torch.Tensor, smoothing: float) -> Loss:
    """logits [tokens, vocabulary] and targets [tokens] hold real tokens only."""
    log_probs = logits.float().log_softmax(-1)
    nll = torch.nn.functional.nll_loss(log_probs, targets, reduction="sum")
    if not smoothing:
        return Loss(nll, nll.detach())
    # Label smoothing: the target keeps 1 - smoothing of the probability, and the rest is spread over the vocabulary.
    vocabulary_size = logits.shape[-1]
    smoothed = (1 - smoothing) * nll - smoothing / vocabulary_size * log_probs.sum()
    return Loss(smoothed, nll.detach())
