"""Read and set dotted keys, such as `training.learning_rate`, in nested settings."""

import copy
from collections.abc import Mapping
from typing import Any

from tuner.errors import KeyPath, SettingError

MISSING: Any = object()


def resolve(tree: Any, key: str) -> KeyPath:
    """Return the path that a key means in this tree. A key that the tree spells with dots of its own wins."""
    parts = key.split(".")
    path: list[str | int] = []
    while parts:
        step: str | int = parts[0]
        used = 1
        if isinstance(tree, list) and parts[0].isdecimal():
            step = int(parts[0])
        elif isinstance(tree, Mapping):
            used = next((n for n in range(len(parts), 1, -1) if ".".join(parts[:n]) in tree), 1)
            step = ".".join(parts[:used])
        path.append(step)
        tree = _child(tree, step)
        parts = parts[used:]
    return tuple(path)


def _child(tree: Any, step: str | int) -> Any:
    if isinstance(tree, Mapping):
        return tree.get(step, MISSING)
    if isinstance(tree, list) and isinstance(step, int) and step < len(tree):
        return tree[step]
    return MISSING


def get(tree: Any, key: str, default: Any = MISSING) -> Any:
    for step in resolve(tree, key):
        tree = _child(tree, step)
    return default if tree is MISSING else tree


def put(tree: Any, key: str, value: Any) -> KeyPath:
    """Set a key in place, making the mappings on the way."""
    path = resolve(tree, key)
    for depth, step in enumerate(path):
        if not isinstance(tree, Mapping) and _child(tree, step) is MISSING:
            outer = ".".join(map(str, path[:depth]))
            raise SettingError((key,), f"cannot reach into {outer}, which is {tree!r:.60}.")
        if depth == len(path) - 1:
            tree[step] = value
        elif _child(tree, step) in (MISSING, None):
            tree[step] = {}
        tree = tree[step]
    return path


def overlay(tree: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the tree with these dotted keys set."""
    result = copy.deepcopy(dict(tree))
    for key, value in values.items():
        put(result, key, copy.deepcopy(value))
    return result


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def section_of(key: str) -> str:
    """Return what stands before the key's last part, with its dot: `a.b.` for `a.b.c`, and nothing for `c`."""
    section, dot, _ = key.rpartition(".")
    return section + dot


def is_within(key: str, outer: str) -> bool:
    """Whether the key is `outer` itself, or lies inside it."""
    return key == outer or key.startswith(f"{outer}.")


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    before = flatten(old)
    after = flatten(new)
    lines = []
    for key in before | after:
        was = repr(before[key]) if key in before else "not set"
        now = repr(after[key]) if key in after else "not set"
        if before.get(key) != after.get(key) and was != now:  # the text too, as NaN differs from itself
            lines.append(f"{key}: was {was}, now {now}")
    return lines
