"""report.html: one file that works offline."""

import json
from pathlib import Path
from typing import Any

import jinja2
import plotly.offline

from tuner.files import strict_json, write_atomic
from tuner.record.folder import BEST_CONFIG, RunFolder
from tuner.result import Result
from tuner.search.ranking import leaderboard
from tuner.views.leaderboard import tally
from tuner.views.report import figures
from tuner.views.report.advice import advise
from tuner.views.report.analysis import importances
from tuner.views.text import command, printable, show


def write_report(run: RunFolder, result: Result) -> Path:
    record = run.record
    winner = record.trials[result.best.trial] if result.best else None
    shares = importances(run)
    plots = figures.all_figures(run, winner, shares)
    commands = [command("export", run.path, "--to", "yaml")]
    if run.spec.task:
        commands.append(command("train", run.path / BEST_CONFIG))
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters |= {"show": lambda value: "" if value is None else show(value), "order": _order}
    environment.finalize = lambda value: printable(value) if type(value) is str else value
    page = environment.get_template("page.html").render(
        run=run,
        result=result,
        winner=winner,
        baseline=record.baseline,
        tally=tally(run),
        commands=commands,
        advice=advise(run, winner, shares),
        trials=leaderboard(record),
        plots=plots,
        plot_data=json.loads(strict_json(plots, indent=None)),
        plotly=plotly.offline.get_plotlyjs() if plots else "",
    )
    write_atomic(run.path / "report.html", page)
    return run.path / "report.html"


def _order(value: Any) -> str:
    """What a cell sorts by: its full number, or else its text."""
    return repr(value) if type(value) in (int, float) else ""
