"""The seq2seq model and its data, as the loop uses them."""

import json
from pathlib import Path

import safetensors.torch
import torch

from tuner.training import ranks
from tuner.training.loss import Loss, cross_entropy, padded
from tuner.training.plan import Indices
from tuner.training.tasks.seq2seq import decoding
from tuner.training.tasks.seq2seq.data import SIZES_FILE, Config, Data
from tuner.training.tasks.seq2seq.model import Memory, Transformer
from tuner.training.tasks.seq2seq.units import PAD


class Seq2Seq:
    def __init__(self, config: Config, data: Data) -> None:
        self.config = config
        self.data = data
        self.device = ranks.device()
        vocabularies = len(data.source_units), len(data.target_units)
        self.model = Transformer(*vocabularies, **config.model.sizes(), dropout=config.model.dropout)
        train = data.splits["train"]
        self._length_ratio = int(train.tokens.sum()) / sum(map(len, train.sources))  # target tokens a source token

    def _forward(self, split: str, batch: Indices, smoothing: float) -> tuple[Loss, Memory]:
        examples = self.data.splits[split]
        memory = self.model.encode(padded([examples.sources[index] for index in batch], PAD, self.device))
        target = padded([examples.targets[index] for index in batch], PAD, self.device)
        # Teacher forcing: each position sees the target so far, and predicts its next token.
        hidden = self.model.decode(target[:, :-1], memory).flatten(0, 1)
        labels = target[:, 1:].flatten()
        real = (labels != PAD).nonzero().flatten()
        logits = self.model.logits(hidden.index_select(0, real))
        return cross_entropy(logits, labels[real], smoothing), memory

    def loss(self, split: str, batch: Indices, smoothing: float) -> Loss:
        return self._forward(split, batch, smoothing)[0]

    def evaluate(self, split: str, batch: Indices, beam: int) -> tuple[float, list[str]]:
        loss, memory = self._forward(split, batch, 0.0)
        memory.past = [None] * len(memory.past)
        sources = self.data.splits[split].sources
        # Twice the expected length, and a little more for the shortest sources.
        defaults = [round(2 * self._length_ratio * len(sources[index])) + 5 for index in batch]
        limits = torch.tensor([self.config.max_output_length or limit for limit in defaults], device=self.device)
        if beam == 1:
            outputs = decoding.greedy(self.model, memory, limits)
        else:
            outputs = decoding.beam_search(self.model, memory, limits, beam)
        return loss.true.item(), [self.data.target_units.decode(output) for output in outputs]

    def save(self, folder: Path) -> None:
        safetensors.torch.save_file(self.model.state_dict(), folder / "model.safetensors")
        (folder / SIZES_FILE).write_text(json.dumps(self.config.model.sizes()))
        self.data.source_units.save(folder / "source_units")
        self.data.target_units.save(folder / "target_units")

    def load(self, folder: Path) -> None:
        self.model.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))


def build(config: Config, data: Data) -> Seq2Seq:
    task = Seq2Seq(config, data)
    if config.init_from:
        task.load(Path(config.init_from))
    return task
