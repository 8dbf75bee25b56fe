"""Decode by greedy or beam search.

Each sentence has its own length limit, so its batch changes nothing.
"""

import math

import torch
from torch import Tensor

from tuner.training.loops import LoopGuard
from tuner.training.tasks.seq2seq.scratch.model import Memory, Transformer
from tuner.training.tasks.seq2seq.scratch.units import END, PAD, START


def _next_scores(model: Transformer, last: Tensor, memory: Memory) -> Tensor:
    logits = model.logits(model.decode(last[:, None], memory)[:, 0]).float()
    logits[:, [PAD, START]] = -math.inf
    return logits


def _trimmed(tokens: list[int]) -> list[int]:
    return tokens[: tokens.index(END)] if END in tokens else tokens


def greedy(model: Transformer, memory: Memory, limits: Tensor, guard: LoopGuard) -> list[list[int]]:
    output = limits.new_full((len(limits), int(limits.max())), END)
    rows = torch.arange(len(limits), device=limits.device)  # the sentences that are not finished
    last = torch.full_like(rows, START)
    for position in range(output.shape[1]):
        last = _next_scores(model, last, memory).argmax(-1)
        output[rows, position] = last
        unfinished = (last != END) & (limits[rows] > position + 1)
        if guard.is_due(position + 1):
            unfinished &= ~unfinished.new_tensor(guard.are_looping(output[rows, : position + 1].tolist()))
        if not unfinished.any():
            break
        if not unfinished.all():
            rows = rows[unfinished]
            last = last[unfinished]
            memory = memory.select(unfinished)
    return [_trimmed(tokens) for tokens in output.tolist()]


def beam_search(model: Transformer, memory: Memory, limits: Tensor, size: int) -> list[list[int]]:
    """Return each sentence's finished hypothesis with the best log-probability per token."""
    count = len(limits)
    # Each sentence has `size` rows side by side, one for each hypothesis of its beam.
    first_row = torch.arange(count, device=limits.device)[:, None] * size
    memory = memory.select(torch.arange(count, device=limits.device).repeat_interleave(size))
    limits = limits.repeat_interleave(size)
    tokens = limits.new_full((count * size, 1), START)
    # Summed log-probabilities. One hypothesis starts alive, or the beam would fill with copies of it.
    totals = torch.tensor([0.0] + [-math.inf] * (size - 1), device=limits.device).repeat(count)
    lengths = torch.zeros_like(limits)
    done = torch.zeros_like(limits, dtype=torch.bool)
    while not done.all():
        scores = _next_scores(model, tokens[:, -1], memory).log_softmax(-1)  # [count * size, vocabulary]
        scores[done] = -math.inf
        scores[done, END] = 0.0  # a finished hypothesis stays in the beam as it is
        vocabulary_size = scores.shape[1]
        candidates = (totals[:, None] + scores).view(count, -1)  # [count, size * vocabulary]
        best, picks = candidates.topk(size)
        parents = (first_row + picks // vocabulary_size).flatten()
        last = (picks % vocabulary_size).flatten()
        totals = best.flatten()
        memory = memory.select(parents)
        tokens = torch.cat([tokens[parents], last[:, None]], dim=1)
        was_done = done[parents]
        lengths = torch.where(was_done, lengths[parents], lengths[parents] + 1)
        done = was_done | (last == END) | (lengths >= limits)
    # Length normalisation: every token lowers the total, so totals alone would favour short hypotheses.
    per_token = (totals / lengths).view(count, size)
    winners = first_row[:, 0] + per_token.argmax(-1)
    return [_trimmed(row) for row in tokens[winners, 1:].tolist()]
