"""The keys of a built-in task that hold paths."""

import os
from pathlib import Path
from typing import Any

from tuner.space import dotted

EXAMPLE_PREFIX = "cmudict:"
_KEYS = ("data.train", "data.dev", "data.test", "init_from", "model")


def is_folder_name(model: str, start: Path) -> bool:
    """Whether `model` means a folder rather than a name on the Hugging Face Hub."""
    return model.startswith((".", "/", "~")) or model.count("/") > 1 or os.path.isdir(start / model)


def with_absolute_paths(config: dict[str, Any], start: Path) -> dict[str, Any]:
    def anchor(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: anchor(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [anchor(inner) for inner in value]
        is_path = isinstance(value, str) and not value.startswith(EXAMPLE_PREFIX)
        return os.path.abspath(start / os.path.expanduser(value)) if is_path else value

    values = {key: value for key in _KEYS if (value := dotted.get(config, key, None))}
    if not (isinstance(values.get("model"), str) and is_folder_name(values["model"], start)):
        values.pop("model", None)
    return dotted.overlay(config, anchor(values))
