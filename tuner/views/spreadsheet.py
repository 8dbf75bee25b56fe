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
    for t in trials:
        own = [t.number, t.result_state, t.reason, t.epochs, t.best_epoch, t.value]
        rows.append([*own, *map(settings_of(run, t).get, params), *map(t.best_report.get, metrics)])
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    is_formula = isinstance(value, str) and (value.lstrip()[:1] in ("=", "+", "-", "@") or value[:1] in ("\t", "\r"))
    return f"'{value}" if is_formula else value
