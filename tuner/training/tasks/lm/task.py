"""Adapt a causal language model and its data to the training loop."""

from typing import Any

import numpy as np
import torch
import transformers

from tuner.training.batch import IGNORED, Batch, Collate, padded, real_targets
from tuner.training.config import Sizes
from tuner.training.loops import Hypothesis
from tuner.training.loss import Loss
from tuner.training.plan import Indices
from tuner.training.pretrained.base import Base, borrowed_model
from tuner.training.pretrained.task import PretrainedTask, check_tokens, loss_of
from tuner.training.tasks.lm.data import Config, Data


class LanguageModel(PretrainedTask):
    def __init__(self, config: Config, data: Data, device: torch.device) -> None:
        transformers.utils.logging.disable_progress_bar()
        model = _pretrained(config.source, config, device) if config.source else _from_scratch(config, data)
        if device.type == "meta":  # once, before any trial
            check_tokens(model, (split.blocks for split in data.splits.values()))
        if data.stop_ids:  # a base model's own end token is not the one that its chat template ends a turn with
            own = model.generation_config.eos_token_id
            known = [] if own is None else np.atleast_1d(own).tolist()
            model.generation_config.eos_token_id = list(dict.fromkeys(known + data.stop_ids))
        super().__init__(model, [data.tokenizer], config, device)
        self.data = data

    def collator(self, split: str) -> Collate:
        examples = self.data.splits[split]

        def collate(indices: Indices) -> Batch:
            blocks = [examples.blocks[index] for index in indices]
            targets = [np.where(examples.predicted[index], examples.blocks[index], IGNORED)[1:] for index in indices]
            # Padding is on the right, where a causal model does not look, so it needs no mask.
            tokens = padded([block[:-1] for block in blocks], 0)
            return Batch(split, indices, {"tokens": tokens} | real_targets(targets))

        return collate

    def loss(self, batch: Batch, smoothing: float) -> Loss:
        return loss_of(self.model, batch, smoothing, input_ids=batch["tokens"])

    def evaluate(self, batch: Batch, beam: int, stop_loops: bool) -> tuple[torch.Tensor, list[Hypothesis]]:
        return self.loss(batch, 0.0).true, []


def _pretrained(source: str, config: Config, device: torch.device) -> Any:
    model = borrowed_model(Base("AutoModelForCausalLM", source), config, device)
    if model.config.get_text_config() is not model.config:  # text never reaches its vision tower
        model.requires_grad_(False)
        model.get_decoder().requires_grad_(True)
        model.get_output_embeddings().requires_grad_(True)
    return model


def _from_scratch(config: Config, data: Data) -> Any:
    sizes = config.model
    assert isinstance(sizes, Sizes)
    dropout = sizes.dropout if config.dropout is None else config.dropout
    end = data.tokenizer.eos_token_id
    settings = transformers.GPT2Config(
        vocab_size=len(data.tokenizer),
        n_positions=config.data.block_size,
        n_embd=sizes.width,
        n_layer=sizes.layers,
        n_head=sizes.heads,
        n_inner=sizes.feedforward,
        activation_function="gelu_pytorch_tanh",
        bos_token_id=end,
        eos_token_id=end,
        resid_pdrop=dropout,
        embd_pdrop=dropout,
        attn_pdrop=dropout,
    )
    return transformers.GPT2LMHeadModel(settings)


build = LanguageModel
