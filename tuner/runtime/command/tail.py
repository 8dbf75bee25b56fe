"""Follow the `output.file` of a program."""

from pathlib import Path

_LARGE_BYTES = 2**20  # such a file is only ever appended to


class Tail:
    """What is new in a file that a program appends to, or writes again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = 0
        self._modified_at = 0
        self._seen = b""
        """The file when it was last read whole."""
        self._is_earlier = False
        self.read()
        self._is_earlier = bool(self._seen)  # an earlier trial's

    def read(self) -> list[bytes]:
        """Pieces for `Listener.hear_output`."""
        try:
            status = self._path.stat()
            # Once only its end is read, `_seen` cannot tell what is new, so only a new size counts.
            is_read_by_size = len(self._seen) < self._size
            if status.st_size == self._size and (is_read_by_size or status.st_mtime_ns == self._modified_at):
                return []
            if _LARGE_BYTES < self._size < status.st_size:
                return [self._appended(status.st_size)]
            data = self._path.read_bytes()
        except OSError:
            return []
        self._size = len(data)
        self._modified_at = status.st_mtime_ns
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

    def _appended(self, size: int) -> bytes:
        with self._path.open("rb") as file:
            file.seek(self._size)
            data = file.read(size - self._size)
        self._size = size
        self._is_earlier = False
        return data
