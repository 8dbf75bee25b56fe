"""Train Whisper.

Clips may be trained on a short window, but the model is scored and saved with its own.
"""

import copy
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers

from tuner.training.batch import IGNORED, Batch, Collate, padded, real_targets
from tuner.training.loops import NO_GUARD, Hypothesis, LoopGuard
from tuner.training.loss import Loss, chunked_cross_entropy, total
from tuner.training.plan import Indices
from tuner.training.pretrained.base import Base, borrowed_model
from tuner.training.tasks.asr.audio import RATE
from tuner.training.tasks.asr.data import JOINED, Config, Data, Split
from tuner.training.tasks.asr.labels import WhisperLabeller
from tuner.training.tasks.asr.speech import SpeechTask, Tensors, set_spec_augment

_STRIDE = 2  # frames of the spectrum for each of the encoder's positions


class Whisper(SpeechTask):
    def __init__(self, config: Config, data: Data, labeller: WhisperLabeller, device: torch.device) -> None:
        model = borrowed_model(Base("AutoModelForSpeechSeq2Seq", config.source), config, device)
        set_spec_augment(model.config, config)
        encoder = model.model.encoder
        if config.freeze_encoder:
            encoder.requires_grad_(False)
        embedding = model.get_input_embeddings()
        # The output layer's dense gradient then takes in the few rows of the embedding's, and no second table of
        # zeros is made. A GPU makes one in no time.
        embedding.sparse = device.type == "cpu" and embedding.weight is model.proj_out.weight
        extractor = transformers.WhisperFeatureExtractor(model.config.num_mel_bins, chunk_length=data.window)
        super().__init__(model, encoder, extractor, config, data, device)
        self.labeller = labeller
        self._set_generation()
        longest = max(int(split.lengths.max()) for split in data.splits.values())
        self._most_tokens = min(config.max_output_length or 2 * longest, labeller.room)
        held_out = {name: split for name, split in data.splits.items() if name != "train"}
        self._guards = {name: LoopGuard(split.labels) for name, split in held_out.items()}

    def _set_generation(self) -> None:
        """Set the generation config. It is saved, so that transformers' pipeline decodes as validation did."""
        saved = self.model.generation_config
        saved.forced_decoder_ids = None
        if self.labeller.language and hasattr(saved, "lang_to_id"):
            saved.language = self.labeller.language
            saved.task = self.config.speech_task
        # Whisper may not begin with a lone space or with its end. But the first is how a word in Thai, Chinese and many
        # other scripts begins, and the second is all there is to say of silence.
        saved.begin_suppress_tokens = None
        self.model.config.begin_suppress_tokens = None
        taught = {token for row in self.data.splits["train"].labels for token in row}
        saved.suppress_tokens = [token for token in saved.suppress_tokens or [] if token not in taught] or None
        self.model.config.suppress_tokens = None

    def _extract(self, samples: np.ndarray) -> np.ndarray:
        """Return [frames, mel bins] features up to the first frame of pure padding, which all later ones equal."""
        spectrum = self.extractor(samples, sampling_rate=RATE)["input_features"][0]
        return spectrum.T[: len(samples) // self.extractor.hop_length + 4]

    def _inputs(self, features: list[np.ndarray], frames: Indices) -> Tensors:
        bins = self.extractor.feature_size
        spectra = np.empty((len(features), bins, _STRIDE * frames[0]), np.float32)
        for spectrum, flat in zip(spectra, features, strict=True):
            stored = flat.reshape(-1, bins)[: spectrum.shape[1]].T
            spectrum[:, : stored.shape[1]] = stored
            spectrum[:, stored.shape[1] :] = stored[:, -1:]  # the last stored frame is pure padding
        return {"spectra": torch.from_numpy(spectra)}

    def _labels(self, examples: Split, indices: Indices) -> Tensors:
        """Return the decoder's inputs and targets. The prompt is given, not predicted, so it is no part of the loss."""
        rows = [(examples.prompts[index], examples.labels[index]) for index in indices]
        inputs = padded([prompt + labels[:-1] for prompt, labels in rows], self.labeller.prompt[0])
        return {"tokens": inputs} | real_targets([[IGNORED] * (len(prompt) - 1) + labels for prompt, labels in rows])

    def collator(self, split: str) -> Collate:
        of_clips = super().collator(split)
        replaced = self.data.replaced
        if split != "train" or not replaced:
            return of_clips
        of_windows = super().collator(JOINED)

        def collate(indices: Indices) -> Batch:
            clips = [index for index in indices.tolist() if index not in replaced]
            windows = [replaced[index] for index in indices.tolist() if index in replaced]
            parts = [make(np.array(part)) for make, part in ((of_clips, clips), (of_windows, windows)) if part]
            return Batch(split, indices, {}, tuple(parts))

        return collate

    def _run_encoder(self, batch: Batch) -> torch.Tensor:
        positions = batch["spectra"].shape[-1] // _STRIDE
        with (  # the encoder then takes a short window, and adds the first rows of its table of positions
            mock.patch.object(self.encoder.config, "max_source_positions", positions),
            mock.patch.object(self.encoder.embed_positions, "num_embeddings", positions),
        ):
            # Masks fall anywhere in the window, so a clip of any length loses the same share.
            return self.encoder(self.model.model._mask_input_features(batch["spectra"]))[0]

    def _decoded(self, tokens: torch.Tensor, encoded: torch.Tensor, cache: Any = None) -> torch.Tensor:
        """Run the decoder. The cache is passed by position, as its name depends on the version of transformers."""
        return self.model.model.decoder(tokens, None, encoded, cache, use_cache=cache is not None)[0]

    def _loss(self, batch: Batch, hidden: torch.Tensor, smoothing: float) -> Loss:
        hidden = hidden.flatten(0, 1).index_select(0, batch["positions"])
        output_layer = self.model.proj_out
        return chunked_cross_entropy(output_layer, output_layer.out_features, hidden, batch["targets"], smoothing)

    def loss(self, batch: Batch, smoothing: float) -> Loss:
        if batch.parts:
            return total(self.loss(part, smoothing) for part in batch.parts)
        return self._loss(batch, self._decoded(batch["tokens"], self.encoded(batch)), smoothing)

    def evaluate(self, batch: Batch, beam: int, stop_loops: bool) -> tuple[torch.Tensor, list[Hypothesis]]:
        encoded = self.encoded(batch)
        cache = transformers.EncoderDecoderCache(transformers.DynamicCache(), transformers.DynamicCache())
        loss = self._loss(batch, self._decoded(batch["tokens"], encoded, cache if beam == 1 else None), 0.0).true
        prompts = batch["tokens"][:, : len(self.labeller.prompt)]
        guard = self._guards[batch.split] if stop_loops else NO_GUARD
        if beam == 1:  # it keeps the audio's keys and values, but nothing of the reference
            cache = transformers.EncoderDecoderCache(transformers.DynamicCache(), cache.cross_attention_cache)
            outputs = self._greedy(encoded, prompts, cache, guard).tolist()
        else:
            outputs = self._beam_search(encoded, prompts, beam).tolist()
        tokenizer = self.labeller.tokenizer
        texts = tokenizer.batch_decode(outputs, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        checked = zip(texts, outputs, guard.are_looping(outputs, [tokenizer.eos_token_id]), strict=True)
        return loss, [Hypothesis(text.strip(), loops or self._runs_on(row, guard)) for text, row, loops in checked]

    def _runs_on(self, tokens: list[int], guard: LoopGuard) -> bool:
        """Whether a hypothesis outgrew the default limit, which no reference does. That is a loop with changes."""
        is_watched = guard.enabled and not self.config.max_output_length
        return is_watched and self.labeller.tokenizer.eos_token_id not in tokens

    def _greedy(self, encoded: torch.Tensor, prompts: torch.Tensor, cache: Any, guard: LoopGuard) -> torch.Tensor:
        """Decode greedily. Unlike `generate`, take each hypothesis out of the batch once it ends or loops."""
        end = self.labeller.tokenizer.eos_token_id
        banned = prompts.new_tensor(self.model.generation_config.suppress_tokens or [])
        outputs = prompts.new_full((len(prompts), self._most_tokens), end)
        rows = torch.arange(len(prompts), device=prompts.device)  # those that have not ended
        tokens = prompts
        for position in range(self._most_tokens):
            hidden = self._decoded(tokens, encoded, cache)[:, -1]
            chosen = self.model.proj_out(hidden).index_fill(1, banned, -torch.inf).argmax(-1)
            outputs[rows, position] = chosen
            goes_on = chosen != end
            if guard.is_due(position + 1):
                goes_on &= ~goes_on.new_tensor(guard.are_looping(outputs[rows, : position + 1].tolist()))
            going_on = goes_on.nonzero().flatten()
            if not len(going_on):
                break
            if len(going_on) < len(rows):
                rows = rows[going_on]
                encoded = encoded[: len(rows)]  # only its shape counts, once its keys and values are in the cache
                cache.batch_select_indices(going_on)
            tokens = chosen[going_on, None]
        return outputs

    def _beam_search(self, encoded: torch.Tensor, prompts: torch.Tensor, beam: int) -> torch.Tensor:
        settings = copy.deepcopy(self.model.generation_config)
        settings.update(num_beams=beam, max_length=prompts.shape[1] + self._most_tokens)
        # The plain `generate`: Whisper's own is built around long recordings, and would run the encoder again.
        outputs = transformers.GenerationMixin.generate(
            self.model,
            generation_config=settings,
            encoder_outputs=transformers.modeling_outputs.BaseModelOutput(encoded),
            attention_mask=prompts.new_ones(encoded.shape[:2]),
            decoder_input_ids=prompts,
        )
        return outputs[:, prompts.shape[1] :]
