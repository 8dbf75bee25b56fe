"""Tokenize pairs for a pretrained encoder-decoder: T5, Marian, mBART, NLLB and their relatives."""

from collections.abc import Mapping, Sequence
from typing import Any

from tuner.errors import InputError, SettingError
from tuner.training.pretrained import hub
from tuner.training.tasks.seq2seq.corpus import Pair
from tuner.training.tasks.seq2seq.header import spellings_of

_SAMPLE = 200  # targets on which the vocabulary is tried


class Tokens:
    def __init__(
        self,
        source: str,
        prefix: str,
        source_language: str | None,
        target_language: str | None,
        new_languages: Mapping[str, str],
    ) -> None:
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
        self.new_rows: dict[int, int] = {}
        """For the token of each new language, the one whose embedding it starts from."""
        for code, related in new_languages.items():
            self._add_language(code, related)
        if hasattr(tokenizer, "src_lang"):
            source_language = self._loadable(self._known_language("source_language", source_language), new_languages)
            tokenizer.src_lang = source_language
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

    def _codes(self) -> list[str]:
        # NLLB lists its languages only among its special tokens, and so does mBART those that were added.
        special = [token for token in self.tokenizer.all_special_tokens if not token.startswith(("<", "__"))]
        return list(dict.fromkeys([*getattr(self.tokenizer, "lang_code_to_id", ()), *special]))

    def _add_language(self, code: str, related: str) -> None:
        tokenizer = self.tokenizer
        if code in self._codes():  # as in a model that an earlier training has saved
            return
        if related not in self._codes():
            raise self._unknown("new_languages", related, self._codes())
        if related not in tokenizer.all_special_tokens or code in tokenizer.get_vocab() or not code.isidentifier():
            raise SettingError(("new_languages",), f"{self._source} cannot take '{code}'. Spell it like {related}.")
        tokenizer.add_special_tokens({"extra_special_tokens": [code]}, replace_extra_special_tokens=False)
        new, old = tokenizer.convert_tokens_to_ids([code, related])
        self.new_rows[new] = self.new_rows.get(old, old)

    def _loadable(self, source_language: str, new_languages: Mapping[str, str]) -> str:
        """Return the code for the sources. mBART-50's tokenizer does not load again with a new one there."""
        if "MBart50" not in type(self.tokenizer).__name__ or source_language in self.tokenizer.lang_code_to_id:
            return source_language
        if source_language not in new_languages:
            raise SettingError(("new_languages",), f"must name the language that {source_language} started from.")
        related = new_languages[source_language]
        self.notes.append(f"mBART-50 takes no new source code, so sources in {source_language} are marked {related}.")
        return related

    def _known_language(self, key: str, language: str | None) -> str:
        if language is None or language not in self._codes():
            raise self._unknown(key, language, self._codes())
        return language

    def _unknown(self, key: str, language: str | None, codes: list[str]) -> SettingError:
        if not codes:
            return SettingError((key,), f"{self._source} has no language codes.")
        if language is None:
            return SettingError(
                (key,), f"{self._source} is multilingual. Name the language, as in `{key}: {codes[0]}`."
            )
        # Only another spelling of the same language is offered. Codes that are alike are of unrelated ones.
        spelt = set(spellings_of(language.lower().replace("-", "_"))[1:])
        hint = f"Its codes are like {codes[0]}."
        if same := [code for code in codes if spelt & set(spellings_of(code)[1:])]:
            hint = f"It has {', '.join(same[:8])}."
        if key != "new_languages" and hasattr(self.tokenizer, "src_lang"):
            hint += f" To add a language, start it from a related one: `new_languages: {{{language}: RELATED_CODE}}`."
        return SettingError((key,), f"{self._source} has no '{language}'. {hint}")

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
