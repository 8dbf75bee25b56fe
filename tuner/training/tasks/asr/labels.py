"""Encode transcripts as the tokens of a Whisper or a CTC model."""

import itertools
import json
import math
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tuner.errors import SettingError, suggest
from tuner.training.pretrained import hub

POSITIONS_PER_SECOND = 50  # of Whisper's encoder, and of its timestamps
_RATE = 16_000
# w2v-BERT's filterbank has a window of 25 ms every 10 ms, and two of those make one input frame.
_FILTERBANK_STAGES = [(400, 160), (2, 2)]


class WhisperLabeller:
    def __init__(self, source: str, model: dict[str, Any], language: str | None, speech_task: str) -> None:
        from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

        self.tokenizer = hub.tokenizer(source)
        vocabulary = self.tokenizer.get_vocab()
        generation = hub.read_json(source, "generation_config.json") or {}
        prompt = ["<|startoftranscript|>", "<|notimestamps|>"]
        self.language = None
        if generation.get("is_multilingual", "<|transcribe|>" in vocabulary):
            name = (language or generation.get("language") or "").lower().strip("<|>")
            self.language = TO_LANGUAGE_CODE.get(name, name)
            if not name:
                raise SettingError(
                    ("language",), "this Whisper is multilingual. Name the language, as in `language: yo`."
                )
            if f"<|{self.language}|>" not in vocabulary:
                hint = suggest(name, [*LANGUAGES, *TO_LANGUAGE_CODE]).partition("Valid")[0]
                raise SettingError(("language",), f"Whisper has no '{name}'. {hint} A related language also serves.")
            prompt[1:1] = [f"<|{self.language}|>", f"<|{speech_task}|>"]
        elif (language or "en").lower() not in ("en", "english") or speech_task != "transcribe":
            raise SettingError(("language",), f"{source} only transcribes English. Use a multilingual Whisper.")
        prompt_ids = [vocabulary[token] for token in prompt if token in vocabulary]
        self.prompt = prompt_ids or [model["decoder_start_token_id"]]
        self.room = model["max_target_positions"] - len(self.prompt)
        self.room_in_a_window = model["max_target_positions"] // 2 - len(self.prompt)
        """In a long recording, decoders keep the other half of the positions for the text that came before."""
        self._start_of_earlier_text = vocabulary.get("<|startofprev|>")
        # Timestamps follow this token in the model, even where an old tokenizer's files do not list them.
        self._first_timestamp = self.prompt[-1] + 1
        last_timestamp = self._first_timestamp + model["max_source_positions"]
        self.has_timestamps = "<|notimestamps|>" in vocabulary and last_timestamp < model["vocab_size"]

    def timestamp(self, seconds: float) -> int:
        return self._first_timestamp + round(seconds * POSITIONS_PER_SECOND)

    def prompt_for_timestamps(self, earlier_text: list[int]) -> list[int]:
        start = self._start_of_earlier_text
        return ([start, *earlier_text] if start and earlier_text else []) + self.prompt[:-1]

    def encode(self, text: str) -> list[int]:
        # Whisper learnt to begin with a space.
        ids = self.tokenizer.encode(f" {text}".rstrip(), add_special_tokens=False, split_special_tokens=True)
        return [*ids, self.tokenizer.eos_token_id]

    def fault(self, ids: list[int], seconds: float) -> str | None:
        """Return why the model cannot learn this transcript for a clip of this length, or None if it can."""
        if len(ids) > self.room:
            return f"the transcript has {len(ids)} tokens, and the model takes {self.room}. Or set data.too_long: skip"
        return None


class CtcLabeller:
    """Encode with the model's own characters if they cover the training text, or else with new ones.

    New characters need a new output layer.
    """

    def __init__(
        self,
        source: str,
        model: dict[str, Any],
        language: str | None,
        texts: Sequence[str],
        normalize: Callable[[str], str],
        notes: list[str],
    ) -> None:
        self._model = model
        self._normalize = normalize
        self.adapter: str | None = None
        """The language of the MMS adapter to start from."""
        known = hub.read_json(source, "vocab.json") or {}
        if any(isinstance(value, dict) for value in known.values()):  # MMS has one for each language
            self.adapter = _adapter_for(language, known, source, notes)
            known = known[self.adapter] if self.adapter else {}
        letters = "".join(key for key in known if len(key) == 1)
        self.is_upper = letters.isupper()
        needed = {character for text in texts for character in self._spelt(text)} - {" "}
        self.known = known
        """The row of the output layer for each of the model's own characters."""
        self.is_new = not needed <= set(known)
        if not self.is_new:
            # With this language's characters alone, a checkpoint opens like any wav2vec2's.
            self.tokenizer = _character_tokenizer(known) if self.adapter else hub.tokenizer(source)
            return
        lacking = f"lacks {' '.join(sorted(needed - set(known))[:12])}" if known else "has no characters for this"
        notes.append(f"{source} {lacking}, so it gets a new output layer for the characters of your text.")
        self.is_upper = False
        needed = {character for text in texts for character in self._spelt(text)} - {" ", "|"}
        symbols = ["<pad>", "<s>", "</s>", "<unk>", "|", *sorted(needed)]
        self.tokenizer = _character_tokenizer({symbol: index for index, symbol in enumerate(symbols)})

    def own_row(self, symbol: str) -> int | None:
        """Return the row that the model has for a symbol of the new output layer, in either case."""
        return next((self.known[one] for one in (symbol, symbol.upper()) if one in self.known), None)

    def _spelt(self, text: str) -> str:
        return self._normalize(text).upper() if self.is_upper else self._normalize(text)

    def encode(self, text: str) -> list[int]:
        delimiter = self.tokenizer.word_delimiter_token
        spelt = self._spelt(text)
        # Models in capitals come from fairseq, which ends every word with the delimiter, the last one too.
        if self.is_upper and spelt:
            spelt += " "
        return self.tokenizer.convert_tokens_to_ids([delimiter if c == " " else c for c in spelt])

    def fault(self, ids: list[int], seconds: float) -> str | None:
        frames = self.frames(seconds)
        if frames < 1:
            return f"{seconds:.3f} s is too short for the model to hear"
        needed = len(ids) + sum(a == b for a, b in itertools.pairwise(ids))  # a doubled letter needs a blank between
        if frames < needed:
            return f"{seconds:.2f} s is too short for a transcript of {len(ids)} characters"
        return None

    def maskable_frames(self, samples: int) -> int:
        """Return the number of frames that the transformer's first layer sees."""
        model = self._model
        stages = _FILTERBANK_STAGES
        if "conv_stride" in model:
            stages = list(zip(model["conv_kernel"], model["conv_stride"], strict=True))
        length = samples
        for kernel, stride in stages:
            length = (length - kernel) // stride + 1  # the output length of a convolution without padding
        return length

    def frames(self, seconds: float) -> int:
        """Return the number of outputs that the model gives for a clip."""
        length = self.maskable_frames(round(seconds * _RATE))
        if self._model.get("add_adapter"):  # padded convolutions after the transformer, unlike MMS's adapters
            for _ in range(self._model["num_adapter_layers"]):
                length = math.ceil(length / self._model["adapter_stride"])
        return length


Labeller = WhisperLabeller | CtcLabeller


def _adapter_for(language: str | None, vocabularies: dict[str, Any], source: str, notes: list[str]) -> str | None:
    if language is None:
        raise SettingError(
            ("language",), f"{source} has an adapter for each language. Name yours by ISO 639-3, as in `language: yor`."
        )
    if language in vocabularies:
        return language
    spellings = [code for code in vocabularies if code.startswith(language.lower()[:3])]
    if spellings or not re.fullmatch("[a-z]{3}", language):  # `yo` or `Yoruba`, or a code that needs its script
        hint = f"It has {', '.join(spellings[:12])}." if spellings else "Give its ISO 639-3 code, such as yor."
        raise SettingError(("language",), f"{source} has no '{language}'. {hint}")
    notes.append(f"{source} has no adapter for {language}, so training starts from its default one.")
    return None


def _character_tokenizer(vocabulary: dict[str, int]) -> Any:
    from transformers import Wav2Vec2CTCTokenizer

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "vocab.json").write_text(json.dumps(vocabulary))
        return Wav2Vec2CTCTokenizer(f"{folder}/vocab.json")
