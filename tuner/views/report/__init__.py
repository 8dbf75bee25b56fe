"""Writes report.html, a single file that works offline."""

import json
from pathlib import Path
from typing import Any

import jinja2
import plotly.offline

from tuner.files import strict_json, write_atomic
from tuner.record.folder import BEST_CONFIG, RunFolder
from tuner.result import Result
from tuner.search.ranking import leaderboard
from tuner.views.history import history
from tuner.views.leaderboard import note_of, settings_of, tally
from tuner.views.plots import figures
from tuner.views.plots.curves import curve_of
from tuner.views.report.advice import advise
from tuner.views.report.analysis import Surface
from tuner.views.status import words_to_find_out
from tuner.views.text import command, printable, show


def write_report(run: RunFolder, result: Result) -> Path:
    record = run.record
    winner = record.trials[result.best.trial] if result.best else None
    surface = Surface(run)
    curves = [curve_of(run, trial) for trial in record.trials]
    plots = figures.of_progress(run, winner, result.front, curves)
    if plots:
        plots += figures.of_findings(run, winner, surface.importances)
    commands = [command("export", run.path, "--to", "yaml")]
    if run.spec.task:
        commands.append(command("train", run.path / BEST_CONFIG))
    to_find_out = words_to_find_out(run, result)
    page = _template().render(
        run=run,
        result=result,
        winner=winner,
        baseline=record.baseline,
        tally=tally(run),
        commands=commands,
        to_find_out=command(*to_find_out) if to_find_out else None,
        advice=advise(run, winner, surface),
        trials=leaderboard(run.spec, record),
        settings={trial: settings_of(run, trial) for trial in record.trials},
        note_of=note_of,
        side_metrics=[name for name in run.spec.side_metrics if name != result.metric],
        front=sorted((record.trials[number] for number in result.front or []), key=lambda trial: trial.cost),
        history=history(record),
        plots=json.loads(strict_json(plots, indent=None)),
        curves=json.loads(strict_json(curves, indent=None)),
        plotly=plotly.offline.get_plotlyjs() if plots else "",
    )
    write_atomic(run.path / "report.html", page)
    return run.path / "report.html"


def _template() -> jinja2.Template:
    views = Path(__file__).parents[1]  # the page includes files of `plots/` too
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(views), autoescape=True)
    environment.filters["show"] = lambda value: "" if value is None else show(value)
    environment.filters["order"] = _order
    environment.finalize = lambda value: printable(value) if type(value) is str else value
    return environment.get_template("report/page.html")


def _order(value: Any) -> str:
    """Return the full number that a cell sorts by, or an empty string if it sorts by its text."""
    return repr(value) if type(value) in (int, float) else ""
