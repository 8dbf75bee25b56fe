"""Adapt a pretrained encoder-decoder and its data to the training loop.

LoRA trains no embeddings. A new language's code then stays a second name of its relative, and the adapters learn the
language.
"""

from typing import Any

import torch
import transformers

from tuner.training.batch import Batch, Collate
from tuner.training.loops import NO_GUARD, Hypothesis
from tuner.training.loss import Loss
from tuner.training.pretrained.base import Base, borrowed_model
from tuner.training.pretrained.task import PretrainedTask, check_tokens, loss_of
from tuner.training.tasks.seq2seq.batches import loop_guards, output_limits, pair_collator
from tuner.training.tasks.seq2seq.data import Config, PretrainedData


class Translator(PretrainedTask):
    def __init__(self, config: Config, data: PretrainedData, device: torch.device) -> None:
        model = borrowed_model(Base("AutoModelForSeq2SeqLM", str(config.source)), config, device)
        _add_rows(model, data.tokens.new_rows)
        if device.type == "meta":  # once, before any trial
            check_tokens(model, (split.sources for split in data.splits.values()))
        super().__init__(model, [data.tokens.tokenizer], config, device)
        self.config = config
        self.data = data
        self._pad = data.tokens.tokenizer.pad_token_id
        self._ends = (self._pad, data.tokens.tokenizer.eos_token_id)
        self._prompt = data.tokens.prompt
        self._guards = loop_guards(data)
        saved = model.generation_config  # so that plain `generate` gives the target language
        saved.decoder_start_token_id = self._prompt[0]
        saved.forced_bos_token_id = self._prompt[1] if len(self._prompt) > 1 else None

    def collator(self, split: str) -> Collate:
        return pair_collator(self.data, split, self._pad, len(self._prompt))

    def _encoded(self, batch: Batch) -> dict[str, Any]:
        mask = (batch["source"] != self._pad).long()
        encoded = self.model.get_encoder()(input_ids=batch["source"], attention_mask=mask)
        return {"encoder_outputs": encoded, "attention_mask": mask}

    def _loss(self, batch: Batch, encoded: dict[str, Any], smoothing: float) -> Loss:
        return loss_of(self.model, batch, smoothing, decoder_input_ids=batch["tokens"], **encoded)

    def loss(self, batch: Batch, smoothing: float) -> Loss:
        return self._loss(batch, self._encoded(batch), smoothing)

    def evaluate(self, batch: Batch, beam: int, stop_loops: bool) -> tuple[torch.Tensor, list[Hypothesis]]:
        encoded = self._encoded(batch)
        loss = self._loss(batch, encoded, 0.0).true
        given = len(self._prompt)
        room = (self.data.tokens.most or torch.inf) - given - 1
        limits = [int(min(limit, room)) for limit in output_limits(batch, self.data, self.config)]
        guard = self._guards[batch.split] if stop_loops else NO_GUARD

        def is_looping(tokens: torch.Tensor, _scores: Any) -> torch.Tensor:
            is_due = beam == 1 and guard.is_due(tokens.shape[1] - given)  # a beam may still leave its loop behind
            found = guard.are_looping(tokens[:, given:].tolist(), self._ends) if is_due else [False] * len(tokens)
            return tokens.new_tensor(found, dtype=torch.bool)

        outputs = self.model.generate(
            **encoded,
            decoder_input_ids=batch["tokens"][:, :given],
            num_beams=beam,
            do_sample=False,
            max_length=None,
            max_new_tokens=max(limits) + 1,  # one more, as some models force their end token at the last
            stopping_criteria=transformers.StoppingCriteriaList([is_looping]),
        )
        rows = [row[given : given + limit] for row, limit in zip(outputs.tolist(), limits, strict=True)]
        texts = zip(self.data.tokens.decode(rows), guard.are_looping(rows, self._ends), strict=True)
        return loss, [Hypothesis(text.strip(), loops) for text, loops in texts]


@torch.no_grad()
def _add_rows(model: Any, new_rows: dict[int, int]) -> None:
    """Give each new token a copy of another's embedding, in new tensors, as the worker's trials share the old ones."""
    if not new_rows:
        return
    old_size = model.config.vocab_size
    size = max(old_size, max(new_rows) + 1)
    order = [new_rows.get(row, min(row, old_size - 1)) for row in range(size)]
    parts = (model.get_encoder(), model.get_decoder(), model)
    layers = [*(part.get_input_embeddings() for part in parts), model.get_output_embeddings()]
    for weight in {layer.weight for layer in layers}:
        weight.data = weight.data[order]
    for layer in layers[:-1]:
        layer.num_embeddings = size
    layers[-1].out_features = size
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias = model.final_logits_bias[:, order]
    model.config.vocab_size = size
