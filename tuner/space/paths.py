"""The keys of a built-in task that hold paths."""

import os
from pathlib import Path
from typing import Any

from tuner.space import dotted

EXAMPLE_PREFIX = "cmudict:"
_KEYS = ("data.train", "data.dev", "data.test", "init_from")


def is_folder_name(name: str, start: Path) -> bool:
    """Whether a model or a dataset is on this machine, rather than a name on the Hugging Face Hub."""
    is_file = name.lower().endswith((".parquet", ".jsonl", ".csv", ".tsv"))
    return name.startswith((".", "/", "~")) or name.count("/") > 1 or is_file or os.path.isdir(start / name)


def with_absolute_paths(config: dict[str, Any], start: Path) -> dict[str, Any]:
    def anchor(value: Any) -> Any:
        if isinstance(value, dict) and "dataset" in value:  # its other keys are names
            return value | {"dataset": anchor_if_folder(value["dataset"])}
        if isinstance(value, dict):
            return {key: anchor(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [anchor(inner) for inner in value]
        is_path = isinstance(value, str) and not value.startswith(EXAMPLE_PREFIX)
        return os.path.abspath(start / os.path.expanduser(value)) if is_path else value

    def anchor_if_folder(value: Any) -> Any:
        return anchor(value) if isinstance(value, str) and is_folder_name(value, start) else value

    values = {key: anchor(value) for key in _KEYS if (value := dotted.get(config, key, None))}
    if model := config.get("model"):
        values["model"] = anchor_if_folder(model)
    return dotted.overlay(config, values)
