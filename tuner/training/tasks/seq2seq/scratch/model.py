"""Implement a pre-norm encoder-decoder transformer, with a key-value cache for decoding."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from tuner.training.tasks.seq2seq.scratch.units import PAD

_POSITION_BLOCK = 256


@dataclass
class Memory:
    """The decoder's cache between steps. Each layer's keys and values are [2, batch, heads, length, head width]."""

    mask: Tensor  # [batch, 1, 1, source length], true at real tokens
    source: list[Tensor]
    past: list[Tensor | None]

    def select(self, rows: Tensor) -> "Memory":
        past = [None if layer is None else layer[:, rows] for layer in self.past]
        return Memory(self.mask[rows], [layer[:, rows] for layer in self.source], past)


def _heads(x: Tensor, parts: int, heads: int) -> Tensor:
    """Reshape [batch, length, parts * width] to [parts, batch, heads, length, head width]."""
    return x.unflatten(-1, (parts, heads, -1)).permute(2, 0, 3, 1, 4)


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool = False) -> Tensor:
    return F.scaled_dot_product_attention(query, key, value, mask, is_causal=causal).transpose(1, 2).flatten(2)


def _sinusoidal_positions(length: int, width: int) -> Tensor:
    """Return an [at least length, width] table of the sines, then the cosines, of position / 10000^(2i / width)."""
    frequencies = 10000 ** -(torch.arange(0, width, 2) / width)
    blocks = []
    # In blocks of a fixed size, so that a position's value never depends on what was seen before.
    for start in range(0, length, _POSITION_BLOCK):
        angles = torch.arange(start, start + _POSITION_BLOCK)[:, None] * frequencies
        blocks.append(torch.cat([angles.sin(), angles.cos()], dim=1))
    return torch.cat(blocks)


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.attention_in = nn.Linear(width, 3 * width)
        self.attention_out = nn.Linear(width, width)
        self.feedforward_norm = nn.LayerNorm(width)
        self.feedforward = nn.Sequential(nn.Linear(width, feedforward), nn.ReLU(), nn.Linear(feedforward, width))
        self.dropout = nn.Dropout(dropout)

    def project(self, x: Tensor) -> Tensor:
        return _heads(self.attention_in(self.attention_norm(x)), 3, self.heads)

    def finish(self, x: Tensor) -> Tensor:
        return x + self.dropout(self.feedforward(self.feedforward_norm(x)))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = self.project(x).unbind()
        return self.finish(x + self.dropout(self.attention_out(_attend(query, key, value, mask))))


class DecoderLayer(EncoderLayer):
    def __init__(self, width: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__(width, heads, feedforward, dropout)
        self.cross_norm = nn.LayerNorm(width)
        self.cross_query = nn.Linear(width, width)
        self.cross_source = nn.Linear(width, 2 * width)
        self.cross_out = nn.Linear(width, width)

    def forward(self, x: Tensor, memory: Memory, index: int) -> Tensor:  # type: ignore[override]
        projected = self.project(x)
        past = memory.past[index]
        query, key, value = projected.unbind()
        if past is None:
            memory.past[index] = projected[1:]
        else:  # one new token, which may see all before it
            cached = torch.cat([past, projected[1:]], dim=3)
            memory.past[index] = cached
            key, value = cached.unbind()
        x = x + self.dropout(self.attention_out(_attend(query, key, value, None, causal=past is None)))
        query = _heads(self.cross_query(self.cross_norm(x)), 1, self.heads).squeeze(0)
        key, value = memory.source[index].unbind()
        return self.finish(x + self.dropout(self.cross_out(_attend(query, key, value, memory.mask))))


def _without_past(layer: nn.Module, x: Tensor, memory: Memory, index: int) -> Tensor:
    """Run the layer with an empty cache, as a layer that is recomputed must not find its own keys there."""
    return layer(x, Memory(memory.mask, memory.source, [None] * len(memory.past)), index)


class Transformer(nn.Module):
    def __init__(
        self, sources: int, targets: int, width: int, layers: int, heads: int, feedforward: int, dropout: float
    ) -> None:
        super().__init__()
        self.width = width
        self.heads = heads
        self.source_embedding = nn.Embedding(sources, width)
        self.target_embedding = nn.Embedding(targets, width)  # also the output layer
        for embedding in (self.source_embedding, self.target_embedding):
            nn.init.normal_(embedding.weight, std=width**-0.5)
        self.encoder = nn.ModuleList(EncoderLayer(width, heads, feedforward, dropout) for _ in range(layers))
        self.decoder = nn.ModuleList(DecoderLayer(width, heads, feedforward, dropout) for _ in range(layers))
        self.encoder_norm = nn.LayerNorm(width)
        self.decoder_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)
        self.gradient_checkpointing = False
        self._positions = torch.empty(0, width)

    def _recomputes(self) -> bool:
        return self.gradient_checkpointing and self.training

    def _embed(self, embedding: nn.Embedding, tokens: Tensor, first: int = 0) -> Tensor:
        end = first + tokens.shape[1]
        if len(self._positions) < end or self._positions.device != tokens.device:
            self._positions = _sinusoidal_positions(end, self.width).to(tokens.device)
        # positions + sqrt(width) * embeddings: the factor brings the embeddings, which start small, to unit variance.
        return self.dropout(torch.add(self._positions[first:end], embedding(tokens), alpha=math.sqrt(self.width)))

    def encode(self, source: Tensor) -> Memory:
        mask = (source != PAD)[:, None, None]
        x = self._embed(self.source_embedding, source)
        for layer in self.encoder:
            x = checkpoint(layer, x, mask, use_reentrant=False) if self._recomputes() else layer(x, mask)
        x = self.encoder_norm(x)
        keys = [_heads(layer.get_submodule("cross_source")(x), 2, self.heads) for layer in self.decoder]
        return Memory(mask, keys, [None] * len(keys))

    def decode(self, tokens: Tensor, memory: Memory) -> Tensor:
        """Return [batch, length, width] states for a whole prefix, or for the one token after those in `memory`."""
        past = memory.past[0]
        x = self._embed(self.target_embedding, tokens, 0 if past is None else past.shape[3])
        for index, layer in enumerate(self.decoder):
            if self._recomputes():
                x = checkpoint(_without_past, layer, x, memory, index, use_reentrant=False)
            else:
                x = layer(x, memory, index)
        return self.decoder_norm(x)

    def logits(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, self.target_embedding.weight)
