"""Show a running search in the terminal: a live table, or a line for each event where that cannot be drawn."""

import contextlib
import math
import time
from collections.abc import Iterator
from typing import assert_never

from rich.console import Console
from rich.live import Live

from tuner.curves import lookup
from tuner.record.events import (
    Ended,
    Lost,
    Noted,
    Paused,
    Reported,
    Restarted,
    SetUp,
    Started,
    Stored,
    Surplus,
    TrialEvent,
)
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.views.cost import most_cost
from tuner.views.leaderboard import board, loss_to_show, tally
from tuner.views.text import printable, settings, show
from tuner.views.time_left import Pace, seconds_left

_REDRAW_SECONDS = 0.5
_TALLY_SECONDS = 30  # between lines on the budget and the time left


class Progress:
    def __init__(self, run: RunFolder, console: Console) -> None:
        self._run = run
        self._console = console
        self._live = Live(console=console, auto_refresh=False, transient=True) if console.is_interactive else None
        self._drawn_at = -math.inf
        self._is_tally_due = False
        self._is_pace_told = Pace.of(run.spec, run.record) is not None
        if self._live is None:
            run.record.listeners.append(self._print)

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        with self._live or contextlib.nullcontext():
            yield

    def tick(self) -> None:
        if not self._is_pace_told and Pace.of(self._run.spec, self._run.record):
            self._is_pace_told = self._is_tally_due = True
            if not self._run.spec.search.is_auto:  # whose most says little about its time
                self._console.out(f"It costs {most_cost(self._run.spec, self._run.record)}.")
        if self._live and time.monotonic() - self._drawn_at > _REDRAW_SECONDS:
            rows = max(3, min(20, self._console.height - 12))
            self._live.update(board(self._run, rows, self._seconds_left()), refresh=True)
            self._drawn_at = time.monotonic()
        elif not self._live and self._is_tally_due:
            self._console.out(tally(self._run, self._seconds_left()))
            self._is_tally_due = False
            self._drawn_at = time.monotonic()

    def _seconds_left(self) -> float | None:
        return seconds_left(self._run.spec, self._run.record)

    def _print(self, trial: Trial, event: TrialEvent) -> None:
        if isinstance(event, Reported) and time.monotonic() - self._drawn_at > _TALLY_SECONDS:
            self._is_tally_due = True
        if line := _describe(trial, event):
            self._console.out(printable(f"{trial.label} {line}"))


def _describe(trial: Trial, event: TrialEvent) -> str | None:
    metric, epoch = trial.goal.metric, trial.epoch_name
    match event:
        case Started() if trial.source:
            return None if trial.is_past else f"starts, to compare the past run {trial.source} with today's training"
        case Reported() if trial.is_side_run or trial.is_past:
            return None
        case Started():
            role = " (baseline)" * trial.is_baseline + " (confirmation)" * trial.is_confirmation
            return f"starts{role}: {settings(trial.params)}"
        case Reported():
            figures = {name: lookup(event.metrics, name) for name in (metric, *loss_to_show(metric, [event.metrics]))}
            known = {name: value for name, value in figures.items() if value is not None}
            return f"{epoch} {trial.epochs}: {settings(known)}"
        case Surplus() | Noted() | SetUp() | Stored():
            return None
        case Ended():
            reason = f" ({trial.reason})" if trial.reason else ""
            return f"{trial.state}{reason}{_at_its_best(trial)}"
        case Restarted():
            return f"goes on after {epoch} {trial.epochs}" if trial.epochs else "starts over"
        case Paused():
            return f"paused ({event.reason})"
        case Lost():
            return f"lost its worker: {event.cause}"
        case _:
            assert_never(event)


def _at_its_best(trial: Trial) -> str:
    if trial.value is None:
        return ""
    score = f"{trial.goal.metric} {show(trial.value)}"
    if trial.epochs == 1:
        return f", {score}"
    return f", best {score} at {trial.epoch_name} {trial.best_epoch}"
