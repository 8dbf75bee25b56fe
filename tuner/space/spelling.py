"""Detect a key that looks like a typo for another."""

import re
from collections.abc import Iterable

import regex

_SHORTEST_WORD = 4  # top_k and top_p are both meant


def likely_meant(key: str, known: Iterable[str]) -> str | None:
    """Return a known key that differs from this one by a letter, or by case, dots and underscores.

    Keys that differ by a whole word are both taken as intended.
    """
    return next((other for other in known if other != key and _is_slip(key, other)), None)


def _is_slip(key: str, other: str) -> bool:
    words = _words(key)
    others = _words(other)
    if "".join(words) == "".join(others):
        return True
    if len(words) != len(others):
        return False
    unlike = [(word, twin) for word, twin in zip(words, others, strict=True) if word != twin]
    if len(unlike) != 1:
        return False
    word, twin = unlike[0]
    is_long = max(len(word), len(twin)) >= _SHORTEST_WORD
    is_one_letter_off = regex.fullmatch(f"(?:{regex.escape(word)}){{e<=1}}", twin) is not None
    return (word + twin).isalpha() and is_long and (is_one_letter_off or sorted(word) == sorted(twin))


def _words(key: str) -> list[str]:
    return re.split(r"[_./-]+", key.lower())
