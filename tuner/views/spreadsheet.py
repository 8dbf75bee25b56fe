"""trials.csv."""

import csv
import io
import json
from typing import Any

from tuner.record.folder import RunFolder
from tuner.views.leaderboard import settings_of

_OWN = ("trial", "state", "reason", "epochs", "best_epoch", "value")


def trials_csv(run: RunFolder) -> str:
    """A row a trial: its ending, its parameters, and what it reported at its best epoch."""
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
    """Whether a spreadsheet might run it."""
    return text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
