"""Lay the trials out as a table, for the terminal and for `trials.csv`."""

import csv
import io
import json
import math
from collections import Counter
from typing import Any

from rich import box
from rich.console import Group, JustifyMethod
from rich.table import Table
from rich.text import Text

from tuner.curves import lookup, plain_name
from tuner.record.events import Metrics
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.search.budget import Ledger
from tuner.search.pilots import Pilots
from tuner.search.ranking import breaches, leaderboard
from tuner.space.params import identity
from tuner.views.cost import spent
from tuner.views.text import count, duration, printable, settings, show

_STYLES = {
    "running": "cyan",
    "cut off": "cyan",
    "paused": "blue",
    "pruned": "dim",
    "diverged": "yellow",
    "failed": "red",
}
LOSS_NAMES = ("perplexity", "eval_loss")
"""The names under which a table may show the held-out loss."""
_OWN = ("trial", "state", "reason", "epochs", "best_epoch", "value")


def board(
    run: RunFolder, most: int | None = None, seconds_left: float | None = None, first: Trial | None = None
) -> Group:
    """Build the leaderboard. When it is cut to `most` rows, running trials and the baseline stay."""
    trials = [*leaderboard(run.spec, run.record), *run.record.confirmations]
    trials.sort(key=lambda trial: trial is not first)
    if most is not None:
        trials = _cut(trials, most, run.record.baseline)
    metrics = shown_metrics(run, trials)

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in ("trial", "state", f"{run.record.epoch_name}s", *metrics, *run.spec.space):
        justify: JustifyMethod = "left" if name == "state" else "right"
        table.add_column(printable(name), justify=justify, no_wrap=name not in run.spec.space, overflow="fold")
    table.add_column("note", overflow="fold" if most is None else "ellipsis", no_wrap=False, max_width=60)
    for trial in trials:
        note = Text(printable(note_of(run, trial)), no_wrap=most is not None)
        table.add_row(*map(Text, _cells(run, trial, metrics)), note, style=_STYLES.get(trial.state))
    return Group(table, *map(Text, filter(None, [pilots_in_words(run), tally(run, seconds_left)])))


def pilots_in_words(run: RunFolder) -> str:
    """List the pilots' scores by their rate. The text is empty if there are none."""
    pilots = Pilots(run.spec, run.record)
    ladder = [pilot for pilot in run.record.pilots if pilot.seed is None and pilots.key in pilot.params]
    scores = [
        f"{show(pilot.params[pilots.key])}: {show(pilot.value) if pilot.state == 'completed' else pilot.state}"
        for pilot in sorted(ladder, key=lambda pilot: pilot.params[pilots.key])
    ]
    return printable(f"Pilots' {ladder[0].goal.metric} by {pilots.key}: {', '.join(scores)}") if ladder else ""


def _cut(trials: list[Trial], most: int, baseline: Trial | None) -> list[Trial]:
    by_need = sorted(trials, key=lambda trial: (trial.has_ended or trial.state == "paused", trial is not baseline))
    kept = set(by_need[:most])
    return [trial for trial in trials if trial in kept]


def _cells(run: RunFolder, trial: Trial, metrics: list[str]) -> list[str]:
    figures = [trial.reported(name) for name in metrics]
    values = settings_of(run, trial)
    cells = [str(trial.number), trial.state, str(trial.epochs)]
    cells += ["" if figure is None else show(float(figure)) for figure in figures]
    cells += [show(values[key])[:60] if key in values else "" for key in run.spec.space]
    return cells


def shown_metrics(run: RunFolder, trials: list[Trial]) -> list[str]:
    loss = loss_to_show(run.spec.metric, [trial.best_report for trial in trials])
    return list(dict.fromkeys([run.spec.metric, *loss, *run.spec.side_metrics]))


def loss_to_show(metric: str, reports: list[Metrics]) -> list[str]:
    """Return `perplexity` if it is reported, or else the held-out loss where the metric is another."""
    names = ("perplexity",) if plain_name(metric) == "loss" else LOSS_NAMES
    for name in names:
        if any(lookup(report, name) is not None for report in reports):
            return [name]
    return []


def settings_of(run: RunFolder, trial: Trial) -> dict[str, Any]:
    """Return a trial's parameters, with the values of the keys that were still fixed when it ran."""
    return run.spec.values_of(trial.params) | trial.params


def never_varied(run: RunFolder) -> list[str]:
    """Return the searched keys that all trials have had at one value."""
    tried = [settings_of(run, trial) for trial in run.record.trials]
    fixed = []
    for key in run.spec.space:
        distinct = {identity(values[key]) for values in tried if key in values}
        if len(distinct) < 2:
            fixed.append(key)
    return fixed


def note_of(run: RunFolder, trial: Trial) -> str:
    parts = []
    if trial.is_confirmation:
        parts.append(f"seed {trial.seed}")
    if trial.is_baseline:
        parts.append("baseline")
    if trial.share < 1:
        parts.append(settings({key: value for key, value in trial.params.items() if key not in run.spec.space}))
    if trial.chosen:
        parts.append("enqueued" if trial.chosen.startswith("enqueue") else "added")
    if trial.reason:
        parts.append(trial.reason)
    if (breaks := breaches(run.spec, trial)) and breaks not in trial.reason:
        parts.append(breaks)
    return "; ".join(parts)


def tally(run: RunFolder, seconds_left: float | None = None) -> str:
    record = run.record
    started = len(record.trials)
    budget = max(started, Ledger(run.spec, record).most_trials)
    trials = f"{started:,} of {count(budget, 'trial')}" if budget < math.inf else count(started, "trial")
    states = Counter(trial.state for trial in record.trials)
    if by_state := ", ".join(f"{number} {state}" for state, number in states.most_common()):
        trials += f" ({by_state})"
    left = "" if seconds_left is None else f", about {duration(seconds_left)} left"
    return f"{trials}, {spent(run.spec, record)}, {duration(record.seconds)}{left}"


def trials_csv(run: RunFolder) -> str:
    """Return CSV with a row for each trial: how it ended, its parameters, and what it reported at its best epoch."""
    trials = run.record.trials
    params = list(run.spec.space)
    metrics = list(dict.fromkeys(name for trial in trials for name in trial.best_report))
    header = [*_OWN, *(f"param.{key}" if key in _OWN else key for key in params)]
    header += [f"reported.{name}" if name in header else name for name in metrics]
    rows: list[list[Any]] = [header]
    for trial in trials:
        own = [trial.number, trial.result_state, trial.reason, trial.epochs, trial.best_epoch, trial.value]
        rows.append([*own, *map(settings_of(run, trial).get, params), *map(trial.best_report.get, metrics)])
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and _is_formula(value) else value


def _is_formula(text: str) -> bool:
    """Whether a spreadsheet might run this text as a formula."""
    return text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
