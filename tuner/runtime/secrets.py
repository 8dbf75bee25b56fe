"""Read the environment variables that a space file passes on to its trials."""

import os
from collections.abc import Iterable

from tuner.errors import SettingError


def values_of(names: Iterable[str]) -> dict[str, str]:
    """Return the values of the variables that `env` lists."""
    for name in names:
        if name not in os.environ:
            raise SettingError(("env",), f"{name} is not set here. Export it, or take it out of the list.")
    return {name: os.environ[name] for name in names}
