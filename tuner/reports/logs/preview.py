"""Implement `--dry-run --log`, which shows how a past log would be parsed."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tuner.curves import lookup
from tuner.errors import InputError
from tuner.files import read_text
from tuner.rates import rate_in
from tuner.reports.logs.epochs import Candidate, KnownFormat
from tuner.reports.logs.logged import EventFiles
from tuner.reports.logs.parser import PRINTED, LogParser
from tuner.space.spec import Spec

_MOST_REFUSED = 3  # shown for each reason
_BLOCK_BYTES = 2**16


class _Transcript:
    def __init__(self) -> None:
        self.notes: list[str] = []
        self.last_report: dict[str, float] = {}

    def report(self, metrics: dict[str, float], position: object) -> None:
        self.last_report = metrics

    def reread(self) -> None:
        pass

    def note(self, kind: str, text: str) -> None:
        self.notes.append(text)


def preview(spec: Spec, path: Path) -> Iterator[str]:
    if not spec.command:
        raise InputError("--log shows how a `command` is read. A function or a built-in task reports by itself.")
    transcript = _Transcript()
    parser = LogParser(spec, transcript, KnownFormat(), keeps_all=True)
    if path.is_dir() or "tfevents" in path.name:
        parser.feed_entries(EventFiles(path).read())
    else:
        data = read_text(path, is_log=True).encode(errors="replace")
        for start in range(0, len(data), _BLOCK_BYTES):
            parser.feed_output(path, data[start : start + _BLOCK_BYTES])
    parser.close(has_ended_well=True)
    if parser.source is None:
        others = f"It has {', '.join(transcript.last_report)}." if transcript.last_report else "It has no named number."
        raise InputError(
            f"{path}: no line would be an epoch of '{spec.metric}'. {others} Change `metric`, or set `output.pattern`."
        )
    yield f"In {path}, {len(parser.sent)} lines would be epochs, and max_epochs is {spec.max_epochs}:"
    yield from _rows(spec, parser)
    yield from (f"Note: {note}" for note in transcript.notes)


def _rows(spec: Spec, parser: LogParser) -> Iterator[str]:
    finder = parser.finders[parser.source or PRINTED]
    refused: Counter[str] = Counter()
    epoch = 0
    for candidate in finder.candidates:
        if candidate.refusal is None:
            epoch += 1
            what = f"epoch {epoch}" if epoch <= spec.max_epochs else "past max_epochs"
            yield f"  {_place(candidate)}{what}: {_figures(spec, parser, candidate)}   ← {candidate.excerpt}"
        else:
            refused[candidate.refusal] += 1
            if refused[candidate.refusal] <= _MOST_REFUSED:
                yield f"  {_place(candidate)}passed over ({candidate.refusal})   ← {candidate.excerpt}"
    for refusal, count in refused.items():
        if count > _MOST_REFUSED:
            yield f"  {count - _MOST_REFUSED} more are passed over ({refusal})."


def _place(candidate: Candidate) -> str:
    return f"line {candidate.line.number}, " if candidate.line.number else ""


def _figures(spec: Spec, parser: LogParser, epoch: Candidate) -> str:
    values = parser.figures_of(epoch)
    shown = {spec.metric: lookup(values, spec.metric), "perplexity": lookup(values, "perplexity")}
    shown |= {name: lookup(epoch.others | values, name) for name in spec.side_metrics}
    shown["learning_rate"] = rate_in(epoch.others | values)
    return " ".join(f"{name}={value:.6g}" for name, value in shown.items() if value is not None)
