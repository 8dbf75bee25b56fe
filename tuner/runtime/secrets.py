"""The variables of `env`, whose values reach the trials and are kept out of all that is stored."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import AnyStr

from tuner.errors import SettingError

_SHORTEST = 8  # a shorter value is a switch, and masking it would garble numbers


def values_of(names: Iterable[str]) -> dict[str, str]:
    for name in names:
        if name not in os.environ:
            raise SettingError(("env",), f"{name} is not set here. Export it, or take it out of the list.")
    return {name: os.environ[name] for name in names}


def masked(text: AnyStr, values: Mapping[str, str]) -> AnyStr:
    """As long as it was, so that a log can be masked in place."""
    for value in sorted(values.values(), key=len, reverse=True):
        if len(value) < _SHORTEST:
            continue
        if isinstance(text, bytes):
            text = text.replace(os.fsencode(value), b"*" * len(os.fsencode(value)))
        else:
            text = text.replace(value, "*" * len(value))
    return text


def mask_files(paths: Iterable[Path], values: Mapping[str, str]) -> None:
    """For logs whose worker died before it could. In place, as a process may still append."""
    if not values:
        return
    for path in paths:
        with contextlib.suppress(OSError), path.open("r+b") as file:
            written = file.read()
            if (clean := masked(written, values)) != written:
                file.seek(0)
                file.write(clean)
