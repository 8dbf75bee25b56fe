"""Trains Whisper, with its full window or a shorter one."""

import copy
from typing import Any

import numpy as np
import torch
import transformers

from tuner.training.batch import IGNORED, Batch, padded, real_targets
from tuner.training.loss import Loss, cross_entropy
from tuner.training.plan import Indices
from tuner.training.pretrained.base import Base, borrowed_model
from tuner.training.tasks.asr.audio import RATE
from tuner.training.tasks.asr.data import POSITIONS_PER_SECOND, Config, Data, Split
from tuner.training.tasks.asr.labels import WhisperLabeller
from tuner.training.tasks.asr.speech import SpeechTask, Tensors, set_spec_augment


class Whisper(SpeechTask):
    def __init__(self, config: Config, data: Data, labeller: WhisperLabeller, device: torch.device) -> None:
        model = borrowed_model(Base("AutoModelForSpeechSeq2Seq", config.source), config, device)
        set_spec_augment(model.config, config)
        encoder = model.model.encoder
        positions = data.window * POSITIONS_PER_SECOND
        encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:positions].clone())
        model.config.max_source_positions = encoder.max_source_positions = positions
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
        longest = max(int(split.tokens.max()) for split in data.splits.values())
        self._most_tokens = min(config.max_output_length or 2 * longest, labeller.room)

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

    def _inputs(self, features: list[np.ndarray]) -> Tensors:
        bins = self.extractor.feature_size
        spectra = np.empty((len(features), bins, self.extractor.nb_max_frames), np.float32)
        for spectrum, flat in zip(spectra, features, strict=True):
            stored = flat.reshape(-1, bins).T
            frames = stored.shape[1]
            spectrum[:, :frames] = stored
            spectrum[:, frames:] = stored[:, -1:]  # the last stored frame is pure padding
        return {"spectra": torch.from_numpy(spectra)}

    def _labels(self, examples: Split, indices: Indices) -> Tensors:
        """Return the decoder's inputs and targets. The prompt is given, not predicted, so it is no part of the loss."""
        prompt = self.labeller.prompt
        rows = [examples.labels[index] for index in indices]
        inputs = padded([prompt + row[:-1] for row in rows], prompt[0])
        return {"tokens": inputs} | real_targets([[IGNORED] * (len(prompt) - 1) + row for row in rows])

    def _run_encoder(self, batch: Batch) -> torch.Tensor:
        # Masks fall anywhere in the window, so a clip of any length loses the same share.
        return self.encoder(self.model.model._mask_input_features(batch["spectra"]))[0]

    def _loss(self, batch: Batch, hidden: torch.Tensor, smoothing: float) -> Loss:
        logits = self.model.proj_out(hidden.flatten(0, 1).index_select(0, batch["positions"]))
        return cross_entropy(logits, batch["targets"], smoothing)

    def loss(self, batch: Batch, smoothing: float) -> Loss:
        forced = self.model.model.decoder(batch["tokens"], encoder_hidden_states=self.encoded(batch), use_cache=False)
        return self._loss(batch, forced[0], smoothing)

    def evaluate(self, batch: Batch, beam: int) -> tuple[torch.Tensor, list[str]]:
        encoded = self.encoded(batch)
        forced = self.model.model.decoder(batch["tokens"], encoder_hidden_states=encoded, use_cache=True)
        prompts = batch["tokens"][:, : len(self.labeller.prompt)]
        if beam == 1:  # it keeps the audio's keys and values, but nothing of the reference
            cache = transformers.EncoderDecoderCache(transformers.DynamicCache(), forced.cache.cross_attention_cache)
            outputs = self._greedy(encoded, prompts, cache)
        else:
            outputs = self._beam_search(encoded, prompts, beam)
        tokenizer = self.labeller.tokenizer
        texts = tokenizer.batch_decode(outputs, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return self._loss(batch, forced[0], 0.0).true, [text.strip() for text in texts]

    def _greedy(self, encoded: torch.Tensor, prompts: torch.Tensor, cache: Any) -> torch.Tensor:
        """Decode greedily. Unlike `generate`, drop hypotheses that end: early in a search a few loop to the limit."""
        end = self.labeller.tokenizer.eos_token_id
        banned = prompts.new_tensor(self.model.generation_config.suppress_tokens or [])
        outputs = prompts.new_full((len(prompts), self._most_tokens), end)
        rows = torch.arange(len(prompts), device=prompts.device)  # those that have not ended
        tokens = prompts
        for position in range(self._most_tokens):
            step = self.model.model.decoder(tokens, encoder_hidden_states=encoded, cache=cache, use_cache=True)
            chosen = self.model.proj_out(step[0][:, -1]).index_fill(1, banned, -torch.inf).argmax(-1)
            outputs[rows, position] = chosen
            going_on = (chosen != end).nonzero().flatten()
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
