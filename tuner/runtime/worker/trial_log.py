"""Follows a trial's log as it grows."""

import re
from pathlib import Path

from tuner.runtime.secrets import OVERLAP_BYTES, Masker


class TrialLog:
    def __init__(self, path: Path, masker: Masker) -> None:
        self.path = path
        self._masker = masker
        self._position = path.stat().st_size if path.exists() else 0
        self._tail = b""
        """The end of what has been read, before it was masked."""

    def new_output(self) -> bytes:
        """Return what has been written since the last call. Its secrets are masked, in the file too."""
        if not self.path.exists():
            return b""
        with self.path.open("r+b") as file:
            file.seek(self._position)
            new = file.read()
            if not new:
                return b""
            written = self._tail + new
            clean = self._masker.mask(written)
            for match in re.finditer(rb"\*+", clean) if clean != written else ():  # only stars, so none is undone
                file.seek(self._position - len(self._tail) + match.start())
                file.write(match[0])
        self._position += len(new)
        self._tail = written[-OVERLAP_BYTES:]
        return clean[-len(new) :]
