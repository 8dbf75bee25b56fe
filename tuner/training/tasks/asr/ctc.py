"""Train CTC models: wav2vec2 and its relatives, MMS and w2v-BERT."""

import unicodedata
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from tuner.training.batch import Batch, padded
from tuner.training.loops import Hypothesis
from tuner.training.loss import Loss
from tuner.training.plan import Indices
from tuner.training.pretrained import hub
from tuner.training.pretrained.base import Base, borrowed_model
from tuner.training.tasks.asr.audio import RATE
from tuner.training.tasks.asr.data import Config, Data, Split
from tuner.training.tasks.asr.labels import CtcLabeller
from tuner.training.tasks.asr.speech import SpeechTask, Tensors, masks_anything, set_spec_augment

_ACCENT_HANDICAP = 1.0  # in log odds


class Ctc(SpeechTask):
    def __init__(self, config: Config, data: Data, labeller: CtcLabeller, device: torch.device) -> None:
        characters = len(labeller.tokenizer)
        vocab_size = None if hub.read_config(config.source).get("vocab_size") else characters
        model = borrowed_model(Base("AutoModelForCTC", config.source, vocab_size, labeller.adapter), config, device)
        if labeller.is_new:
            model.lm_head = _new_output_layer(model, labeller, config.keep_characters)
            model.config.vocab_size = characters
        model.config.pad_token_id = labeller.tokenizer.pad_token_id
        set_spec_augment(model.config, config)
        if masks_anything(model.config) and not hasattr(model.base_model, "masked_spec_embed"):
            # What stands in for a masked frame. A model that was set to mask nothing has none.
            model.base_model.masked_spec_embed = torch.nn.Parameter(torch.rand(model.config.hidden_size))
        if getattr(model.base_model, "adapter", None):  # dropping one of its layers would double the number of frames
            model.base_model.adapter.layerdrop = 0.0
        _freeze(model, config)
        extractor = hub.load("AutoFeatureExtractor", config.source)
        super().__init__(model, model.base_model, extractor, config, data, device, whole_layers=["lm_head"])
        self.labeller = labeller
        self._takes_samples = model.main_input_name == "input_values"

    def _extract(self, samples: np.ndarray) -> np.ndarray:
        extracted = self.extractor(samples, sampling_rate=RATE, return_attention_mask=True)
        return extracted[self.model.main_input_name][0][: extracted["attention_mask"][0].sum()]

    def _inputs(self, features: list[np.ndarray], frames: Indices) -> Tensors:
        rows = [torch.tensor(flat) for flat in features]
        if not self._takes_samples:
            rows = [row.view(-1, self.model.config.feature_projection_input_dim) for row in rows]
        inputs = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return {"inputs": inputs, "mask": padded([np.ones(len(row)) for row in rows], 0)}

    def _labels(self, examples: Split, indices: Indices) -> Tensors:
        # One more than each has, which the loss does not read: a batch of silent clips would have no columns.
        return {"labels": padded([[*examples.labels[index], 0] for index in indices], 0)}

    def _run_encoder(self, batch: Batch) -> torch.Tensor:
        inputs = batch["inputs"]
        options = {}
        if self.extractor.return_attention_mask:  # models that were trained without a mask go wrong with one
            options["attention_mask"] = batch["mask"]
        frames = self.labeller.maskable_frames(inputs.shape[1]) if self._takes_samples else inputs.shape[1]
        if masks_anything(self.model.config) and frames < self.model.config.mask_time_length:
            # transformers raises if one span is longer than the batch's clips, so it is told to mask none.
            options["mask_time_indices"] = inputs.new_zeros((len(inputs), frames), dtype=torch.bool)
        return self.encoder(inputs, **options)[0]

    def _forward(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor, list[int]]:
        """Return the summed loss, the [clips, frames, characters] log-probabilities, and each clip's frame count."""
        examples = self.data.splits[batch.split]
        log_probs = self.model.lm_head(self.model.dropout(self.encoded(batch))).float().log_softmax(-1)
        frames = examples.frames[batch.indices].clip(max=log_probs.shape[1]).tolist()
        loss = F.ctc_loss(
            log_probs.transpose(0, 1),
            batch["labels"],
            frames,
            examples.tokens[batch.indices].tolist(),
            blank=self.labeller.tokenizer.pad_token_id,
            reduction="sum",
            zero_infinity=True,  # an MP3 may prove a frame shorter than the dry run took it to be
        )
        return loss, log_probs, frames

    def loss(self, batch: Batch, smoothing: float) -> Loss:
        loss = self._forward(batch)[0]
        return Loss(loss, loss.detach())

    def evaluate(self, batch: Batch, beam: int, stop_loops: bool) -> tuple[torch.Tensor, list[Hypothesis]]:
        losses = []
        texts = []
        for part in self._free_of_padding(batch):
            loss, log_probs, frames = self._forward(part)
            losses.append(loss)
            for row, count in zip(log_probs.argmax(-1).tolist(), frames, strict=True):
                texts.append(self.labeller.tokenizer.decode(row[:count]))
        return torch.stack(losses).sum(), list(map(Hypothesis, texts))

    def _free_of_padding(self, batch: Batch) -> list[Batch]:
        """Split the batch into single clips if padding affects the model, so that no score depends on its batch."""
        sees_padding = not self.extractor.return_attention_mask or getattr(self.model.config, "add_adapter", False)
        if "encoded" in batch.tensors or not sees_padding:
            return [batch]
        parts = []
        for row, length in enumerate(batch["mask"].sum(1).tolist()):
            tensors = {name: batch[name][row, None, :length] for name in ("inputs", "mask")}
            parts.append(Batch(batch.split, batch.indices[row, None], tensors | {"labels": batch["labels"][row, None]}))
        return parts


@torch.no_grad()
def _new_output_layer(model: Any, labeller: CtcLabeller, keeps_characters: bool) -> torch.nn.Linear:
    """Start from what the model knows of each character. A random layer gives only blanks for hundreds of updates."""
    old = model.lm_head
    # It is drawn on the CPU, as a GPU gives other numbers for the same seed.
    new = torch.nn.Linear(old.in_features, len(labeller.tokenizer)).to(old.weight.device)
    if not (keeps_characters and labeller.known):
        return new
    for symbol, row in labeller.tokenizer.get_vocab().items():
        own = model.config.pad_token_id if row == labeller.tokenizer.pad_token_id else labeller.own_row(symbol)
        handicap = 0.0
        if own is None:  # è starts as a less likely e
            own, handicap = labeller.own_row(unicodedata.normalize("NFD", symbol)[0]), _ACCENT_HANDICAP
        if own is not None:
            new.weight[row] = old.weight[own]
            new.bias[row] = old.bias[own] - handicap
    return new


def _freeze(model: Any, config: Config) -> None:
    if hasattr(model, "freeze_feature_encoder"):  # the convolutions, as in wav2vec2's own fine-tuning
        model.freeze_feature_encoder()
    if config.freeze_encoder:
        for name, parameter in model.base_model.named_parameters():
            parameter.requires_grad = ".adapter_layer." in name  # MMS is fine-tuned through its adapters
