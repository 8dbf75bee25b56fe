"""Tokenizes pairs for a pretrained encoder-decoder: T5, Marian, mBART, NLLB and their relatives."""

from collections.abc import Sequence
from typing import Any

from tuner.errors import InputError, SettingError, suggest
from tuner.training.pretrained import hub
from tuner.training.tasks.seq2seq.corpus import Pair

_SAMPLE = 200  # targets on which the vocabulary is tried


class Tokens:
    def __init__(self, source: str, prefix: str, source_language: str | None, target_language: str | None) -> None:
        model = hub.read_config(source)
        if not model.get("is_encoder_decoder") or model.get("model_type") == "whisper":
            raise SettingError(("model",), f"{source} is a {model.get('model_type')}, not an encoder-decoder for text.")
        self._source = source
        self.width = hub.width_of(model)
        self.most = hub.positions_of(model)
        self.notes: list[str] = []
        self.tokenizer = tokenizer = hub.tokenizer(source)
        self._prefix = prefix or self._marian_prefix(target_language)
        if not self._prefix and (examples := _task_prefixes(model)):
            self.notes.append(
                f"{source} was trained with a prefix such as '{examples[0]}', and source_prefix is not set."
            )
        if hasattr(tokenizer, "src_lang"):
            tokenizer.src_lang = self._known_language("source_language", source_language)
            tokenizer.tgt_lang = self._known_language("target_language", target_language)
            tokenizer.init_kwargs |= {"src_lang": source_language, "tgt_lang": target_language}  # which it saves

        # What the tokenizer puts around a target: NLLB and mBART-50 the language before it, the first mBART after it.
        frame = tokenizer(text_target="")["input_ids"]
        end = frame.index(tokenizer.eos_token_id)
        self._after_end = len(frame) - end - 1
        # mBART starts its decoder with a target's last token, and has no use for the config's.
        start = frame[-1] if model["model_type"] == "mbart" else model.get("decoder_start_token_id")
        self.prompt = [tokenizer.pad_token_id if start is None else start, *frame[:end]]
        """The tokens that the decoder is given and does not predict."""

    def _marian_prefix(self, language: str | None) -> str:
        """Return the source prefix that selects the target language of a multilingual Marian model, or else ""."""
        codes = [code.strip("<>") for code in getattr(self.tokenizer, "supported_language_codes", [])]
        if len(codes) > 1 and language not in codes:
            raise self._unknown("target_language", language, codes)
        return f">>{language}<< " if language in codes else ""

    def _known_language(self, key: str, language: str | None) -> str:
        # NLLB lists its languages only among its special tokens.
        codes = getattr(self.tokenizer, "lang_code_to_id", None) or [
            token for token in self.tokenizer.all_special_tokens if not token.startswith("<")
        ]
        if language is None or language not in codes:
            raise self._unknown(key, language, list(codes))
        return language

    def _unknown(self, key: str, language: str | None, codes: list[str]) -> SettingError:
        if language is None:
            return SettingError(
                (key,), f"{self._source} is multilingual. Name the language, as in `{key}: {codes[0]}`."
            )
        near = [code for code in codes if code.lower().startswith(language.lower()[:3])]
        hint = f"It has {', '.join(near[:8])}." if near else suggest(language, codes).partition("Valid")[0]
        example = f"Its codes are like {codes[0]}, and a related language also serves."
        return SettingError((key,), f"{self._source} has no '{language}'. {hint or example}")

    def encode_source(self, text: str) -> list[int]:
        return self.tokenizer(self._prefix + text, verbose=False)["input_ids"]

    def encode_target(self, text: str) -> list[int]:
        """Return the target's tokens, from the prompt to the end token."""
        ids = self.tokenizer(text_target=text, verbose=False)["input_ids"]
        return self.prompt[:1] + ids[: len(ids) - self._after_end]

    def decode(self, rows: Any) -> list[str]:
        return self.tokenizer.batch_decode(rows, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def check_vocabulary(self, pairs: Sequence[Pair], notes: list[str]) -> None:
        """Warn or raise if the model cannot write the targets. t5-small, say, has no tokens for Chinese or for ñ."""
        sample = pairs[:_SAMPLE]
        rows = [self.encode_target(pair.target) for pair in sample]
        unknown = self.tokenizer.unk_token_id
        lossy = [pair for pair, row in zip(sample, rows, strict=True) if unknown in row[len(self.prompt) : -1]]
        if not lossy:
            return
        written = sum(len("".join(text.split())) for text in self.decode(rows))
        kept = written / sum(len("".join(pair.target.split())) for pair in sample)
        problem = f"{self._source} has no tokens for {1 - kept:.1%} of the targets' characters, first at"
        if kept < 0.5:
            raise InputError(f"{problem} {lossy[0].target_place}. Use a model that knows their script.")
        notes.append(f"{problem} {lossy[0].target_place}. It can never write those.")


def _task_prefixes(model: dict[str, Any]) -> list[str]:
    tasks = model.get("task_specific_params") or {}
    return [task["prefix"] for name, task in tasks.items() if name.startswith("translation") and "prefix" in task]
