"""Define the keys of `train: lm`, and store its text as blocks of tokens in files that the workers share.

A token takes 5 bytes there. A text or JSON file is held in memory while it is tokenized, whereas Parquet and datasets
are read a few rows at a time.
"""

import functools
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from tuner.errors import InputError, SettingError
from tuner.training import tasks
from tuner.training.config import NameOrSizes, Sizes, TrainConfig
from tuner.training.data import cache
from tuner.training.data.ragged import Ragged
from tuner.training.data.source import DataFiles, Source, TooLong, blaming, name_of, stamp
from tuner.training.pretrained import hub
from tuner.training.tasks.lm.blocks import BlockMaker
from tuner.training.tasks.lm.texts import Chat, Columns, Example, Pair, Text, read_examples, reading_notes


class DataConfig(DataFiles[Source]):
    columns: Columns = Columns()
    """The user's column names, where they differ from the defaults."""
    block_size: int = Field(default=256, ge=2)
    """The maximum number of tokens in one example."""
    too_long: TooLong = "refuse"  # type: ignore[assignment]
    """What to do with a pair or a chat that is longer than a block."""
    vocab_size: int = Field(default=2000, ge=257)
    """The size of the byte-level BPE that a model from scratch learns from the training text."""


class Config(TrainConfig):
    data: DataConfig
    model: NameOrSizes = Sizes()
    metric: Literal["perplexity", "loss"] = "perplexity"
    batch_size: int = Field(default=8, ge=1)
    eval_batch_size: int = Field(default=8, ge=1)

    @property
    def source(self) -> str | None:
        return self.init_from or (self.model if isinstance(self.model, str) else None)


@dataclass(kw_only=True)
class Split(tasks.Split):
    blocks: Ragged
    predicted: Ragged
    """For each token of each block, whether it counts in the loss."""


@dataclass(kw_only=True)
class Data(tasks.Data):
    splits: dict[str, Split]
    tokenizer: Any
    stop_ids: list[int]
    """The tokens that end the assistant's turns in the training set."""
    shown: list[tuple[str, int]]
    """The places and indices of the training examples that first show each kind of turn."""

    def examples_as_seen(self) -> list[tuple[str, str]]:
        train = self.splits["train"]
        return [(place, self._spelt(train.blocks[index], train.predicted[index])) for place, index in self.shown]

    def _spelt(self, ids: np.ndarray, predicted: np.ndarray) -> str:
        """Decode from the start each time, as a tokenizer drops the space at the beginning of a text."""
        text = spelt = ""
        end = 0
        for is_learnt, run in itertools.groupby(predicted):
            end += len(list(run))
            so_far = self.tokenizer.decode(ids[:end].tolist(), clean_up_tokenization_spaces=False)
            piece, text = so_far[len(text) :], so_far
            spelt += tasks.in_the_loss(piece) if is_learnt else piece
        return spelt


def prepare(config: Config, thorough: bool) -> Data:
    hub.check_packages("hf", config)
    files = config.data
    source = config.source
    if source:
        width = _checked_width(source, files.block_size)
    else:
        assert isinstance(config.model, Sizes)
        config.refuse_lora()
        width = config.model.width
    file_stamp = stamp(files.train, files.dev, files.test, source)
    splits, tokenizer, facts = _open(files, source, file_stamp)
    notes = list(_notes(files, file_stamp)) if thorough else []
    notes += [note for of_split in facts.values() for note in of_split["notes"]]
    for name, split in splits.items():
        notes += files.notes_on_order(name, {"length": split.lengths.tolist()})
    return Data(
        splits=splits,
        width=width,
        is_pretrained=bool(source),
        notes=list(dict.fromkeys(notes)),
        tokenizer=tokenizer,
        stop_ids=facts["train"]["stop_ids"],
        shown=facts["train"]["shown"],
    )


@functools.lru_cache(maxsize=4)
def _notes(files: DataConfig, _stamp: Any) -> tuple[str, ...]:
    found = (
        note for name, (source, _) in files.splits().items() for note in reading_notes(source, name, files.columns)
    )
    return tuple(dict.fromkeys(found))


def _checked_width(source: str, block_size: int) -> int:
    model = hub.read_config(source)
    kinds = model.get("architectures") or ["CausalLM"]
    has_language_model_inside = "text_config" in model and not model.get("is_encoder_decoder")
    if not has_language_model_inside and not any(kind.endswith(("CausalLM", "LMHeadModel")) for kind in kinds):
        raise SettingError(("model",), f"{source} is a {kinds[0]}, not a causal language model.")
    most = hub.positions_of(model) or block_size
    if block_size > most:
        raise SettingError(("data", "block_size"), f"{block_size} is more than the model's {most} positions.")
    return hub.width_of(model)


@functools.lru_cache(maxsize=4)
def _open(files: DataConfig, source: str | None, file_stamp: Any) -> tuple[dict[str, Split], Any, dict[str, Any]]:
    tokenizer = hub.tokenizer(source) if source else _learnt_tokenizer(files, file_stamp)
    splits = {}
    facts = {}
    for name in files.splits():
        fill = functools.partial(_write_blocks, files, name, tokenizer)
        folder = cache.cached(("blocks", files, name, source, file_stamp), fill)
        blocks = Ragged(folder / "ids", np.int32)
        tokens = np.load(folder / "tokens.npy")
        facts[name] = json.loads((folder / "facts.json").read_text())
        splits[name] = Split(
            rows=facts[name]["rows"],
            lengths=blocks.lengths,
            tokens=tokens,
            blocks=blocks,
            predicted=Ragged(folder / "predicted", bool),
        )
    return splits, tokenizer, facts


def _write_blocks(files: DataConfig, name: str, tokenizer: Any, folder: Path) -> None:
    source, limit = files.splits()[name]
    tokens: list[int] = []
    notes: list[str] = []
    shown = []
    kinds: set[str] = set()
    maker = BlockMaker(tokenizer, files.block_size, files.too_long)
    with (
        blaming(name),
        Ragged.writer(folder / "ids", np.int32) as add_ids,
        Ragged.writer(folder / "predicted", bool) as add_predicted,
    ):
        for block in maker.blocks(read_examples(source, name, files.columns, notes), limit):
            if not block.kinds <= kinds:
                kinds |= block.kinds
                shown.append((block.place or name_of(source), len(tokens)))
            add_ids(block.ids)
            add_predicted(block.predicted)
            tokens.append(int(block.predicted.sum()))
        if not tokens:
            why = " ".join(maker.notes()) or "has fewer than two tokens, so there is nothing to predict."
            raise InputError(f"{name_of(source)}: {why}")
    facts = {"rows": maker.rows, "notes": [*notes, *maker.notes()], "shown": shown, "stop_ids": sorted(maker.stop_ids)}
    (folder / "facts.json").write_text(json.dumps(facts))
    np.save(folder / "tokens.npy", tokens)


def _learnt_tokenizer(files: DataConfig, file_stamp: Any) -> Any:
    import tokenizers
    import transformers

    end = "<|endoftext|>"

    def fill(folder: Path) -> None:
        learner = tokenizers.ByteLevelBPETokenizer()
        with blaming("train"):
            parts = _parts(read_examples(files.train, "train", files.columns))
            learner.train_from_iterator(parts, files.vocab_size, special_tokens=[end], show_progress=False)
        learner.save(str(folder / "tokenizer.json"))

    folder = cache.cached(("bpe", files.train, files.columns, files.vocab_size, file_stamp), fill)
    return transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), eos_token=end)


def _parts(examples: Iterable[Example]) -> Iterator[str]:
    for example in examples:
        if isinstance(example, Text):
            yield from (piece for _, piece in example.pieces())
        elif isinstance(example, Pair):
            yield from (example.prompt, example.response)
        elif isinstance(example, Chat):
            yield from (turn["content"] for turn in example.turns)
