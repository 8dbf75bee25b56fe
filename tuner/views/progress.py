"""A running search in the terminal: a live table, or a line an event where that cannot be drawn."""

import contextlib
import time
from collections.abc import Iterator
from typing import assert_never

from rich.console import Console
from rich.live import Live

from tuner.curves import lookup
from tuner.record.events import Ended, Lost, Noted, Paused, Reported, Requeued, Restarted, Started, TrialEvent
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.views.leaderboard import board
from tuner.views.text import printable, settings, show

_REDRAW_SECONDS = 0.5


class Progress:
    def __init__(self, run: RunFolder, console: Console) -> None:
        self._run = run
        self._console = console
        self._live = Live(console=console, auto_refresh=False, transient=True) if console.is_interactive else None
        self._drawn_at = 0.0
        if self._live is None:
            run.record.listeners.append(self._print)

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        with self._live or contextlib.nullcontext():
            yield

    def tick(self) -> None:
        if self._live and time.monotonic() - self._drawn_at > _REDRAW_SECONDS:
            rows = max(3, min(20, self._console.height - 12))
            self._live.update(board(self._run, rows), refresh=True)
            self._drawn_at = time.monotonic()

    def _print(self, trial: Trial, event: TrialEvent) -> None:
        if line := _describe(trial, event):
            self._console.out(printable(f"{trial.label} {line}"))


def _describe(trial: Trial, event: TrialEvent) -> str | None:
    metric = trial.goal.metric
    match event:
        case Started():
            role = " (baseline)" if trial.is_baseline else ""
            return f"starts{role}: {settings(trial.params)}"
        case Reported():
            figures = {name: lookup(event.metrics, name) for name in (metric, "perplexity")}
            return f"epoch {trial.epochs}: {settings({k: v for k, v in figures.items() if v is not None})}"
        case Noted():
            return None
        case Ended():
            reason = f" ({trial.reason})" if trial.reason else ""
            best = "" if trial.value is None else f", best {metric} {show(trial.value)} at epoch {trial.best_epoch}"
            return f"{trial.state}{reason}{best}"
        case Restarted() | Requeued():
            return f"goes on after epoch {trial.epochs}" if trial.epochs else "starts over"
        case Paused():
            return f"paused ({event.reason})"
        case Lost():
            return f"lost its worker: {event.cause}"
        case _:
            assert_never(event)
