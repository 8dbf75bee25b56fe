"""Follow the `output.file` of a program."""

from pathlib import Path

_LARGE_BYTES = 2**20  # such a file is only ever appended to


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
        """Pieces for `Listener.hear_output`."""
        try:
            status = self._path.stat()
            stamp = (status.st_size, status.st_mtime_ns)
            if stamp == self._stamp:
                return []
            if _LARGE_BYTES < self._stamp[0] < status.st_size:
                return [self._appended(stamp)]
            data = self._path.read_bytes()
        except OSError:
            return []
        self._stamp = (len(data), status.st_mtime_ns)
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

    def _appended(self, stamp: tuple[int, int]) -> bytes:
        with self._path.open("rb") as file:
            file.seek(self._stamp[0])
            data = file.read(stamp[0] - self._stamp[0])
        self._stamp = stamp
        self._is_earlier = False
        return data
