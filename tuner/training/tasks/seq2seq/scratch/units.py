"""Convert text to token ids and back, by words, characters or SentencePiece."""

import io
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

import sentencepiece

from tuner.errors import SettingError

Kind = Literal["word", "char", "sentencepiece"]
PAD, UNKNOWN, START, END = range(4)
_SPECIALS = ["<pad>", "<unk>", "<s>", "</s>"]


class Units(Protocol):
    def __len__(self) -> int: ...

    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: Sequence[int]) -> str: ...

    def save(self, stem: Path) -> None: ...


class Symbols:
    def __init__(self, kind: str, symbols: list[str]) -> None:
        self.kind = kind
        self.symbols = symbols
        self._ids = {symbol: index for index, symbol in enumerate(symbols) if index > END}

    def __len__(self) -> int:
        return len(self.symbols)

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(unit, UNKNOWN) for unit in (text.split() if self.kind == "word" else text)]

    def decode(self, ids: Sequence[int]) -> str:
        separator = " " if self.kind == "word" else ""
        return separator.join(self.symbols[index] for index in ids)

    def save(self, stem: Path) -> None:
        content = json.dumps({"kind": self.kind, "symbols": self.symbols}, ensure_ascii=False)
        stem.with_suffix(".json").write_text(content, "utf-8")


class Pieces:
    def __init__(self, model: bytes) -> None:
        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)

    def __len__(self) -> int:
        return len(self._processor)

    def encode(self, text: str) -> list[int]:
        return self._processor.encode(text)

    def decode(self, ids: Sequence[int]) -> str:
        return self._processor.decode(list(ids))

    def save(self, stem: Path) -> None:
        stem.with_suffix(".model").write_bytes(self._model)


def learn(kind: Kind, texts: Sequence[str], size: int) -> Units:
    """Learn a vocabulary of at most `size` units, including the four special ones."""
    if kind != "sentencepiece":
        counts = Counter(unit for text in texts for unit in (text.split() if kind == "word" else text))
        return Symbols(kind, _SPECIALS + [unit for unit, _ in counts.most_common(size - len(_SPECIALS))])
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            pad_id=PAD,
            unk_id=UNKNOWN,
            bos_id=START,
            eos_id=END,
            num_threads=1,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        cause = str(error).rpartition("] ")[2].partition(" Increase")[0]
        raise SettingError(("data", "vocab_size"), f"SentencePiece cannot learn {size} units. {cause}") from None
    return Pieces(model.getvalue())


def load(stem: Path) -> Units:
    if stem.with_suffix(".model").exists():
        return Pieces(stem.with_suffix(".model").read_bytes())
    return Symbols(**json.loads(stem.with_suffix(".json").read_text("utf-8")))
