"""Plot the curves of all trials.

Points are sent apart from the figures, so the live page can fetch only new ones.
"""

import math
from typing import Any

from tuner.curves import Figures, find_key, lookup
from tuner.rates import rate_in
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.search.forecast.rungs import rung_levels
from tuner.views.plots.style import STATE_STYLES, Figure, fit_y, highlights, new_figure, new_line

_RATE = "learning rate"
_MOST_POINTS = 60_000  # in one plot
_MOST_POINTS_A_TRIAL = 400
_MOST_DASHED = 300  # trials: more blur into a band, and dashes are slow to paint
_RUNG = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"color": "pruned", "width": 1}, "layer": "below"}

Curve = dict[str, Any]


def curve_of(run: RunFolder, trial: Trial) -> Curve:
    """Return a trial's curve. A long curve is thinned, but keeps its best epoch and its last."""
    most = max(2, min(_MOST_POINTS_A_TRIAL, _MOST_POINTS // len(run.record.trials)))
    stride = max(1, math.ceil(trial.epochs / most))
    epochs = sorted({*range(1, trial.epochs, stride), trial.best_epoch or 0, trial.epochs} - {0})
    values = {name: [_value(trial.reports[epoch - 1], name) for epoch in epochs] for name in _names(run, trial)}
    return {"number": trial.number, "state": trial.state, "epochs": epochs, "values": values}


def _names(run: RunFolder, trial: Trial) -> list[str]:
    """Return the names of the values to plot, leaving out any that is the metric under another name."""
    metric = run.spec.metric
    others = [name for name in ("wer", "perplexity") if find_key(name, [metric]) is None]
    ends = trial.reports[:1] + trial.reports[-1:]
    return [name for name in (metric, *others, _RATE) if any(_value(report, name) is not None for report in ends)]


def _value(report: Figures, name: str) -> float | None:
    value = rate_in(report) if name == _RATE else lookup(report, name)
    return None if value is None else float(f"{value:.5g}")


def curve_figures(run: RunFolder, winner: Trial | None, curves: list[Curve]) -> list[Figure]:
    names = dict.fromkeys(name for curve in curves for name in curve["values"])
    return [_figure(run, winner, name, [curve for curve in curves if name in curve["values"]]) for name in names]


def _figure(run: RunFolder, winner: Trial | None, name: str, curves: list[Curve]) -> Figure:
    """Build the figure of one value. Each trace says whose points it takes: one state's trials, or one trial."""
    states = {curve["state"] for curve in curves}
    data = []
    for state, (dash, symbol) in STATE_STYLES.items():
        if state in states:  # one trace a state, with gaps: thousands of traces would be slow
            dash = dash if len(curves) <= _MOST_DASHED else "solid"
            width = 2.2 if state == "running" else 1.2
            trace = new_line(state, [], [], state, dash, width, opacity=0.8, takes={"state": state})
            trace["marker"]["symbol"] = symbol
            data.append(trace)
    for label, trial, colour, dash in highlights(run, winner):
        data.append(new_line(label, [], [], colour, dash, takes={"number": trial.number}))
    rungs = [] if name == _RATE else rung_levels(run.spec.max_epochs, run.spec.asha)[:12]
    later = "; a trial in warmup reaches them later" if run.spec.warmup_aware else ""
    note = f"Vertical lines are the rungs{later}." if rungs else ""
    figure = new_figure(f"{name} of every trial", data, run.record.epoch_name, name, note)
    figure["curve"] = name
    figure["layout"]["shapes"] = [_RUNG | {"x0": rung, "x1": rung} for rung in rungs]
    values = [value for curve in curves for value in curve["values"][name] if value is not None]
    if name == _RATE:  # it may fall to nothing, which would stretch a log axis without end
        lowest_peak = min(max(filter(None, curve["values"][name]), default=math.inf) for curve in curves)
        return fit_y(figure, [rate for rate in values if rate >= lowest_peak / 10], keeps_outliers=True)
    return fit_y(figure, values)
