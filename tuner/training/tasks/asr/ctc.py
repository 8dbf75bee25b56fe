"""CTC models, such as wav2vec2."""

import numpy as np
import torch
from torch.nn import functional as F

from tuner.training import ranks
from tuner.training.loss import Loss, padded
from tuner.training.plan import Indices
from tuner.training.tasks import pretrained
from tuner.training.tasks.asr.audio import RATE, Features
from tuner.training.tasks.asr.data import Config, Data
from tuner.training.tasks.asr.labels import CtcLabeller


class Ctc(pretrained.Saved):
    def __init__(self, config: Config, data: Data, labeller: CtcLabeller) -> None:
        self.data = data
        self.labeller = labeller
        self.device = ranks.device()
        self.model = pretrained.fresh_model("AutoModelForCTC", config.source)
        if labeller.is_new:
            self.model.lm_head = torch.nn.Linear(self.model.lm_head.in_features, len(labeller.tokenizer))
            self.model.config.vocab_size = len(labeller.tokenizer)
            self.model.config.pad_token_id = labeller.tokenizer.pad_token_id
        self.model.freeze_feature_encoder()  # as in wav2vec2's own fine-tuning
        if config.freeze_encoder:
            self.model.base_model.requires_grad_(False)
        self.extractor = pretrained.load("AutoFeatureExtractor", config.source)
        self.companions = [labeller.tokenizer, self.extractor]
        self._features: dict[str, Features] = {}

    def _extract(self, samples: np.ndarray) -> np.ndarray:
        return self.extractor(samples, sampling_rate=RATE)["input_values"][0]

    def _forward(self, split: str, batch: Indices) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """The summed loss, and each clip's [frames, characters] log-probabilities."""
        examples = self.data.splits[split]
        if split not in self._features:
            self._features[split] = Features(examples.clips, f"samples {self.extractor.do_normalize}", self._extract)
        waves = [torch.tensor(self._features[split][index]) for index in batch]
        sizes = torch.tensor([len(wave) for wave in waves], device=self.device)
        inputs = torch.nn.utils.rnn.pad_sequence(waves, batch_first=True).to(self.device)
        mask = (torch.arange(inputs.shape[1], device=self.device) < sizes[:, None]).long()
        # Models that were trained without a mask go wrong with one.
        logits = self.model(inputs, attention_mask=mask if self.extractor.return_attention_mask else None).logits
        log_probs = logits.float().log_softmax(-1)
        frames = self.model._get_feat_extract_output_lengths(sizes)
        labels = padded([examples.labels[index] for index in batch], 0, self.device)
        label_lengths = torch.from_numpy(examples.tokens[batch])
        blank = self.labeller.tokenizer.pad_token_id
        loss = F.ctc_loss(log_probs.transpose(0, 1), labels, frames, label_lengths, blank, reduction="sum")
        return loss, [row[:count] for row, count in zip(log_probs, frames.tolist(), strict=True)]

    def loss(self, split: str, batch: Indices, smoothing: float) -> Loss:
        loss = self._forward(split, batch)[0]
        return Loss(loss, loss.detach())

    def evaluate(self, split: str, batch: Indices, beam: int) -> tuple[float, list[str]]:
        # Without a mask, padding would make a clip's score depend on its batch.
        parts = [batch] if self.extractor.return_attention_mask else np.split(batch, len(batch))
        results = [self._forward(split, part) for part in parts]
        texts = [self.labeller.tokenizer.decode(row.argmax(-1).tolist()) for _, rows in results for row in rows]
        return sum(loss.item() for loss, _ in results), texts
