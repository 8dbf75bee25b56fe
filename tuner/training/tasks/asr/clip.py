"""Define a clip, which is a recording with its transcript, and the problems found while reading a list of clips."""

import math
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Clip:
    place: str
    """The file and line that list the clip."""
    path: Path
    text: str
    start: float = 0.0
    seconds: float | None = None
    """The clip's length, or None if it runs to the end of the file."""


@dataclass(frozen=True)
class Joined:
    """Clips that are played one after another, with silence between them."""

    clips: tuple[tuple[float, Clip], ...]
    """Each clip comes with the second at which it starts."""
    seconds: float


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)
    """Errors are collected, so that one dry run shows them all."""
    notes: list[str] = field(default_factory=list)


def tidy(text: Any) -> str:
    return "" if text is None else " ".join(unicodedata.normalize("NFC", str(text)).split())


def as_seconds(value: Any) -> float:
    seconds = float(str(value).replace(",", "."))
    if not 0 <= seconds < math.inf:
        raise ValueError
    return seconds
