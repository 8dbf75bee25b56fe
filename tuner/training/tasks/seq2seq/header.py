"""Recognise language names and codes in a table's header."""

import functools
import re
from collections.abc import Sequence

from tuner.training.data.tables import column_name

# de, en-US, eng_Latn. Three letters alone are too often a word.
_CODE = re.compile(r"[a-z]{2}|[a-z]{2,3}_(?:[a-z]{2}|[a-z]{4})")
_SIDES = ({"source", "src", "original"}, {"target", "tgt", "trg"})
_LABELS = {"sentence", "text", "translation", "lang", "language", *_SIDES[0], *_SIDES[1]}


@functools.cache
def _languages() -> dict[str, str]:
    """Return the English name of each language, by code."""
    from babel import Locale

    return {code: column_name(name) for code, name in Locale("en").languages.items()}


def spellings_of(language: str) -> tuple[str, str, str, str]:
    """Return four spellings of a language, such as deu_Latn, deu, de and german."""
    from babel.core import get_global

    own = language.partition("_")[0]
    code = get_global("language_aliases").get(own, own)
    return language, own, code, _languages().get(code, code)


def names_the_target_first(headings: tuple[str, str], languages: tuple[str | None, str | None]) -> bool:
    """Whether two headings show the target on the left, by the languages that are set or by the sides' names."""
    left, right = ({column_name(cell), *re.split(r"[\W\d_]+", column_name(cell))} for cell in headings)
    source, target = ({*map(column_name, spellings_of(one))} if one else set() for one in languages)
    for sources, targets in ((source - target, target - source), _SIDES):
        if (left | right) & (sources | targets):
            return bool(left & targets or right & sources)
    return False


def _is_heading(cell: str, codes_count: bool) -> bool:
    name = column_name(cell)
    if codes_count and _CODE.fullmatch(name):
        return "_" in name or name in _languages()
    words = [word for word in re.split(r"[\W\d_]+", name) if word]
    rest = "_".join(word for word in words if word not in _LABELS)  # as in english_sentence
    return bool(words) and (not rest or rest in _languages().values() or (codes_count and rest in _languages()))


def headings_in(first: Sequence[str], others: Sequence[Sequence[str]]) -> list[int]:
    """Return the columns in which the first row names a language or a side."""
    if first[0].lower() == first[1].lower():
        return []
    # In a list of words, `it` and `es` are English and German rather than Italian and Spanish.
    has_phrases = any(" " in cell.strip() for cells in others for cell in cells)
    columns = [column for column, cell in enumerate(first) if _is_heading(cell, codes_count=has_phrases)]
    if len(columns) > 2:  # `id` is also Indonesian
        return [column for column in columns if column_name(first[column]) != "id"]
    return columns
