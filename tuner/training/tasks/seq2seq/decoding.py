"""Greedy and beam search. Each sentence has its own length limit, so the batch around it changes nothing."""

import math

import torch
from torch import Tensor

from tuner.training.tasks.seq2seq.model import Memory, Transformer
from tuner.training.tasks.seq2seq.units import END, PAD, START


def _next_scores(model: Transformer, last: Tensor, memory: Memory) -> Tensor:
    logits = model.logits(model.decode(last[:, None], memory)[:, 0]).float()
    logits[:, [PAD, START]] = -math.inf
    return logits


def _trimmed(tokens: list[int]) -> list[int]:
    return tokens[: tokens.index(END)] if END in tokens else tokens


def greedy(model: Transformer, memory: Memory, limits: Tensor) -> list[list[int]]:
    output = limits.new_full((len(limits), int(limits.max())), END)
    rows = torch.arange(len(limits), device=limits.device)
    last = torch.full_like(rows, START)
    for position in range(output.shape[1]):
        output[rows, position] = last = _next_scores(model, last, memory).argmax(-1)
        going = (last != END) & (limits[rows] > position + 1)
        if not going.any():
            break
        if not going.all():
            rows, last, memory = rows[going], last[going], memory.select(going)
    return [_trimmed(tokens) for tokens in output.tolist()]


def beam_search(model: Transformer, memory: Memory, limits: Tensor, size: int) -> list[list[int]]:
    """The finished hypothesis with the best log-probability a token."""
    count = len(limits)
    first = torch.arange(count, device=limits.device)[:, None] * size
    memory = memory.select(torch.arange(count, device=limits.device).repeat_interleave(size))
    limits = limits.repeat_interleave(size)
    tokens = limits.new_full((count * size, 1), START)
    totals = torch.tensor([0.0] + [-math.inf] * (size - 1), device=limits.device).repeat(count)
    lengths, done = torch.zeros_like(limits), torch.zeros_like(limits, dtype=torch.bool)
    while not done.all():
        scores = _next_scores(model, tokens[:, -1], memory).log_softmax(-1)  # [count * size, vocabulary]
        scores[done] = -math.inf
        scores[done, END] = 0.0  # a finished hypothesis stays in the beam as it is
        best, picks = (totals[:, None] + scores).view(count, -1).topk(size)
        rows, last = (first + picks // scores.shape[1]).flatten(), (picks % scores.shape[1]).flatten()
        totals, memory = best.flatten(), memory.select(rows)
        tokens = torch.cat([tokens[rows], last[:, None]], dim=1)
        lengths = lengths[rows] + ~done[rows]
        done = done[rows] | (last == END) | (lengths >= limits)
    winners = first[:, 0] + (totals / lengths).view(count, size).argmax(-1)
    return [_trimmed(row) for row in tokens[winners, 1:].tolist()]
