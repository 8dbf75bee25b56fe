"""Write report.html, a single file that works offline."""

import datetime
import json
from pathlib import Path

import plotly.offline

from tuner.files import strict_json, write_atomic
from tuner.record.folder import RunFolder
from tuner.views import page
from tuner.views.answer import front_of
from tuner.views.plots import figures
from tuner.views.report.advice import advise
from tuner.views.report.analysis import Surface
from tuner.views.status import Status

REPORT = "report.html"


def write_report(run: RunFolder, status: Status) -> Path:
    surface = Surface(run)
    rows = [page.row_of(run, trial) for trial in run.record.trials]
    plots = figures.of_progress(run, status.leader, status.result.front, [row["curve"] for row in rows])
    if plots:
        plots += figures.of_findings(run, status.leader, surface.importances)
    data = {"figures": plots, "rows": rows, "columns": page.columns(run, status)}
    winner = run.record.trials[status.result.best.trial] if status.result.best else None
    template = page.templates().get_template("report/page.html")
    html = template.render(
        name=run.path.resolve().name,
        phase=status.phase,
        written_at=f"{datetime.datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
        parts=page.parts(run, status),
        advice=advise(run, winner, surface),
        front=front_of(run, status.result),
        data=json.loads(strict_json(data, indent=None)),
        plotly=plotly.offline.get_plotlyjs() if plots else "",
    )
    write_atomic(run.path / REPORT, html)
    return run.path / REPORT
