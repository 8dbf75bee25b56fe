"""What the live page and the report share: the answer and the cost as HTML, and the rows of the table."""

import functools
import json
import math
from pathlib import Path
from typing import Any

import jinja2

from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.search.confirmation import Confirmer
from tuner.search.ranking import violation
from tuner.views.answer import Answer, Gain
from tuner.views.cost import share_used
from tuner.views.history import history
from tuner.views.leaderboard import LOSS_NAMES, note_of, pilots_in_words, settings_of, shown_metrics, tally
from tuner.views.plots.curves import curve_of
from tuner.views.status import Status, describe_request
from tuner.views.text import duration, printable, show

Row = dict[str, Any]


@functools.cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parents[1]), autoescape=True)
    environment.filters["show"] = lambda value: "" if value is None else show(value)
    environment.finalize = lambda value: printable(value) if type(value) is str else value
    return environment


def parts(run: RunFolder, status: Status) -> dict[str, str]:
    """Return the HTML of each shared part, by the id of the element that holds it."""
    macros: Any = templates().get_template("page/parts.html").module
    answer = Answer.of(run, status)
    # A verdict that was stored may rest on the fresh seeds alone.
    counts_search = status.result.confirmation != run.record.verdict or any(
        one.is_adaptive for one in run.record.rounds
    )
    unpicked = Confirmer(run.spec, run.record).unpicked
    time_left = duration(status.seconds_left) if status.seconds_left else None
    waiting = [{"when": "waiting", "who": "", "what": describe_request(envelope)} for envelope in status.waiting]
    return {
        "answer": macros.answer(answer),
        "evidence": macros.evidence(answer, run.spec.metric, _axis(answer.gains)),
        "cost": macros.cost(status.result.trainings, share_used(run.spec, run.record), tally(run), time_left)
        + macros.pilots(pilots_in_words(run)),
        "details": macros.details(answer),
        "seeds": macros.seeds(status.result, counts_search, unpicked.number if unpicked else None),
        "steering": macros.steering(history(run.record) + waiting),
        "why-first": macros.plain(answer.why_first),
    }


def _axis(gains: list[Gain]) -> tuple[float, float]:
    """Return the ends of an axis that holds zero and every gain, with a margin."""
    points = [0, *(end for gain in gains for end in (gain.size, *(gain.interval or ())) if math.isfinite(end))]
    margin = (max(points) - min(points) or 1) / 12
    return min(points) - margin, max(points) + margin


def columns(run: RunFolder, status: Status) -> dict[str, Any]:
    """Return what `table.js` needs besides the rows."""
    return {
        "metrics": shown_metrics(run, run.record.trials),
        "epoch": run.record.epoch_name,
        "keys": list(run.spec.space),
        "leader": status.leader.name if status.leader else None,
    }


def row_of(run: RunFolder, trial: Trial) -> Row:
    names = [run.spec.metric, *LOSS_NAMES, *run.spec.side_metrics]
    can_win = not (trial.is_bad or trial.is_confirmation or violation(run.spec, trial))
    return {
        "name": trial.name,
        "number": trial.number,
        "state": trial.state,
        "has_ended": trial.has_ended,
        "is_finished": trial.is_finished,
        "epochs": trial.epochs,
        "best_epoch": trial.best_epoch,
        "cost": trial.cost if can_win else None,
        "scores": {name: cell(float(value)) for name in names if (value := trial.reported(name)) is not None},
        "settings": {key: cell(value) for key, value in settings_of(run, trial).items()},
        "note": printable(note_of(run, trial)),
        "curve": None if trial.is_confirmation else curve_of(run, trial),
    }


def cell(value: Any) -> dict[str, str]:
    """Return the value as a page shows it, and as one would type it after `KEY=`."""
    return {"shown": show(value)[:80], "typed": json.dumps(value, ensure_ascii=False)}
