"""Whether a key looks like a slip of the finger for another."""

import re
from collections.abc import Iterable

from rapidfuzz.distance import OSA

_SHORTEST_WORD = 4  # top_k and top_p are both meant


def likely_meant(key: str, known: Iterable[str]) -> str | None:
    """One that differs by a letter, or by its case, dots and underscores. Keys that differ by a word are both meant."""
    return next((other for other in known if other != key and _is_slip(key, other)), None)


def _is_slip(key: str, other: str) -> bool:
    words, others = (re.split(r"[_./-]+", name.lower()) for name in (key, other))
    if "".join(words) == "".join(others):
        return True
    unlike = [pair for pair in zip(words, others, strict=False) if pair[0] != pair[1]]
    if len(words) != len(others) or len(unlike) != 1:
        return False
    word, twin = unlike[0]
    return (word + twin).isalpha() and max(len(word), len(twin)) >= _SHORTEST_WORD and OSA.distance(word, twin) == 1
