"""Whisper, with its full window or a shorter one."""

import copy
from typing import Any

import numpy as np
import torch
import transformers

from tuner.training import ranks
from tuner.training.loss import IGNORED, Loss, cross_entropy, padded
from tuner.training.plan import Indices
from tuner.training.tasks import pretrained
from tuner.training.tasks.asr.audio import RATE, Features
from tuner.training.tasks.asr.data import POSITIONS_PER_SECOND, Config, Data
from tuner.training.tasks.asr.labels import WhisperLabeller


class Whisper(pretrained.Saved):
    def __init__(self, config: Config, data: Data, labeller: WhisperLabeller) -> None:
        self.data = data
        self.labeller = labeller
        self.device = ranks.device()
        self.model = pretrained.fresh_model("WhisperForConditionalGeneration", config.source)
        encoder = self.model.model.encoder
        positions = data.window * POSITIONS_PER_SECOND
        encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:positions].clone())
        self.model.config.max_source_positions = encoder.max_source_positions = positions
        if config.freeze_encoder:
            encoder.requires_grad_(False)
        self.extractor = transformers.WhisperFeatureExtractor(self.model.config.num_mel_bins, chunk_length=data.window)
        self.companions = [labeller.tokenizer, self.extractor]
        self._features: dict[str, Features] = {}

        saved = self.model.generation_config  # so that transformers' own pipeline prompts as training did
        saved.forced_decoder_ids = None
        if labeller.language and hasattr(saved, "lang_to_id"):
            saved.language = labeller.language
            saved.task = config.speech_task
        longest = max(int(split.tokens.max()) for split in data.splits.values())
        self._generation = copy.deepcopy(saved)
        new_tokens = min(config.max_output_length or 2 * longest, labeller.room)
        self._generation.max_length = len(labeller.prompt) + new_tokens

    def _extract(self, samples: np.ndarray) -> np.ndarray:
        """[frames, mel bins] as far as the first frame of pure padding, which all later ones equal."""
        spectrum = self.extractor(samples, sampling_rate=RATE)["input_features"][0]
        return spectrum.T[: len(samples) // self.extractor.hop_length + 4]

    def _encode(self, split: str, batch: Indices) -> Any:
        bins = self.extractor.feature_size
        length = self.extractor.nb_max_frames
        if split not in self._features:
            self._features[split] = Features(self.data.splits[split].clips, f"mel {bins} {length}", self._extract)
        spectra = np.empty((len(batch), bins, length), np.float32)
        for spectrum, index in zip(spectra, batch, strict=True):
            stored = self._features[split][index].reshape(-1, bins).T
            frames = stored.shape[1]
            spectrum[:, :frames] = stored
            spectrum[:, frames:] = stored[:, -1:]  # the last stored frame is pure padding
        return self.model.model.encoder(torch.from_numpy(spectra).to(self.device))

    def _loss(self, split: str, batch: Indices, encoded: Any, smoothing: float) -> Loss:
        """The prompt is given, not predicted, so it is no part of the loss."""
        prompt = self.labeller.prompt
        rows = [self.data.splits[split].labels[index] for index in batch]
        inputs = padded([prompt + row[:-1] for row in rows], prompt[0], self.device)
        targets = padded([[IGNORED] * (len(prompt) - 1) + row for row in rows], IGNORED, self.device)
        hidden = self.model.model.decoder(inputs, encoder_hidden_states=encoded[0], use_cache=False)[0]
        real = targets != IGNORED
        return cross_entropy(self.model.proj_out(hidden[real]), targets[real], smoothing)

    def loss(self, split: str, batch: Indices, smoothing: float) -> Loss:
        return self._loss(split, batch, self._encode(split, batch), smoothing)

    def evaluate(self, split: str, batch: Indices, beam: int) -> tuple[float, list[str]]:
        encoded = self._encode(split, batch)
        loss = self._loss(split, batch, encoded, 0.0).true.item()
        self._generation.num_beams = beam
        # The plain `generate`: Whisper's own is built around long recordings, and would run the encoder again.
        output = transformers.GenerationMixin.generate(
            self.model,
            generation_config=self._generation,
            encoder_outputs=encoded,
            attention_mask=torch.ones(encoded[0].shape[:2], dtype=torch.long, device=self.device),
            decoder_input_ids=torch.tensor([self.labeller.prompt] * len(batch), device=self.device),
        )
        hypotheses = output[:, len(self.labeller.prompt) :]
        tokenizer = self.labeller.tokenizer
        texts = tokenizer.batch_decode(hypotheses, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return loss, [text.strip() for text in texts]
