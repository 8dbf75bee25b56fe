"""Adapt the from-scratch seq2seq model and its data to the training loop."""

import json
from pathlib import Path

import safetensors.torch
import torch

from tuner.training.batch import Batch, Collate
from tuner.training.config import Sizes
from tuner.training.loops import NO_GUARD, Hypothesis
from tuner.training.loss import Loss, chunked_cross_entropy
from tuner.training.tasks.seq2seq.batches import loop_guards, output_limits, pair_collator
from tuner.training.tasks.seq2seq.data import SIZES_FILE, UNITS_FILES, Config, ScratchData
from tuner.training.tasks.seq2seq.scratch import decoding
from tuner.training.tasks.seq2seq.scratch.model import Memory, Transformer
from tuner.training.tasks.seq2seq.scratch.units import PAD


class Seq2Seq:
    def __init__(self, config: Config, data: ScratchData, device: torch.device) -> None:
        assert isinstance(config.model, Sizes)
        self.config = config
        self.data = data
        self._guards = loop_guards(data)
        self._sizes = config.model.sizes()
        dropout = config.model.dropout if config.dropout is None else config.dropout
        self.model = Transformer(len(data.source_units), len(data.target_units), **self._sizes, dropout=dropout)
        self.model.gradient_checkpointing = config.gradient_checkpointing
        if config.init_from:
            self.load(Path(config.init_from))
        self.model.to(device)

    def collator(self, split: str) -> Collate:
        return pair_collator(self.data, split, PAD, prompt_length=1)

    def _forward(self, batch: Batch, smoothing: float) -> tuple[Loss, Memory]:
        memory = self.model.encode(batch["source"])
        hidden = self.model.decode(batch["tokens"], memory).flatten(0, 1)
        hidden = hidden.index_select(0, batch["positions"])
        units = len(self.data.target_units)
        return chunked_cross_entropy(self.model.logits, units, hidden, batch["targets"], smoothing), memory

    def loss(self, batch: Batch, smoothing: float) -> Loss:
        return self._forward(batch, smoothing)[0]

    def evaluate(self, batch: Batch, beam: int, stop_loops: bool) -> tuple[torch.Tensor, list[Hypothesis]]:
        loss, memory = self._forward(batch, 0.0)
        memory.past = [None] * len(memory.past)
        limits = batch["source"].new_tensor(output_limits(batch, self.data, self.config))
        guard = self._guards[batch.split] if stop_loops else NO_GUARD
        if beam == 1:
            outputs = decoding.greedy(self.model, memory, limits, guard)
        else:
            outputs = decoding.beam_search(self.model, memory, limits, beam)
        checked = zip(outputs, guard.are_looping(outputs), strict=True)
        return loss.true, [Hypothesis(self.data.target_units.decode(output), loops) for output, loops in checked]

    def save(self, folder: Path) -> None:
        safetensors.torch.save_file(self.model.state_dict(), folder / "model.safetensors")
        (folder / SIZES_FILE).write_text(json.dumps(self._sizes))
        self.data.source_units.save(folder / UNITS_FILES[0])
        self.data.target_units.save(folder / UNITS_FILES[1])

    def load(self, folder: Path) -> None:
        self.model.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))

    load_to_ship = load
