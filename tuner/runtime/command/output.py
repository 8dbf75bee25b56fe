"""Find reports in what a program prints."""

import json
import re
from pathlib import Path
from typing import Any

from tuner.curves import find_key
from tuner.session import numbers_in

_NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
_PAIR = re.compile(
    rf"""(?<![\w/.-])(?:(?P<side>train|training|dev|val|valid|validation|eval|test|best)\ )?
    (?P<key>[a-z_][\w/.-]{{0,80}})['"]?\ *[:=]\s*(?:['"]|tensor\(|np\.float\d+\()?
    (?P<value>{_NUMBER})(?![\w:]|[.-]\d)""",
    re.IGNORECASE | re.VERBOSE,
)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
# tqdm: its figures are running averages, redrawn many times an epoch.
_BAR = re.compile(r"^.*?(?:\d+%\|[^|]*\| *\S+|\d+\w*) \[\d+:\d\d[^\]]*(?:/s|s/\w+)[^\]]*\]")
_LONGEST = 20_000


def pairs_in(line: str) -> dict[str, float]:
    """The numbers of a JSON line, a printed dict, or `key=value` and `Key: value` pairs."""
    if line.lstrip().startswith("{"):
        try:
            return numbers_in(json.loads(line, object_hook=_unquote_numbers))
        except (ValueError, RecursionError, AttributeError):
            pass
    return {
        (f"{match['side'].lower()}_" if match["side"] else "") + match["key"]: float(match["value"])
        for match in _PAIR.finditer(line)
    }


def _unquote_numbers(row: dict[str, Any]) -> dict[str, Any]:
    return {k: float(v) if isinstance(v, str) and re.fullmatch(_NUMBER, v, re.I) else v for k, v in row.items()}


class Tail:
    """What is new in a file that a program appends to, or writes again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp = (0, 0)
        self._seen = b""
        self._is_earlier = False
        self.read()
        self._is_earlier = bool(self._seen)  # an earlier trial's

    def read(self) -> list[bytes]:
        """Pieces for `Reader.feed`."""
        try:
            status = self._path.stat()
            stamp = (status.st_size, status.st_mtime_ns)
            if stamp == self._stamp:
                return []
            data = self._path.read_bytes()
        except OSError:
            return []
        self._stamp = stamp
        if data == self._seen:
            pieces = []
        elif data.startswith(self._seen):
            pieces = [data[len(self._seen) :]]
        elif self._seen.startswith(data) and not self._is_earlier:  # caught while the same lines are written again
            return []
        else:
            pieces = [b"", data]
        self._seen = data
        self._is_earlier = False
        return pieces


class Reader:
    def __init__(self, metric: str, pattern: str | None) -> None:
        self.metric = metric
        self._pattern = re.compile(pattern) if pattern else None
        self._key: str | None = None
        self._rest: dict[Any, bytes] = {}
        self.others: dict[str, float] = {}
        """The latest figures of lines without the metric."""

    def feed(self, stream: Any, data: bytes) -> list[dict[str, float]]:
        """The reports in more bytes of one stream. No bytes mean that it has ended."""
        *lines, rest = re.split(rb"[\r\n]", self._rest.get(stream, b"") + (data or b"\n"))
        self._rest[stream] = rest[-_LONGEST:]
        return [self._read(line[-_LONGEST:].decode(errors="replace")) for line in lines if line]

    def _read(self, line: str) -> dict[str, float]:
        line = _COLOUR.sub("", line).lstrip("\ufeff")
        if self._pattern is None:
            return pairs_in(_BAR.sub("", line) if "/s" in line or "s/" in line else line)
        match = self._pattern.search(line)
        groups = (match.groupdict() or {self.metric: match[1]}) if match else {}
        return numbers_in(_unquote_numbers({key: text.strip().rstrip(",%") for key, text in groups.items() if text}))

    def is_report(self, figures: dict[str, float]) -> bool:
        """The first name that stands for the metric stays the only one, so `loss` and `eval_loss` never mix."""
        self._key = self._key or find_key(self.metric, figures)
        if self._key in figures:
            return True
        if len(self.others) < 200:
            self.others |= {key: value for key, value in figures.items() if not find_key(self.metric, [key])}
        return False
