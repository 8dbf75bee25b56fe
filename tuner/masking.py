"""Mask the values of secrets in a text, however they are printed."""

import contextlib
import json
import os
import re
import urllib.parse
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import AnyStr

import numpy as np
from numpy.typing import NDArray

_SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASS|PASSWORD|PASSWD|PASSPHRASE|KEY|APIKEY|PAT)(_\d+)?$", re.IGNORECASE)
_MAY_BE_RANDOM = re.compile(r"[A-Za-z]\d+[A-Za-z]|\d[A-Za-z]{2}|[A-Za-z]\d{4}|[a-z][A-Z]{2}|[A-Z]{2}[a-z]|.\n.")
_SHORTEST = 8  # under an ordinary name, a shorter value is a switch, and masking it would garble numbers
_SHORTEST_SECRET = 4
_SHORTEST_TOKEN = 16  # a shorter secret of a config may be made of ordinary words, so it is masked only whole
_PIECE = 8  # letters and digits in a row of a value are masked wherever they stand
_END = 6  # of a secret's first or last ones are too, as when it is shown cut short
_CHUNK_BYTES = 2**22
OVERLAP_BYTES = 4096
"""Whoever masks a text in parts must let them overlap by this much, as a secret may lie across the cut."""
_IS_LETTER_OR_DIGIT = np.array([bytes([byte]).isalnum() for byte in range(256)])
_STAR = ord("*")


class Masker:
    """Replace each secret by as many stars, so that a log can be masked in place.

    A secret is seldom printed just as it is. It may be wrapped, quoted, escaped or cut short.
    So pieces of it are sought among the letters and digits of a text, whatever stands between them.
    """

    def __init__(self, listed: Mapping[str, str], from_config: Iterable[str] = ()) -> None:
        """Mask the `listed` variables, a config's secrets, and any variable that is named like one, as HF_TOKEN is."""
        inherited = {name: value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
        whole: set[bytes] = set()
        pieces: set[bytes] = set()
        ends: set[bytes] = set()
        named = [*inherited.items(), *listed.items()]
        for value in from_config:
            whole.update(_spellings(value))
            if len(value) >= _SHORTEST_TOKEN:
                named.append(("TOKEN", value))
        for name, value in named:
            is_named_secret = _SECRET_NAME.search(name) is not None
            if len(value.strip()) < (_SHORTEST_SECRET if is_named_secret else _SHORTEST):
                continue
            for spelling in _spellings(value.strip()):
                whole.add(spelling)
                letters = re.sub(rb"[^A-Za-z0-9]", b"", spelling)
                if is_named_secret or _MAY_BE_RANDOM.search(value):  # pieces of a project's name are ordinary words
                    pieces.update(letters[start : start + _PIECE] for start in range(len(letters) - _PIECE + 1))
                if is_named_secret and len(letters) >= _END:
                    ends.update([letters[:_END], letters[-_END:]])
        self._whole = sorted(whole, key=len, reverse=True)
        self._finders = [_Finder(found) for found in (pieces, ends) if found]

    def mask(self, text: AnyStr) -> AnyStr:
        if not self._whole:
            return text
        if isinstance(text, str):
            return self.mask(text.encode(errors="backslashreplace")).decode()
        clean = np.frombuffer(text, np.uint8).copy()
        for start in range(0, len(text), _CHUNK_BYTES):
            part = text[start : start + _CHUNK_BYTES + OVERLAP_BYTES]
            clean[start + self._places_in(part)] = _STAR
        return clean.tobytes()

    def _places_in(self, text: bytes) -> NDArray[np.intp]:
        data = np.frombuffer(text, np.uint8)
        places = np.flatnonzero(_IS_LETTER_OR_DIGIT[data])
        letters = data[places].tobytes()
        found = [places[finder.find(letters)] for finder in self._finders]
        for value in self._whole:
            found += [np.arange(*match.span()) for match in re.finditer(re.escape(value), text)]
        return np.concatenate([np.empty(0, np.intp), *found])

    def mask_files(self, paths: Iterable[Path]) -> None:
        """Mask the logs of workers that died before they could. It is done in place, as a process may still append."""
        if not self._whole:
            return
        for path in paths:
            with contextlib.suppress(OSError), path.open("r+b") as file:
                written = file.read()
                if (clean := self.mask(written)) != written:
                    file.seek(0)
                    file.write(clean)


class _Finder:
    """A search for many pieces of one length, up to eight bytes, in one pass over a text."""

    def __init__(self, pieces: set[bytes]) -> None:
        self._length = len(next(iter(pieces)))
        self._numbers = np.array([int.from_bytes(piece, "little") for piece in pieces], np.uint64)
        self._may_match = np.zeros(2**16, bool)
        """A table of the byte pairs that begin a piece, which rules out nearly every position at once."""
        self._may_match[self._numbers.astype(np.uint16)] = True

    def find(self, text: bytes) -> NDArray[np.intp]:
        """Return the index of each byte that lies in a piece."""
        count = max(0, len(text) - self._length + 1)
        windows = np.ndarray(count, "<u8", text + bytes(8), strides=(1,))  # eight bytes from each index, as a number
        starts = np.flatnonzero(self._may_match[windows.astype(np.uint16)])
        starts = starts[np.isin(windows[starts] & np.uint64(256**self._length - 1), self._numbers)]
        return (starts[:, None] + np.arange(self._length)).ravel()


def _spellings(value: str) -> set[bytes]:
    """Return the value as it is, and as Python, JSON and URLs escape it."""
    raw = os.fsencode(value)
    escaped = [repr(value)[1:-1], repr(raw)[2:-1], json.dumps(value)[1:-1], urllib.parse.quote(raw, safe="")]
    return {raw, *(text.encode() for text in escaped)}
