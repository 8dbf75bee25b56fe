"""Format settings as command-line arguments, in each style that programs take."""

import decimal
import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from tuner.space import dotted, yaml_io

Config = Mapping[Any, Any]
_PLAIN_TO_HYDRA = re.compile(r"[\w/.@%+*?|-]+", re.ASCII)


def _text(value: Any) -> str:
    return json.dumps(value) if isinstance(value, list | dict) else str(value)


def joined(config: Config, prefix: str = "--", none: str = "None") -> list[str]:
    """Format each setting as `--key=value`."""
    words = []
    for key, value in dotted.flatten(config).items():
        text = none if value is None else _text(value)
        words.append(f"{prefix}{key}={text}")
    return words


def _apart(config: Config) -> list[str]:
    """Format each setting as `--key value`."""
    words = []
    for key, value in dotted.flatten(config).items():
        words += [f"--{key}", _alone(value)]
    return words


def _alone(value: Any) -> str:
    if isinstance(value, float) and value < 0:  # argparse would take -1e-05 for an option
        return format(decimal.Decimal(repr(value)), "f")
    return _text(value)


def _with_bare_booleans(config: Config) -> list[str]:
    words = []
    for key, value in dotted.flatten(config).items():
        if value is True:
            words.append(f"--{key}")
        elif value is not False:
            words.append(f"--{key}={_text(value)}")
    return words


def _for_argparse(config: Config) -> list[str]:
    words = []
    for key, value in dotted.flatten(config).items():
        if isinstance(value, list):
            words += [f"--{key}", *map(_alone, value)]
        elif value is not None:
            words += _with_bare_booleans({key: value})
    return words


STYLES: dict[str, Callable[[Config], list[str]]] = {
    "args": joined,
    "args_no_equals": _apart,
    "args_no_boolean_flags": _with_bare_booleans,
    "args_argparse": _for_argparse,
    "args_no_hyphens": lambda config: joined(config, ""),
    "args_append_hydra": lambda config: joined(config, "+", none="null"),
    "args_override_hydra": lambda config: joined(config, "++", none="null"),
}
HYDRA_STYLES = ("args_no_hyphens", "args_append_hydra", "args_override_hydra")


def overrides(values: Mapping[str, Any], groups: Collection[str], is_forced: bool) -> list[str]:
    """Format values, given by dotted key, as Hydra overrides.

    `++` adds a key that the config lacks, but Hydra refuses it for a group.
    """
    words = []
    for key, value in values.items():
        if f"+{key}" in groups:
            key = f"+{key}"
        elif is_forced and key not in groups:
            key = f"++{key}"
        words.append(f"{key}={_for_hydra(value)}")
    return words


def _for_hydra(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    if isinstance(value, dict):
        entries = [f"{key}:{_for_hydra(inner)}" for key, inner in value.items()]
        return "{" + ",".join(entries) + "}"
    if value is None:
        return "null"
    if not isinstance(value, str):
        return str(value).lower()
    return value if _is_text_to_hydra(value) else _quoted_for_hydra(value)


def _is_text_to_hydra(text: str) -> bool:
    """Whether Hydra reads this as text without quotes. It reads null, booleans and numbers in any case."""
    lower = text.lower()
    is_other_value = yaml_io.scalar(lower) != lower or lower in ("inf", "nan")
    return bool(_PLAIN_TO_HYDRA.fullmatch(text)) and not is_other_value


def _quoted_for_hydra(text: str) -> str:
    # Inside quotes, only the backslashes before a quote are escapes. The closing quote is one too.
    doubled = re.sub(r"(\\+)(?='|\Z)", r"\1\1", text)
    escaped = doubled.replace("'", "\\'")
    return f"'{escaped}'"
