"""A search in the terminal: a live table, or plain lines where that cannot be drawn, and the closing summary."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Iterator

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from tuner.curves import lookup
from tuner.files import is_locked
from tuner.result import Result
from tuner.search.folder import BEST_CHECKPOINT, BEST_CONFIG, RunFolder
from tuner.search.outcome import summarize
from tuner.search.ranking import leaderboard
from tuner.search.record import Event, Trial
from tuner.views import text
from tuner.views.text import command_here, count, duration, printable, settings, show

_STYLES = {"running": "cyan", "pruned": "dim", "diverged": "yellow", "failed": "red"}


def board(run: RunFolder, most: int | None = None, is_live: bool = True) -> Group:
    """The leaderboard. Where it is cut to `most` rows, running trials and the baseline stay."""
    record, metric = run.record, run.spec.metric
    trials = leaderboard(record) + [trial for trial in record.runs.values() if trial.seed is not None]
    if most is not None:
        kept = set(sorted(trials, key=lambda t: (t.state != "running", not t.is_baseline or t.seed is not None))[:most])
        trials = [trial for trial in trials if trial in kept]
    second = metric != "perplexity" and any(lookup(t.best_report, "perplexity") is not None for t in trials)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in ("trial", "state", "epochs", metric, *["perplexity"] * second, *run.spec.space):
        is_param = name in run.spec.space
        table.add_column(
            printable(name), justify="left" if name == "state" else "right", no_wrap=not is_param, overflow="fold"
        )
    table.add_column("note", overflow="fold" if most is None else "ellipsis", no_wrap=False, max_width=60)
    for trial in trials:
        figures = [trial.value, *[lookup(trial.best_report, "perplexity")] * second]
        is_rerun = trial.seed is not None
        notes = [f"seed {trial.seed}"] * is_rerun + ["baseline"] * trial.is_baseline + [trial.reason]
        cells = [str(trial.number), _state(trial, is_live)]
        cells += [str(trial.epochs), *("" if figure is None else show(float(figure)) for figure in figures)]
        cells += [show(trial.params[key])[:60] for key in run.spec.space]
        note = Text(printable("; ".join(filter(None, notes))), no_wrap=most is not None)
        table.add_row(*map(Text, cells), note, style=_STYLES.get(trial.state))
    return Group(table, Text(tally(run, is_live)))


def _state(trial: Trial, is_live: bool) -> str:
    return "cut off" if trial.state == "running" and not is_live else trial.state


def tally(run: RunFolder, is_live: bool = True) -> str:
    record, budget = run.record, run.spec.most_trials
    states = ", ".join(
        f"{number} {state}" for state, number in Counter(_state(t, is_live) for t in record.trials).most_common()
    )
    started = len(record.trials)
    trials = f"{started:,} of {count(budget, 'trial')}" if budget < math.inf else count(started, "trial")
    return f"{trials}{f' ({states})' * bool(states)}, {count(record.epochs, 'epoch')}, {duration(record.seconds)}"


class Progress:
    def __init__(self, run: RunFolder, console: Console) -> None:
        self.run, self.console = run, console
        self._live = Live(console=console, auto_refresh=False, transient=True) if console.is_interactive else None
        self._drawn = 0.0
        if self._live is None:
            run.record.listeners.append(self._print)

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        with self._live or contextlib.nullcontext():
            yield

    def tick(self) -> None:
        if self._live and time.monotonic() - self._drawn > 0.5:
            self._live.update(board(self.run, max(3, min(20, self.console.height - 12))), refresh=True)
            self._drawn = time.monotonic()

    def _print(self, trial: Trial, event: Event) -> None:
        metric, kind = self.run.spec.metric, event["event"]
        if kind == "start":
            line = f"starts{' (baseline)' * trial.is_baseline}: {settings(trial.params)}"
        elif kind == "report":
            figures = {name: lookup(event["metrics"], name) for name in (metric, "perplexity")}
            line = f"epoch {trial.epochs}: {settings({k: v for k, v in figures.items() if v is not None})}"
        elif kind == "end":
            best = "" if trial.value is None else f", best {metric} {show(trial.value)} at epoch {trial.best_epoch}"
            line = f"{trial.state}{f' ({trial.reason})' * bool(trial.reason)}{best}"
        elif kind == "restart":
            line = f"goes on after epoch {trial.epochs}" if trial.epochs else "starts over"
        elif kind == "lost":
            line = f"lost its worker: {event['cause']}"
        else:
            return
        self.console.out(printable(f"{trial.label} {line}"))


def status(run: RunFolder) -> None:
    out, is_live = text.console(), is_locked(run.path)
    is_cut = any(trial.state == "running" for trial in run.record.runs.values())
    state = "live" if is_live else "stopped; the same `tuner run` command goes on" if is_cut else "ended"
    out.print(printable(f"{run.path}: {state}"))
    out.print(board(run, is_live=is_live), soft_wrap=False)
    out.print(printable(summarize(run).conclusion))


def closing(run: RunFolder, result: Result, console: Console) -> None:
    record = run.record
    console.print()
    console.print(board(run, most=10), soft_wrap=False)
    console.print(f"\n{printable(result.conclusion)}", style="bold")
    if result.best is None:
        _first_failure(run, console)
        return
    baseline = record.baseline
    for key, value in result.best.params.items():
        was = f"   (baseline {show(baseline.params[key])})" if baseline and baseline.number != result.best.trial else ""
        console.print(f"  {printable(key)}: {show(value)}{was}")
    saved = sum(run.spec.max_epochs - t.epochs for t in record.trials if t.state in ("pruned", "converged"))
    console.print(f"Stopping early saved {saved:,} of {count(saved + record.epochs, 'epoch')}.")
    files = [BEST_CONFIG, *[f"{BEST_CHECKPOINT}/"] * (run.path / BEST_CHECKPOINT).exists(), "report.html", "trials.csv"]
    console.print(printable(f"In {run.path}: {', '.join(files)}"))
    if run.spec.command and any(run.trial_dir(record.trials[result.best.trial]).glob("*")):
        console.print(printable(f"The winner's own files: {run.trial_dir(record.trials[result.best.trial])}"))
    words = ("train", run.path / BEST_CONFIG) if run.spec.task else ("export", run.path, "--to", "yaml")
    console.print(printable(f"Next: {command_here(*words)}"))


def _first_failure(run: RunFolder, console: Console) -> None:
    failed = next((trial for trial in run.record.trials if trial.state == "failed"), None)
    if failed and run.log(failed).exists():
        text = run.log(failed).read_bytes()[-20_000:].decode(errors="replace")
        attempt = text.rpartition(f"[tuner] {failed.label}: starts")[2].splitlines()[1:]
        console.print(printable("\n".join([f"The end of {run.log(failed)}:", *attempt[-30:]])))
        console.print("Once that is mended, the same command goes on.")
