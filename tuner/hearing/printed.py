"""What a program prints, or writes to its `output.file`, as lines."""

import re
from collections.abc import Hashable, Iterator, Sequence

from tuner.hearing import names
from tuner.hearing.formats import read_by_pattern, read_line
from tuner.hearing.line import Kind, Line
from tuner.hearing.scanner import Scanner
from tuner.rates import is_rate

_HELD_OUT_WORDS = [b"val", b"dev"]
_CLOSING_WORD = b"train_runtime"


class Printed:
    def __init__(self, metric: str, pattern: str | None, side_metrics: Sequence[str] = ()) -> None:
        self._metric = metric
        self._pattern = re.compile(pattern) if pattern else None
        self._side_words = [word for name in side_metrics for word in names.words_for(name)]
        self._scanners: dict[Hashable, Scanner] = {}
        self._bar: Line | None = None
        self.wants_held_out = names.is_marked_held_out(metric)
        """Most of a long output is training's figures, which then need not be read."""

    @property
    def has_cut_a_line(self) -> bool:
        return any(scanner.has_cut_a_line for scanner in self._scanners.values())

    def feed(self, stream: Hashable, data: bytes) -> Iterator[Line]:
        """No data means that the stream has ended."""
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
        """For saying what a program did print, if not the metric."""
        lines = (
            line for scanner in self._scanners.values() for line in scanner.tail.decode(errors="replace").splitlines()
        )
        return {name: value for line in lines for name, value in read_line(line).values.items()}

    def _words(self) -> list[bytes]:
        return [*(_HELD_OUT_WORDS if self.wants_held_out else names.words_for(self._metric)), _CLOSING_WORD]

    def _read(self, text: str) -> Line:
        if self._pattern is None:
            return read_line(text)
        line = read_by_pattern(text, self._pattern, self._metric)
        return line or Line(text, {name: value for name, value in read_line(text).values.items() if is_rate(name)})

    def _with_bars_settled(self, line: Line) -> Iterator[Line]:
        """A bar shows the last epoch's score until its own is known, so only its last state counts."""
        if self._bar and line.kind in (Kind.BAR, Kind.CHECKPOINT) and line.epoch != self._bar.epoch:
            yield self._bar
            self._bar = None
        if line.kind is Kind.BAR:
            self._bar = line
        else:
            yield line
