"""Define the keys of `train: seq2seq`, and store its data as token ids in files that the workers share."""

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from tuner.errors import SettingError, listing
from tuner.space.document import validate
from tuner.training import tasks
from tuner.training.config import NameOrSizes, Sizes, TrainConfig
from tuner.training.data import cache
from tuner.training.data.ragged import Ragged
from tuner.training.data.source import DataFiles, Dataset, blaming, existing_path, stamp
from tuner.training.pretrained import hub
from tuner.training.tasks.seq2seq.corpus import Columns, Corpus, Pair, Reader, sources_of
from tuner.training.tasks.seq2seq.scratch import units
from tuner.training.tasks.seq2seq.scratch.units import Kind
from tuner.training.tasks.seq2seq.tokens import Tokens

SIZES_FILE = "sizes.json"
UNITS_FILES = ("source_units", "target_units")
Encode = Callable[[str], Sequence[int]]


def _corpus(value: Any) -> Corpus:
    if isinstance(value, dict) and "dataset" in value:
        return validate(Dataset, value)
    if isinstance(value, dict) and set(value) == {"source", "target"}:
        value = [value["source"], value["target"]]
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or len(names) not in (1, 2) or not all(isinstance(name, str) for name in names):
        raise ValueError("give a table, two aligned files as {source: train.de, target: train.en}, or {dataset: NAME}.")
    return tuple(map(existing_path, names))


def _as_written(corpus: Corpus) -> Any:
    if isinstance(corpus, Dataset):
        return corpus.model_dump(exclude_none=True)
    return corpus[0] if len(corpus) == 1 else {"source": corpus[0], "target": corpus[1]}


class DataConfig(DataFiles[Annotated[Corpus, BeforeValidator(_corpus), PlainSerializer(_as_written)]]):
    columns: Columns = Columns()
    """The user's column names, where they differ from the defaults."""
    units: Kind = "word"
    source_units: Kind | None = None
    """The units of the source side, if they differ from `units`."""
    vocab_size: int = Field(default=8000, ge=8)
    """The maximum number of units on each side."""
    lowercase: bool = False


class Config(TrainConfig):
    data: DataConfig
    model: NameOrSizes = Sizes()
    source_prefix: str = ""
    """Text to put before each source, as T5 expects."""
    source_language: str | None = None
    target_language: str | None = None
    new_languages: dict[str, str] = {}
    """For each code that NLLB or mBART lacks, that of a related language from which it starts."""

    @property
    def source(self) -> str | None:
        if self.init_from and Path(self.init_from, "config.json").exists():
            return self.init_from
        return (self.init_from or self.model) if isinstance(self.model, str) else None

    @model_validator(mode="after")
    def _keys_fit_the_model(self) -> Self:
        if not self.source:
            self.refuse_lora()
            for key in ("source_prefix", "new_languages"):
                if getattr(self, key):
                    raise SettingError((key,), "is for a pretrained model, and `model` names none.")
        elif unused := sorted(self.data.model_fields_set & {"units", "source_units", "vocab_size"}):
            raise SettingError(("data", unused[0]), "a pretrained model brings its own tokenizer. Remove it.")
        return self


@dataclass(kw_only=True)
class Split(tasks.Split):
    sources: Ragged
    targets: Ragged
    """Each target runs from the decoder's prompt to its end token."""


@dataclass(kw_only=True)
class Data(tasks.Data):
    splits: dict[str, Split]

    @functools.cached_property
    def length_ratio(self) -> float:
        """Return the number of target tokens per source token in the training set."""
        train = self.splits["train"]
        return int(train.tokens.sum()) / int(train.sources.lengths.sum())


@dataclass(kw_only=True)
class ScratchData(Data):
    source_units: units.Units
    target_units: units.Units

    def examples_as_seen(self) -> list[tuple[str, str]]:
        train = self.splits["train"]
        source = self.source_units.decode(train.sources[0][:-1].tolist())
        target = self.target_units.decode(train.targets[0][1:-1].tolist())
        return [("the first pair", f"{source} → {tasks.in_the_loss(target)}")]


@dataclass(kw_only=True)
class PretrainedData(Data):
    tokens: Tokens

    def examples_as_seen(self) -> list[tuple[str, str]]:
        train, given = self.splits["train"], len(self.tokens.prompt)
        parts = (train.sources[0], train.targets[0][:given], train.targets[0][given:])
        source, prompt, target = (self.tokens.tokenizer.decode(ids.tolist()) for ids in parts)
        return [("the first pair", f"{source} → {prompt}{tasks.in_the_loss(target)}")]


def prepare(config: Config, thorough: bool) -> Data:
    files = config.data
    reader = Reader(files.columns, (config.source_language, config.target_language))
    sources = [source for corpus in (files.train, files.dev, files.test) for source in sources_of(corpus)]
    file_stamp = stamp(*sources, config.source or config.init_from)
    if config.source:
        hub.check_packages("hf", config)
        return _for_pretrained(
            files, reader, config.source, config.source_prefix, (*config.new_languages.items(),), file_stamp
        )
    assert isinstance(config.model, Sizes)
    if start := config.init_from:
        if not Path(start, SIZES_FILE).is_file():
            raise SettingError(("init_from",), f"{start} is not a seq2seq checkpoint: it has no {SIZES_FILE}.")
        saved = json.loads(Path(start, SIZES_FILE).read_text())
        if saved != config.model.sizes():
            raise SettingError(("init_from",), f"this checkpoint has other sizes. Set `model` to {saved}.")
    return _from_scratch(files, reader, start, config.model.width, file_stamp)


@functools.lru_cache(maxsize=4)
def _from_scratch(files: DataConfig, reader: Reader, start: str | None, width: int, file_stamp: Any) -> Data:
    def fill(folder: Path) -> None:
        notes: list[str] = []
        pairs = _read(files, reader, notes)
        if start:
            source_units, target_units = (units.load(Path(start, name)) for name in UNITS_FILES)
        else:
            sources = [pair.source for pair in pairs["train"]]
            targets = [pair.target for pair in pairs["train"]]
            source_units = units.learn(files.source_units or files.units, sources, files.vocab_size)
            target_units = units.learn(files.units, targets, files.vocab_size)
        source_units.save(folder / UNITS_FILES[0])
        target_units.save(folder / UNITS_FILES[1])
        _write(
            folder,
            pairs,
            notes,
            lambda text: [*source_units.encode(text), units.END],
            lambda text: [units.START, *target_units.encode(text), units.END],
        )

    folder = cache.cached(("pairs", files, reader, start, file_stamp), fill)
    splits, notes = _open(folder, prompt_length=1)
    source_units, target_units = (units.load(folder / name) for name in UNITS_FILES)
    return ScratchData(
        splits=splits,
        width=width,
        is_pretrained=False,
        notes=notes,
        source_units=source_units,
        target_units=target_units,
    )


@functools.lru_cache(maxsize=4)
def _for_pretrained(
    files: DataConfig,
    reader: Reader,
    source: str,
    prefix: str,
    new_languages: tuple[tuple[str, str], ...],
    file_stamp: Any,
) -> Data:
    tokens = Tokens(source, prefix, *reader.languages, dict(new_languages))

    def fill(folder: Path) -> None:
        notes = list(tokens.notes)
        pairs = _read(files, reader, notes)
        with blaming("train"):
            tokens.check_vocabulary(pairs["train"], notes)
        _write(folder, pairs, notes, tokens.encode_source, tokens.encode_target, tokens.most, files.too_long == "skip")

    folder = cache.cached(("pretrained pairs", files, reader, source, prefix, new_languages, file_stamp), fill)
    splits, notes = _open(folder, len(tokens.prompt))
    return PretrainedData(splits=splits, width=tokens.width, is_pretrained=True, notes=notes, tokens=tokens)


def _read(files: DataConfig, reader: Reader, notes: list[str]) -> dict[str, list[Pair]]:
    found = {}
    for name, (corpus, limit) in files.splits().items():
        with blaming(name):
            pairs = reader.pairs(corpus, name, limit, notes)
        if limit:
            sides = {"source": [pair.source for pair in pairs], "target": [pair.target for pair in pairs]}
            lengths = {f"the {side}'s length": list(map(len, texts)) for side, texts in sides.items()}
            words = {f"the {side}'s word count": [len(text.split()) for text in texts] for side, texts in sides.items()}
            notes += files.notes_on_order(name, sides | lengths | words)
        if files.lowercase:
            pairs = [pair._replace(source=pair.source.lower(), target=pair.target.lower()) for pair in pairs]
        found[name] = pairs
    return found


def _write(
    folder: Path,
    pairs: dict[str, list[Pair]],
    notes: list[str],
    encode_source: Encode,
    encode_target: Encode,
    most: int | None = None,
    skips: bool = False,
) -> None:
    references = {}
    for name, rows in pairs.items():
        too_long = []
        kept = []
        with (
            Ragged.writer(folder / f"{name}_sources", np.int32) as add_source,
            Ragged.writer(folder / f"{name}_targets", np.int32) as add_target,
        ):
            for pair in rows:
                source = encode_source(pair.source)
                target = encode_target(pair.target)
                if most and len(source) > most:
                    too_long.append(f"{pair.source_place}: the source has {len(source)} tokens")
                elif most and len(target) > most:
                    too_long.append(f"{pair.target_place}: the target has {len(target)} tokens")
                else:
                    add_source(source)
                    add_target(target)
                    kept.append(pair.target)
        if too_long and not (skips and kept):
            raise SettingError(
                ("data", name),
                f"the model takes {most} tokens. Shorten these, or set data.too_long: skip:{listing(too_long)}",
            )
        if too_long:
            notes.append(
                f"{len(too_long):,} of {len(rows):,} pairs are skipped, as too long:{listing(too_long, most=3)}"
            )
        references[name] = kept[:1] if name == "train" else kept
    (folder / "facts.json").write_text(json.dumps({"references": references, "notes": list(dict.fromkeys(notes))}))


def _open(folder: Path, prompt_length: int) -> tuple[dict[str, Split], list[str]]:
    facts = json.loads((folder / "facts.json").read_text())
    splits = {}
    for name, references in facts["references"].items():
        sources = Ragged(folder / f"{name}_sources", np.int32)
        targets = Ragged(folder / f"{name}_targets", np.int32)
        tokens = targets.lengths - prompt_length
        lengths = np.maximum(tokens, sources.lengths)
        splits[name] = Split(lengths=lengths, tokens=tokens, references=references, sources=sources, targets=targets)
    return splits, facts["notes"]
