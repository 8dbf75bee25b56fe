"""Read a model's files, by Hub name or from a folder.

Files on this machine are used without asking the Hub.
"""

import json
from pathlib import Path
from typing import Any

from tuner import collector
from tuner.errors import SettingError, first_line, require
from tuner.training.config import TrainConfig

ADAPTER_CONFIG = "adapter_config.json"


def check_packages(extra: str, config: TrainConfig, *others: str) -> None:
    require(extra, f"train: {config.task}", "transformers", *others)
    if config.lora:
        require(extra, "lora", "peft")


def read_json(source: str, name: str) -> dict[str, Any] | None:
    """Read one of a model's JSON files, or return None. This is quick, as it does not import transformers."""
    path = Path(source, name) if Path(source).is_dir() else _fetched(source, name)
    if path is None or not path.exists():
        return None
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise SettingError(("model",), f"{path} is not JSON: {error}") from None


def _fetched(source: str, name: str) -> Path | None:
    import huggingface_hub

    try:
        path = huggingface_hub.try_to_load_from_cache(source, name) or huggingface_hub.hf_hub_download(source, name)
    except huggingface_hub.errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:
        raise SettingError(("model",), f"'{source}' is no folder, and cannot be fetched: {first_line(error)}") from None
    return Path(path) if isinstance(path, str) else None


def check_weights(source: str, adapter: str | None) -> None:
    """Check that a local model folder has its weights. Those on the Hub are fetched by the first trial."""
    folder = Path(source)
    if not folder.is_dir():
        return
    if not any(folder.glob("model*.safetensors")) and not any(folder.glob("pytorch_model*.bin")):
        raise SettingError(("model",), f"{source} has no weights: neither model.safetensors nor pytorch_model.bin.")
    if adapter and not any(folder.glob(f"adapter.{adapter}.*")):
        raise SettingError(("language",), f"{source} has no adapter.{adapter}.safetensors.")


def read_config(source: str) -> dict[str, Any]:
    """Read the model's config.json, and raise unless the installed transformers knows such a model."""
    config = read_json(source, "config.json")
    if config is None and read_json(source, ADAPTER_CONFIG):
        raise SettingError(("model",), f"{source} holds adapters alone. Give a whole model, such as best_checkpoint.")
    if config is None:
        raise SettingError(("model",), f"{source} has no config.json. Give a folder that save_pretrained wrote.")
    import transformers

    kind = config.get("model_type")
    if kind and kind not in transformers.CONFIG_MAPPING:
        if "auto_map" in config:
            raise SettingError(("model",), f"{source} brings code of its own, which tuner never runs.")
        raise SettingError(
            ("model",),
            f"the installed transformers {transformers.__version__} is too old for {source}: it has no {kind} model. "
            "Upgrade it: pip install --upgrade transformers",
        )
    return config


def stored_precision(source: str) -> str:
    """Return the number format of the model's files, as a value of `precision`."""
    config = read_json(source, "config.json") or {}
    return {"bfloat16": "bf16", "float16": "fp16"}.get(config.get("dtype") or config.get("torch_dtype") or "", "fp32")


def text_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Return the config with `text_config` merged in, where a model that also takes images keeps its text sizes."""
    return config | (config.get("text_config") or {})


def width_of(config: dict[str, Any]) -> int:
    sizes = text_settings(config)
    return sizes.get("hidden_size") or sizes.get("n_embd") or sizes.get("d_model") or 1


def positions_of(config: dict[str, Any]) -> int | None:
    """Return the most tokens that the model takes, or None. T5's relative positions make `n_positions` no limit."""
    sizes = text_settings(config)
    if "relative_attention_num_buckets" in sizes:
        return None
    return sizes.get("max_position_embeddings") or sizes.get("n_positions")


@collector.seldom()  # transformers imports most of itself here
def load(kind: str, source: str, **options: Any) -> Any:
    """Call `transformers.<kind>.from_pretrained`, trying local files first."""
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
    """Load the tokenizer. Its files are looked for first, because without them it silently loads empty."""
    for name in ("tokenizer_config.json", "tokenizer.json", "vocab.json"):
        if read_json(source, name) is not None:
            loaded = load("AutoTokenizer", source)
            if loaded.vocab_size <= 1:  # the cache had only some of them
                loaded = load("AutoTokenizer", source, force_download=True)
            return loaded
    raise SettingError(("model",), f"{source} has no tokenizer. Save one into it with save_pretrained.")
