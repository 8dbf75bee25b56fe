"""The named numbers in a piece of text."""

import json
import re
from typing import Any

from tuner.session import numbers_in

NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
_SIDE = r"train|training|dev|val|valid|validation|eval|test|best"
_PAIR = re.compile(
    rf"""(?<![\w/.-])(?:(?P<side>{_SIDE})\ )?
    (?P<key>[a-z_][\w/.-]{{0,80}})['"]?
    (?:\ *[:=]\s*(?:['"]|tensor\(|np\.float\d+\()?
       |(?(side)\ +(?=[-\d]*\.\d)|(?!)))  # `val loss 4.2` is plain enough without a sign, if it has a side and decimals
    (?P<value>{NUMBER})(?![\w:]|[.-]\d)""",
    re.IGNORECASE | re.VERBOSE,
)
_WHOLE_NUMBER = re.compile(NUMBER, re.IGNORECASE)


def pairs_in(text: str) -> dict[str, float]:
    """Of a printed dict, or of `key=value` and `Key: value` pairs."""
    return {
        (f"{match['side'].lower()}_" if match["side"] else "") + match["key"]: float(match["value"])
        for match in _PAIR.finditer(text)
    }


def json_in(text: str) -> dict[str, float] | None:
    """None unless the text ends with a JSON object. A logger may have put the time before it."""
    start = text.find('{"')
    try:
        whole = text if text.lstrip().startswith("{") else text[start:]
        return numbers_in(json.loads(whole, object_hook=unquoted)) if start >= 0 or whole is text else None
    except (ValueError, RecursionError, AttributeError):
        return None


def unquoted(row: dict[str, Any]) -> dict[str, Any]:
    return {key: float(v) if isinstance(v, str) and _WHOLE_NUMBER.fullmatch(v) else v for key, v in row.items()}
