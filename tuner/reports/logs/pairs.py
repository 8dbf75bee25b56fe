"""This module finds the named numbers in a piece of text."""

import json
import re
from collections import Counter
from typing import Any

from tuner.session import numbers_in

NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
WHOLE_IN_GROUPS = r"[1-9]\d{0,2}(?:,\d{3})+"  # as in 12,500
SIDE = r"train|training|dev|val|valid|validation|eval|test"
_PAIR = re.compile(
    rf"""(?<![\w/.-])
    (?:(?P<best>best)\ (?:so\ far\ )?)?
    (?:(?P<side>{SIDE}|val\.)\ )?
    (?P<key>[a-z_][\w/.-]{{0,80}})['"]?
    (?:\ ?\((?:(?P<side_after>{SIDE})|%)\))?
    (?:\ *[:=]\s*(?:['"]|tensor\(|np\.float\d+\()?
       # `val loss 4.2` is plain enough without a sign, if it has a side and decimals
       |(?(side)|(?(best)|(?!)))\ +(?=[-\d]*\.\d))
    (?P<value>{WHOLE_IN_GROUPS}(?:\.\d+)?|{NUMBER})(?![\w:]|[.,-]\d)""",
    re.IGNORECASE | re.VERBOSE,
)
_ONLY_A_NUMBER = re.compile(NUMBER, re.IGNORECASE)


def pairs_in(text: str) -> dict[str, float]:
    """Return the numbers in a printed dict, or in `key=value` and `Key: value` pairs."""
    matches = list(_PAIR.finditer(text))
    bare_keys = Counter(match["key"] for match in matches if not _prefix(match))
    values = {}
    last_prefix = ""
    for match in matches:
        prefix = _prefix(match)
        if prefix:
            last_prefix = prefix
        elif bare_keys[match["key"]] > 1:  # as in `dev loss: 1 wer: 2 test loss: 3 wer: 4`
            prefix = last_prefix
        values[prefix + match["key"]] = to_number(match["value"])
    return values


def _prefix(match: re.Match[str]) -> str:
    """Return the prefix for the pair's key, such as `best_val_` for `Best val acc: 0.9`."""
    words = (match["best"], match["side"] or match["side_after"])
    return "".join(f"{word.lower().rstrip('.')}_" for word in words if word)


def to_number(text: str) -> float:
    return float(text.replace(",", ""))


def json_in(text: str) -> dict[str, float] | None:
    """Return the numbers in the JSON object that ends the text, or None. A logger may have put the time before it."""
    start = 0 if text.lstrip().startswith("{") else text.find('{"')
    if start < 0:
        return None
    try:
        return numbers_in(json.loads(text[start:], object_hook=unquoted))
    except (ValueError, RecursionError, AttributeError):
        return None


def unquoted(row: dict[str, Any]) -> dict[str, Any]:
    """Return the row with numbers in place of the strings that spell one."""
    quoted = {key: value for key, value in row.items() if isinstance(value, str) and _ONLY_A_NUMBER.fullmatch(value)}
    return row | {key: float(value) for key, value in quoted.items()}
