"""Finds the few lines worth reading in a stream that may be very long, by searching its bytes for words."""

import re
from collections.abc import Iterator, Sequence

LONGEST_LINE = 2**20
_TAIL_BYTES = 20_000
_RATE = re.compile(rb"(?<![a-z])lrs?(?![a-z])|learning.?rate|grad_norm")
_TRIES = 20  # to find `lr` as a word of its own


class Scanner:
    def __init__(self, side_words: Sequence[bytes] = ()) -> None:
        """Between two wanted lines it also gives the last with a rate, and the last with each of the `side_words`."""
        self._side_words = side_words
        self._rest = b""
        self._lines_before = 0
        self.tail = b""
        """The end of what has been scanned."""
        self.has_cut_a_line = False

    def feed(
        self, data: bytes, words: Sequence[bytes], pattern: re.Pattern[str] | None = None
    ) -> Iterator[tuple[int, str]]:
        """The number and text of each whole line that has the pattern, or without a pattern one of the words.

        No data means that the stream has ended.
        """
        data = self._rest + (data or b"\n")
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        block = data[:end]
        self._rest = data[end:]
        if len(self._rest) > LONGEST_LINE:  # its two ends are where figures would be
            self.has_cut_a_line |= any(word in self._rest.lower() for word in words)
            self._rest = self._rest[: LONGEST_LINE // 4] + b" " + self._rest[-LONGEST_LINE // 4 :]
        if block:
            self.tail = (self.tail + block[-_TAIL_BYTES:])[-_TAIL_BYTES:]
            lower = block.lower().replace(b"\r", b"\n")
            if pattern:
                wanted = set(_lines_matching(block, pattern))
            else:
                wanted = {span for word in words for span in _lines_with(lower, word)}
            yield from self._numbered(block, lower, sorted(wanted))

    def _numbered(self, block: bytes, lower: bytes, wanted: list[tuple[int, int]]) -> Iterator[tuple[int, str]]:
        gap_starts = [0, *(end for _, end in wanted)]
        gap_ends = [*(start for start, _ in wanted), len(block)]
        gaps = zip(gap_starts, gap_ends, strict=True)
        asides = {span for start, end in gaps if end - start > 1 for span in self._asides(lower, start, end)}
        counted_to = 0
        for start, end in sorted([*wanted, *asides]):
            self._lines_before += block.count(b"\n", counted_to, start)
            counted_to = start
            if end > start:
                yield self._lines_before + 1, block[start:end].decode(errors="replace")
        self._lines_before += block.count(b"\n", counted_to)

    def _asides(self, lower: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
        for word in self._side_words:
            if (at := lower.rfind(word, start, end)) >= 0:
                yield _line_around(lower, at)
        for word in (b"lr", b"learning", b"grad_norm"):
            before = end
            for _ in range(_TRIES):
                before = lower.rfind(word, start, before)
                if before < 0:
                    break
                if _RATE.match(lower, before):
                    yield _line_around(lower, before)
                    break


def _lines_matching(block: bytes, pattern: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    start = 0
    for line in block.replace(b"\r", b"\n").split(b"\n"):
        text = line.decode("utf-8", "replace")
        if pattern.search(text) or "\x1b" in text or "\ufeff" in text:  # which may hide it
            yield start, start + len(line)
        start += len(line) + 1


def _lines_with(lower: bytes, word: bytes) -> Iterator[tuple[int, int]]:
    at = lower.find(word)
    while 0 <= at < len(lower):
        start, end = _line_around(lower, at)
        yield start, end
        at = lower.find(word, end + 1)


def _line_around(lower: bytes, at: int) -> tuple[int, int]:
    return lower.rfind(b"\n", 0, at) + 1, lower.find(b"\n", at)
