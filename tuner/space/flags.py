"""Settings as the words of a command line, in each way that programs take them."""

import decimal
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from tuner.space import dotted, yaml_io

Config = Mapping[Any, Any]
_PLAIN_TO_HYDRA = re.compile(r"[\w/.@%+*?|-]+", re.ASCII)


def _text(value: Any) -> str:
    return json.dumps(value) if isinstance(value, list | dict) else str(value)


def joined(config: Config, prefix: str = "--", none: str = "None") -> list[str]:
    """`--key=value`."""
    return [f"{prefix}{key}={none if value is None else _text(value)}" for key, value in dotted.flatten(config).items()]


def _apart(config: Config) -> list[str]:
    """`--key value`."""
    return [word for key, value in dotted.flatten(config).items() for word in (f"--{key}", _alone(value))]


def _alone(value: Any) -> str:
    """argparse would take -1e-05 for an option."""
    return format(decimal.Decimal(repr(value)), "f") if isinstance(value, float) and value < 0 else _text(value)


def _with_bare_booleans(config: Config) -> list[str]:
    flat = dotted.flatten(config)
    return [
        f"--{key}" if value is True else f"--{key}={_text(value)}" for key, value in flat.items() if value is not False
    ]


def _for_argparse(config: Config) -> Iterator[str]:
    for key, value in dotted.flatten(config).items():
        if isinstance(value, list):
            yield from [f"--{key}", *map(_alone, value)]
        elif value is not None:
            yield from _with_bare_booleans({key: value})


STYLES: dict[str, Callable[[Config], list[str]]] = {
    "args": joined,
    "args_no_equals": _apart,
    "args_no_boolean_flags": _with_bare_booleans,
    "args_argparse": lambda config: list(_for_argparse(config)),
    "args_no_hyphens": lambda config: joined(config, ""),
    "args_append_hydra": lambda config: joined(config, "+", none="null"),
    "args_override_hydra": lambda config: joined(config, "++", none="null"),
}
HYDRA_STYLES = ("args_no_hyphens", "args_append_hydra", "args_override_hydra")


def overrides(values: Mapping[str, Any], groups: Collection[str], is_forced: bool) -> list[str]:
    """Hydra's, from values by dotted key. `++` adds a key that the config lacks, but Hydra refuses it for a group."""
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
        return f"{{{','.join(f'{key}:{_for_hydra(inner)}' for key, inner in value.items())}}}"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    is_word = (
        _PLAIN_TO_HYDRA.fullmatch(value)
        and yaml_io.scalar(value.lower()) == value.lower()
        and value.lower() not in ("inf", "nan")
    )
    # Inside quotes, only the backslashes before a quote are escapes.
    return (
        value
        if is_word
        else "'" + re.sub(r"(\\*)('|\Z)", lambda found: 2 * found[1] + found[2].replace("'", "\\'"), value) + "'"
    )
