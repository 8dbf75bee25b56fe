"""Implement what Whisper and CTC models share: cached features, and a frozen encoder that is run only once.

The encoder's cached output takes 2.3 MB a clip for whisper-tiny at 30 s, and 7.7 MB for whisper-large.
"""

import abc
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tuner.training import precision
from tuner.training.batch import Batch, Collate
from tuner.training.data.source import stamp
from tuner.training.plan import Indices
from tuner.training.pretrained.task import PretrainedTask
from tuner.training.tasks.asr import audio
from tuner.training.tasks.asr.data import Config, Data, Split
from tuner.training.tasks.asr.features import Features, has_room

Tensors = dict[str, torch.Tensor]


class SpeechTask(PretrainedTask, abc.ABC):
    def __init__(
        self,
        model: Any,
        encoder: Any,
        extractor: Any,
        config: Config,
        data: Data,
        device: torch.device,
        whole_layers: Sequence[str] = (),
    ) -> None:
        super().__init__(model, [data.labeller.tokenizer, extractor], config, device, whole_layers)
        self.config = config
        self.data = data
        self.device = device
        self.encoder = encoder
        self.extractor = extractor
        is_frozen = not any(parameter.requires_grad for parameter in encoder.parameters())
        self._is_encoder_fixed = is_frozen and not masks_anything(model.config)
        self._collators: dict[str, Collate] = {}

    @abc.abstractmethod
    def _extract(self, samples: np.ndarray) -> np.ndarray:
        """Return the features of one clip."""

    @abc.abstractmethod
    def _inputs(self, features: list[np.ndarray], frames: Indices) -> Tensors:
        """Build the encoder's inputs from the flat features of some clips, which are to give so many frames."""

    @abc.abstractmethod
    def _labels(self, examples: Split, indices: Indices) -> Tensors: ...

    @abc.abstractmethod
    def _run_encoder(self, batch: Batch) -> torch.Tensor:
        """Return the encoder's output, with shape [clips, frames, width]."""

    def collator(self, split: str) -> Collate:
        if split not in self._collators:
            self._collators[split] = self._new_collator(split)
        return self._collators[split]

    def _new_collator(self, split: str) -> Collate:
        examples = self.data.examples(split)
        clips = examples.clips
        recipe = self.extractor.to_json_string()
        features = Features(clips, recipe, lambda part: (self._extract(audio.read(clips[index])) for index in part))

        def from_features(indices: Indices) -> Batch:
            inputs = self._inputs([features[index] for index in indices], examples.frames[indices])
            return Batch(split, indices, inputs | self._labels(examples, indices))

        if not self._is_encoder_fixed:
            return from_features
        width = getattr(self.model.config, "output_hidden_size", None) or self.data.width
        arithmetic = (self.device.type, precision.compute_type(self.config, self.device), self.config.tf32)
        weights = (self.config.source, stamp(self.config.source), bool(self.config.lora))
        encoding = (recipe, weights, arithmetic, int(examples.frames.max()))
        if not has_room(clips, encoding, int(examples.frames.sum()) * width):
            return from_features
        outputs = Features(clips, encoding, lambda part: self._encode_each(part, from_features))

        def from_outputs(indices: Indices) -> Batch:
            encoded = np.zeros((len(indices), examples.frames[indices].max(), width), np.float32)
            for row, index in zip(encoded, indices, strict=True):
                stored = outputs[index].reshape(-1, width)[: len(row)]
                row[: len(stored)] = stored
            return Batch(split, indices, {"encoded": torch.from_numpy(encoded)} | self._labels(examples, indices))

        return from_outputs

    def _encode_each(self, indices: Indices, collate: Collate) -> Iterator[np.ndarray]:
        """Encode clips one at a time, so that a clip's values do not depend on its neighbours or their padding."""
        for one in np.split(indices, len(indices)):
            with torch.no_grad(), precision.autocast(self.config, self.device):
                encoded = self.encoded(collate(one).map(lambda tensor: tensor.to(self.device)))
            yield encoded[0].float().cpu().numpy()

    def encoded(self, batch: Batch) -> torch.Tensor:
        if "encoded" in batch.tensors:
            return batch["encoded"]
        if self._is_encoder_fixed:
            self.encoder.eval()  # no dropout, so that a stored output is as good as a fresh one
        return self._run_encoder(batch)


def masks_anything(settings: Any) -> bool:
    """Whether a model with this config applies SpecAugment as it trains."""
    is_on = getattr(settings, "apply_spec_augment", True)
    return is_on and (settings.mask_time_prob > 0 or settings.mask_feature_prob > 0)


def set_spec_augment(settings: Any, config: Config) -> None:
    """Set SpecAugment in a model's config. Whisper and wav2vec2 have the same keys, and read them at each pass."""
    masks = config.spec_augment
    if masks is None:
        return
    settings.apply_spec_augment = bool(masks.time or masks.feature)
    if settings.apply_spec_augment:
        settings.mask_time_prob = masks.time
        settings.mask_feature_prob = masks.feature
        settings.mask_time_min_masks = 0  # the usual two would hide far more of a short clip than was asked for
        settings.mask_feature_min_masks = 0
