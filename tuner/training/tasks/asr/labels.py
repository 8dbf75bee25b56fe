"""Transcripts as the tokens of a Whisper or a CTC model."""

import itertools
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tuner.errors import SettingError, suggest
from tuner.training.tasks import pretrained


class WhisperLabeller:
    def __init__(self, source: str, model: dict[str, Any], language: str | None, speech_task: str) -> None:
        from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

        self.tokenizer = pretrained.tokenizer(source)
        vocabulary = self.tokenizer.get_vocab()
        generation = pretrained.read_json(source, "generation_config.json") or {}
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

    def encode(self, text: str) -> list[int]:
        # Whisper learnt to begin with a space.
        ids = self.tokenizer.encode(f" {text}", add_special_tokens=False, split_special_tokens=True)
        return [*ids, self.tokenizer.eos_token_id]

    def fault(self, ids: list[int], seconds: float) -> str | None:
        """Why the model cannot learn this transcript of a clip of this length, if it cannot."""
        if len(ids) > self.room:
            return f"the transcript has {len(ids)} tokens, and the model takes {self.room}"
        return None


class CtcLabeller:
    """The model's own characters if they cover the training text. Else new ones, which need a new output layer."""

    def __init__(
        self,
        source: str,
        model: dict[str, Any],
        texts: Sequence[str],
        normalize: Callable[[str], str],
        notes: list[str],
    ) -> None:
        self._model = model
        self._normalize = normalize
        known = pretrained.read_json(source, "vocab.json") or {}
        letters = "".join(key for key in known if len(key) == 1)
        self.is_upper = letters.isupper()
        needed = {character for text in texts for character in self._spelt(text)} - {" "}
        self.is_new = not needed <= set(known)
        if not self.is_new:
            self.tokenizer = pretrained.tokenizer(source)
            return
        lacking = f"lacks {' '.join(sorted(needed - set(known))[:12])}" if known else "has no characters of its own"
        notes.append(f"{source} {lacking}, so it gets a new output layer for the characters of your text.")
        self.is_upper = False
        needed = {character for text in texts for character in self._spelt(text)} - {" ", "|"}
        from transformers import Wav2Vec2CTCTokenizer

        with tempfile.TemporaryDirectory() as folder:
            symbols = ["<pad>", "<s>", "</s>", "<unk>", "|", *sorted(needed)]
            Path(folder, "vocab.json").write_text(json.dumps({symbol: index for index, symbol in enumerate(symbols)}))
            self.tokenizer = Wav2Vec2CTCTokenizer(f"{folder}/vocab.json")

    def _spelt(self, text: str) -> str:
        return self._normalize(text).upper() if self.is_upper else self._normalize(text)

    def encode(self, text: str) -> list[int]:
        delimiter = self.tokenizer.word_delimiter_token
        spelt = self._spelt(text)
        # Models in capitals come from fairseq, which ends every word with the delimiter, the last one too.
        if self.is_upper:
            spelt += " "
        return self.tokenizer.convert_tokens_to_ids([delimiter if c == " " else c for c in spelt])

    def fault(self, ids: list[int], seconds: float) -> str | None:
        needed = len(ids) + sum(a == b for a, b in itertools.pairwise(ids))  # a doubled letter needs a blank between
        is_short = frames(self._model, seconds) < needed
        return f"{seconds:.2f} s is too short for a transcript of {len(ids)} characters" if is_short else None


Labeller = WhisperLabeller | CtcLabeller


def frames(model: dict[str, Any], seconds: float) -> int:
    """How many outputs a CTC model gives for a clip."""
    length = round(seconds * 16_000)
    for kernel, stride in zip(model["conv_kernel"], model["conv_stride"], strict=True):
        length = (length - kernel) // stride + 1  # the output length of a convolution without padding
    return length
