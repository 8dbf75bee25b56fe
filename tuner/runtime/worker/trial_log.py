"""Follows a trial's log as it grows."""

from collections.abc import Mapping
from pathlib import Path

from tuner.runtime.secrets import masked

_OVERLAP_BYTES = 4096  # a secret may have been cut by the end of the last read


class TrialLog:
    def __init__(self, path: Path, secrets: Mapping[str, str]) -> None:
        self.path = path
        self._secrets = secrets
        self._position = path.stat().st_size if path.exists() else 0

    def new_output(self) -> bytes:
        """The trial writes to the file itself, so its secrets are masked there too."""
        if not self.path.exists():
            return b""
        start = max(0, self._position - _OVERLAP_BYTES) if self._secrets else self._position
        with self.path.open("r+b") as file:
            file.seek(start)
            written = file.read()
            clean = masked(written, self._secrets)
            if clean != written:
                file.seek(start)
                file.write(clean)
        output = clean[self._position - start :]
        self._position += len(output)
        return output
