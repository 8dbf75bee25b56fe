"""Find and rewrite the paths in the config of a built-in task."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tuner.space import dotted

EXAMPLE_PREFIX = "cmudict:"
_KEYS = ("data.train", "data.dev", "data.test", "init_from")


def is_folder_name(name: str, start: Path) -> bool:
    """Whether a model or a dataset is named by a local path, rather than by a name on the Hugging Face Hub."""
    is_file = name.lower().endswith((".parquet", ".jsonl", ".csv", ".tsv"))
    return name.startswith((".", "/", "~")) or name.count("/") > 1 or is_file or os.path.isdir(start / name)


def with_absolute_paths(config: dict[str, Any], start: Path) -> dict[str, Any]:
    return _with_paths(config, start, lambda path: os.path.abspath(start / os.path.expanduser(path)))


def with_moved_paths(config: dict[str, Any], old: Path, new: Path) -> dict[str, Any]:
    """Return a config with its absolute paths updated for a project that has moved from `old` to `new`."""

    def move(path: str) -> str:
        if not os.path.isabs(path):
            return path
        moved = os.path.abspath(new / os.path.relpath(path, old))
        has_moved = Path(path).is_relative_to(old) or not os.path.exists(path)
        return moved if has_moved and os.path.exists(moved) else path

    return _with_paths(config, new, move)


def paths_in(config: dict[str, Any], start: Path) -> list[str]:
    found: list[str] = []

    def collect(path: str) -> str:
        found.append(path)
        return path

    _with_paths(config, start, collect)
    return found


def _with_paths(config: dict[str, Any], start: Path, change: Callable[[str], str]) -> dict[str, Any]:
    def changed(value: Any) -> Any:
        if isinstance(value, dict) and "dataset" in value:  # its other keys are names
            return value | {"dataset": changed_if_folder(value["dataset"])}
        if isinstance(value, dict):
            return {key: changed(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [changed(inner) for inner in value]
        return change(value) if isinstance(value, str) and not value.startswith(EXAMPLE_PREFIX) else value

    def changed_if_folder(value: Any) -> Any:
        return changed(value) if isinstance(value, str) and is_folder_name(value, start) else value

    values = {key: changed(value) for key in _KEYS if (value := dotted.get(config, key, None))}
    if model := config.get("model"):
        values["model"] = changed_if_folder(model)
    return dotted.overlay(config, values)
