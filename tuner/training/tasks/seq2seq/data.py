"""The keys of `train: seq2seq`, and its data as numbers."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, PlainSerializer

from tuner.errors import InputError, SettingError
from tuner.training import tasks
from tuner.training.config import DataFiles, DataPath, Sizes, TrainConfig, existing_path
from tuner.training.tasks.seq2seq import units
from tuner.training.tasks.seq2seq.corpus import read_pairs
from tuner.training.tasks.seq2seq.units import Kind

SIZES_FILE = "sizes.json"


def _files(value: Any) -> tuple[str, ...]:
    if isinstance(value, dict) and set(value) == {"source", "target"}:
        value = [value["source"], value["target"]]
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or len(names) not in (1, 2) or not all(isinstance(name, str) for name in names):
        raise ValueError("give a TSV file, or two aligned files as {source: train.de, target: train.en}.")
    return tuple(map(existing_path, names))


def _as_written(files: tuple[str, ...]) -> Any:
    return files[0] if len(files) == 1 else {"source": files[0], "target": files[1]}


Corpus = Annotated[tuple[DataPath, ...], BeforeValidator(_files), PlainSerializer(_as_written)]


class DataConfig(DataFiles[Corpus]):
    units: Kind = "word"
    source_units: Kind | None = None
    """For the source side alone, if it differs."""
    vocab_size: int = Field(default=8000, ge=8)
    """The most units on each side."""
    lowercase: bool = False


class Config(TrainConfig):
    data: DataConfig
    model: Sizes = Sizes()


@dataclass(kw_only=True)
class Split(tasks.Split):
    sources: list[np.ndarray]
    targets: list[np.ndarray]
    """Each between START and END."""


@dataclass(kw_only=True)
class Data(tasks.Data):
    splits: dict[str, Split]
    source_units: units.Units
    target_units: units.Units


def prepare(config: Config, thorough: bool) -> Data:
    files = config.data
    start = config.init_from
    if start:
        if not Path(start, SIZES_FILE).is_file():
            raise SettingError(("init_from",), f"{start} is not a seq2seq checkpoint: it has no {SIZES_FILE}.")
        saved = json.loads(Path(start, SIZES_FILE).read_text())
        if saved != config.model.sizes():
            raise SettingError(("init_from",), f"this checkpoint has other sizes. Set `model` to {saved}.")
    stamp = tasks.stamp(*files.train, *files.dev, *(files.test or ()), start)
    splits, (source_units, target_units) = _encode(files, start, stamp)
    return Data(splits=splits, width=config.model.width, source_units=source_units, target_units=target_units)


@functools.lru_cache(maxsize=4)
def _encode(config: DataConfig, start: str | None, _stamp: Any) -> tuple[dict[str, Split], list[units.Units]]:
    texts = {}
    for name, (files, limit) in config.splits().items():
        try:
            pairs = read_pairs(files)[:limit]
        except InputError as error:
            raise SettingError(("data", name), str(error)) from None
        if config.lowercase:
            pairs = [(source.lower(), target.lower()) for source, target in pairs]
        texts[name] = [list(side) for side in zip(*pairs, strict=True)]
    if start:
        sides = [units.load(Path(start, side)) for side in ("source_units", "target_units")]
    else:
        kinds = (config.source_units or config.units, config.units)
        sides = [units.learn(kind, side, config.vocab_size) for kind, side in zip(kinds, texts["train"], strict=True)]
    splits = {}
    for name, (source_texts, target_texts) in texts.items():
        sources = [np.array([*sides[0].encode(text), units.END], np.int32) for text in source_texts]
        targets = [np.array([units.START, *sides[1].encode(text), units.END], np.int32) for text in target_texts]
        tokens = np.array([len(target) - 1 for target in targets])  # START is not predicted
        lengths = np.maximum(tokens, [len(source) for source in sources])
        splits[name] = Split(lengths=lengths, tokens=tokens, references=target_texts, sources=sources, targets=targets)
    return splits, sides
