"""Put several searches side by side, a row each."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tuner.record.folder import RunFolder
from tuner.result import Trainings
from tuner.views.answer import IN_THE_SEARCH, ON_FRESH_SEEDS, Answer, Gain, Grid
from tuner.views.leaderboard import settings_of
from tuner.views.status import Phase, Status
from tuner.views.text import duration, settings, show

_HEADING = ["search", "state", "answer", "values", "best", "gain", "trainings", "time"]
_GAP = 3  # between two columns


@dataclass(frozen=True)
class Row:
    """One search, as `tuner status --json` prints it among others."""

    run: str
    state: Phase | None
    """None if the folder cannot be read. The `answer` then says why."""
    answer: str
    metric: str | None = None
    mode: str | None = None
    baseline: float | None = None
    """None unless the baseline has finished."""
    best: float | None = None
    params: dict[str, Any] = field(default_factory=dict)
    gain: float | None = None
    """What the best trial gains over the baseline, on fresh seeds where it had some. Positive is better."""
    interval: tuple[float, float] | None = None
    trainings: Trainings | None = None
    seconds: float | None = None

    @classmethod
    def of(cls, run: RunFolder, status: Status) -> Self:
        result = status.result
        answer = Answer.of(run, status)
        baseline = run.record.baseline
        row = cls(
            str(run.path),
            status.phase,
            answer.words.headline,
            result.metric,
            result.mode,
            baseline=baseline.value if baseline and baseline.is_finished else None,
            trainings=result.trainings,
            seconds=round(run.record.seconds, 1),
        )
        leader = status.leader
        if leader is None:
            return row
        row = dataclasses.replace(row, best=leader.value, params=settings_of(run, leader))
        if leader.is_baseline:
            return dataclasses.replace(row, gain=0.0)
        gain = _surest(answer.gains)
        return dataclasses.replace(row, gain=gain.size, interval=gain.interval) if gain else row

    @classmethod
    def unreadable(cls, path: Path, problem: str) -> Self:
        return cls(str(path), None, problem)


def _surest(gains: list[Gain]) -> Gain | None:
    by_place = {gain.where: gain for gain in gains}
    return by_place.get(ON_FRESH_SEEDS) or by_place.get(IN_THE_SEARCH)


def side_by_side(rows: list[Row], width: int) -> Grid:
    """Return the table. If it is wider than `width`, each two columns share one, so that no figure is torn."""
    lines = [_HEADING, *map(_cells, rows)]
    needed = sum(max(map(len, column)) + _GAP for column in zip(*lines, strict=True))
    if needed > width:
        lines = list(map(_stacked, lines))
    return Grid(lines[0], lines[1:])


def _stacked(cells: list[str]) -> list[str]:
    return [f"{upper}\n{lower}" for upper, lower in zip(cells[::2], cells[1::2], strict=True)]


def _cells(row: Row) -> list[str]:
    if row.state is None:
        return [row.run, "unreadable", row.answer, "", "", "", "", ""]
    best = "" if row.best is None else f"{row.metric} {show(row.best)}"
    gain = "" if row.gain is None else show(row.gain)
    if row.interval:
        gain += f" ({show(row.interval[0])} to {show(row.interval[1])})"
    trainings = show(round(row.trainings.total, 2)) if row.trainings else ""
    return [row.run, row.state, row.answer, settings(row.params), best, gain, trainings, duration(row.seconds or 0)]
