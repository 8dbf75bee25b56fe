"""Hugging Face models, by name or folder. What is on this machine is used without asking the Hub."""

import copy
import functools
import json
from pathlib import Path
from typing import Any

from tuner.errors import SettingError, first_line


def read_json(source: str, name: str) -> dict[str, Any] | None:
    """One of a model's files, or None if it has none. Quick, as it does not import transformers."""
    if Path(source).is_dir():
        return json.loads(Path(source, name).read_bytes()) if Path(source, name).exists() else None
    import huggingface_hub

    try:
        path = huggingface_hub.try_to_load_from_cache(source, name) or huggingface_hub.hf_hub_download(source, name)
    except huggingface_hub.errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:
        raise SettingError(("model",), f"'{source}' is no folder, and cannot be fetched: {first_line(error)}") from None
    return json.loads(Path(path).read_bytes()) if isinstance(path, str) else None


def read_config(source: str) -> dict[str, Any]:
    config = read_json(source, "config.json")
    if config is None:
        raise SettingError(("model",), f"{source} has no config.json. Give a folder that save_pretrained wrote.")
    return config


def load(kind: str, source: str, **options: Any) -> Any:
    """`transformers.<kind>.from_pretrained`."""
    import transformers

    transformers.utils.logging.disable_progress_bar()
    loader = getattr(transformers, kind)
    try:
        try:
            return loader.from_pretrained(source, local_files_only=True, **options)
        except (OSError, ValueError, TypeError):
            return loader.from_pretrained(source, **options)
    except (OSError, ValueError) as error:
        raise SettingError(("model",), f"{kind} cannot load '{source}': {first_line(error)}") from None


def tokenizer(source: str) -> Any:
    """Without its files a tokenizer loads empty and says nothing, so they are looked for first."""
    for name in ("tokenizer_config.json", "tokenizer.json", "vocab.json"):
        if read_json(source, name) is not None:
            loaded = load("AutoTokenizer", source)
            if loaded.vocab_size <= 1:  # the cache had only some of them
                loaded = load("AutoTokenizer", source, force_download=True)
            return loaded
    raise SettingError(("model",), f"{source} has no tokenizer. Save one into it with save_pretrained.")


def fresh_model(kind: str, source: str) -> Any:
    """A copy for one trial. The weights are read once a worker."""
    return copy.deepcopy(_pristine(kind, source))


@functools.lru_cache(maxsize=1)
def _pristine(kind: str, source: str) -> Any:
    import torch

    with torch.random.fork_rng(devices=[]):  # weights that the files lack must not depend on which trial came first
        torch.manual_seed(0)
        return load(kind, source, dtype=torch.float32)


class Saved:
    """`save` and `load` of a task whose checkpoints open with plain `from_pretrained`."""

    model: Any
    companions: list[Any]
    """Its tokenizer and feature extractor."""

    def save(self, folder: Path) -> None:
        for part in (self.model, *self.companions):
            part.save_pretrained(folder)

    def load(self, folder: Path) -> None:
        self.model.load_state_dict(load(type(self.model).__name__, str(folder)).state_dict())
