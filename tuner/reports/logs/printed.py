"""Turn a program's raw output into parsed lines, and skip most of it unread."""

import re
from collections.abc import Hashable, Iterator, Sequence

from tuner.rates import is_rate
from tuner.reports.logs.formats import read_by_pattern, read_line
from tuner.reports.logs.line import Kind, Line, is_marked_held_out, words_for

_HELD_OUT_WORDS = [b"val", b"dev"]
_CLOSING_WORD = b"train_runtime"
LONGEST_LINE = 2**20
_TAIL_BYTES = 20_000
_RATE = re.compile(rb"(?<![a-z])lrs?(?![a-z])|learning.?rate|grad_norm")
_TRIES = 20  # to find `lr` as a word of its own


class Printed:
    def __init__(self, metric: str, pattern: str | None, side_metrics: Sequence[str] = ()) -> None:
        self._metric = metric
        self._pattern = re.compile(pattern) if pattern else None
        self._side_words = [word for name in side_metrics for word in words_for(name)]
        self._scanners: dict[Hashable, Scanner] = {}
        self._bar: Line | None = None
        self.wants_held_out = is_marked_held_out(metric)
        """Whether only validation lines are sought. Most of a long output is training values, which can be skipped."""

    @property
    def has_cut_a_line(self) -> bool:
        return any(scanner.has_cut_a_line for scanner in self._scanners.values())

    def feed(self, stream: Hashable, data: bytes) -> Iterator[Line]:
        """Yield the parsed lines of a stream's next bytes. Empty data means that the stream has ended."""
        if stream not in self._scanners:
            self._scanners[stream] = Scanner(self._side_words)
        for number, text in self._scanners[stream].feed(data, self._words(), self._pattern):
            line = self._read(text)
            line.number = number
            yield from self._with_bars_settled(line)

    def close(self) -> Iterator[Line]:
        for stream in self._scanners:
            yield from self.feed(stream, b"")
        if self._bar:
            yield self._bar

    def last_figures(self) -> dict[str, float]:
        """Return the values at the end of the output, to say what a program printed if not the metric."""
        lines = (
            line for scanner in self._scanners.values() for line in scanner.tail.decode(errors="replace").splitlines()
        )
        return {name: value for line in lines for name, value in read_line(line).values.items()}

    def _words(self) -> list[bytes]:
        return [*(_HELD_OUT_WORDS if self.wants_held_out else words_for(self._metric)), _CLOSING_WORD]

    def _read(self, text: str) -> Line:
        if self._pattern is None:
            return read_line(text)
        line = read_by_pattern(text, self._pattern, self._metric)
        return line or Line(text, {name: value for name, value in read_line(text).values.items() if is_rate(name)})

    def _with_bars_settled(self, line: Line) -> Iterator[Line]:
        """Yield lines, keeping only a progress bar's last state: until then it shows the previous epoch's score."""
        if self._bar and line.kind in (Kind.BAR, Kind.CHECKPOINT) and line.epoch != self._bar.epoch:
            yield self._bar
            self._bar = None
        if line.kind is Kind.BAR:
            self._bar = line
        else:
            yield line


class Scanner:
    def __init__(self, side_words: Sequence[bytes] = ()) -> None:
        """Between two wanted lines, the scanner also yields the last with a rate and with each of `side_words`."""
        self._side_words = side_words
        self._rest = b""
        self._lines_before = 0
        self.tail = b""
        """The last bytes that were scanned."""
        self.has_cut_a_line = False

    def feed(
        self, data: bytes, words: Sequence[bytes], pattern: re.Pattern[str] | None = None
    ) -> Iterator[tuple[int, str]]:
        """Yield the number and text of each whole line that has the pattern or, without one, any of the words.

        Empty data means that the stream has ended.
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
