"""The keys of `train: lm`, and its text as blocks of tokens."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, field_validator

from tuner.errors import InputError, SettingError, listing, require
from tuner.files import read_lines, read_text
from tuner.space.document import validate
from tuner.training import tasks
from tuner.training.config import DataFiles, DataPath, Sizes, TrainConfig, name_or_folder
from tuner.training.tables import json_rows
from tuner.training.tasks import pretrained


class DataConfig(DataFiles[DataPath]):
    block_size: int = Field(default=256, ge=2)
    """The most tokens in one example."""
    vocab_size: int = Field(default=2000, ge=257)
    """For a model from scratch, whose byte-level BPE is learnt from the training text."""


class Config(TrainConfig):
    data: DataConfig
    model: str | Sizes = Sizes()
    metric: Literal["perplexity", "loss"] = "perplexity"
    batch_size: int = Field(default=8, ge=1)
    eval_batch_size: int = Field(default=8, ge=1)

    @field_validator("model", mode="before")
    @classmethod
    def _name_or_sizes(cls, value: Any) -> Any:
        return name_or_folder(value) if isinstance(value, str) else validate(Sizes, value)

    @property
    def source(self) -> str | None:
        return self.init_from or (self.model if isinstance(self.model, str) else None)


class Text(NamedTuple):
    place: str
    prompt: str | None
    """None for text that is all predicted, and may be cut into blocks."""
    body: str
    is_record: bool
    """A record ends with the end-of-text token; running text does not."""


@dataclass(kw_only=True)
class Split(tasks.Split):
    blocks: list[np.ndarray]
    """The last `tokens` of each are predicted."""


@dataclass(kw_only=True)
class Data(tasks.Data):
    splits: dict[str, Split]
    tokenizer: Any


def prepare(config: Config, thorough: bool) -> Data:
    require("hf", "train: lm", "transformers")
    files = config.data
    width = 0 if isinstance(config.model, str) else config.model.width
    if config.source:
        model = pretrained.read_config(config.source)
        width = model.get("hidden_size") or model.get("n_embd") or model.get("d_model") or 1
        most = model.get("max_position_embeddings") or model.get("n_positions") or files.block_size
        if files.block_size > most:
            raise SettingError(("data", "block_size"), f"{files.block_size} is more than the model's {most} positions.")
        kinds = model.get("architectures") or ["CausalLM"]
        if not any(kind.endswith(("CausalLM", "LMHeadModel")) for kind in kinds):
            raise SettingError(("model",), f"{config.source} is a {kinds[0]}, not a causal language model.")
    splits, tokenizer = _encode(files, config.source, tasks.stamp(files.train, files.dev, files.test, config.source))
    return Data(splits=splits, width=width, tokenizer=tokenizer)


@functools.lru_cache(maxsize=4)
def _encode(files: DataConfig, source: str | None, _stamp: Any) -> tuple[dict[str, Split], Any]:
    texts = {}
    splits = {}
    name = "train"
    try:
        for name, (path, _) in files.splits().items():
            texts[name] = _read(Path(path))
        tokenizer = pretrained.tokenizer(source) if source else _learn(texts["train"], files.vocab_size)
        for name, (path, limit) in files.splits().items():
            blocks = list(_blocks(texts[name], tokenizer, files.block_size))[:limit]
            if not blocks:
                raise InputError(f"{path}: has fewer than two tokens, so there is nothing to predict.")
            lengths, tokens = np.array([(len(ids), predicted) for ids, predicted in blocks]).T
            splits[name] = Split(lengths=lengths, tokens=tokens, blocks=[ids for ids, _ in blocks])
    except SettingError:
        raise
    except InputError as error:
        raise SettingError(("data", name), str(error)) from None
    return splits, tokenizer


def _read(path: Path) -> list[Text]:
    if path.suffix.lower() not in (".jsonl", ".json", ".ndjson"):
        return [Text(str(path), None, read_text(path), False)]
    texts = []
    faults = []
    for number, row in json_rows(path, read_lines(path)):
        place = f"{path}:{number}"
        is_pair = "response" in row
        prompt = row.get("prompt") if is_pair else None
        body = row["response"] if is_pair else row.get("text")
        if not isinstance(body, str) or (is_pair and not isinstance(prompt, str)):
            faults.append(f"{place}: needs `text`, or `prompt` and `response`, as text. It has {', '.join(row)}")
        elif not body.strip():
            faults.append(f"{place}: the {'response' if is_pair else 'text'} is empty")
        else:
            texts.append(Text(place, prompt, body, True))
    if faults:
        raise InputError(f"these rows cannot be used. Mend or remove them:{listing(faults)}")
    return texts


def _learn(texts: list[Text], size: int) -> Any:
    import tokenizers
    import transformers

    learner = tokenizers.ByteLevelBPETokenizer()
    end = "<|endoftext|>"
    parts = (part for text in texts for part in (text.prompt or "", text.body))
    learner.train_from_iterator(parts, size, special_tokens=[end], show_progress=False)
    learnt = tokenizers.Tokenizer.from_str(learner.to_str())
    return transformers.PreTrainedTokenizerFast(tokenizer_object=learnt, eos_token=end)


def _blocks(texts: list[Text], tokenizer: Any, size: int) -> Iterator[tuple[np.ndarray, int]]:
    """Each block, and how many of its tokens are predicted. Its first never is: nothing comes before it."""
    faults = []
    for text in texts:
        prompt = [] if text.prompt is None else tokenizer.encode(text.prompt, verbose=False)
        body = tokenizer.encode(text.body, add_special_tokens=text.prompt is None, verbose=False)
        eos = tokenizer.eos_token_id
        if text.is_record and eos is not None and body[-1:] != [eos]:
            body = [*body, eos]
        ids = np.array(prompt + body, np.int32)
        if text.prompt is not None and len(ids) > size:
            faults.append(f"{text.place}: {len(ids)} tokens")
        for start in range(0, len(ids) - 1, size):
            block = ids[start : start + size]
            yield block, len(block) - max(1, len(prompt))
    if faults:
        raise InputError(f"these are longer than data.block_size ({size}). Raise it, or shorten them:{listing(faults)}")
