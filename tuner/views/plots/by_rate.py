"""Plot the dev loss against the learning rate, for the pilots, the past runs and the whole runs."""

import math
from typing import Any

from tuner.curves import dev_loss, is_a_loss
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.search.bowl import rate_key
from tuner.space.params import is_number
from tuner.views.leaderboard import settings_of
from tuner.views.plots.style import Figure, fit_y, highlights, log_axis, new_figure

_MARKS = {  # a colour and a symbol
    "pilots": ("converged", "circle-open"),
    "past runs": ("paused", "square"),
    "whole runs": ("completed", "circle"),
    "partial runs": ("pruned", "x-thin-open"),
}
_RINGS = {"winner": "star-open", "baseline": "hexagon-open"}

Point = tuple[float, float]


def loss_by_rate(run: RunFolder, winner: Trial | None) -> Figure | None:
    """Return the plot, or None unless a rate is searched. Where some runs have no loss, it is of the metric."""
    key, metric = rate_key(run.spec), run.spec.metric
    pilots = [pilot for pilot in run.record.pilots if pilot.seed is None and pilot.state == "completed"]
    runs = [one for one in (*pilots, *run.record.trials) if one.value is not None and not one.is_bad]
    if key is None or not runs:
        return None
    losses = {one: dev_loss(one.goal.metric, one.best_report) for one in runs}
    are_pilots_scored_by_loss = any(losses[pilot] is not None for pilot in pilots)
    is_of_the_loss = are_pilots_scored_by_loss or None not in losses.values()
    scores = losses if is_of_the_loss else {one: one.value for one in runs}

    points: dict[Trial, Point] = {}
    for one, score in scores.items():
        rate = settings_of(run, one).get(key)
        if is_number(rate) and rate > 0 and score is not None and math.isfinite(score):
            points[one] = (rate, score)
    if not points:
        return None

    name = "dev loss" if is_of_the_loss else metric
    note = "A pilot trains on a share of the data, so compare pilots only with each other." if pilots else ""
    figure = new_figure(f"Best {name} by {key}", _traces(run, winner, points), key, name, note)
    figure["of_the_metric"] = is_a_loss(metric) or not is_of_the_loss
    rates = [rate for rate, _ in points.values()]
    figure["layout"]["xaxis"] |= log_axis(min(rates) / 1.5, max(rates) * 1.5)
    return fit_y(figure, [score for _, score in points.values()])


def _traces(run: RunFolder, winner: Trial | None, points: dict[Trial, Point]) -> list[dict[str, Any]]:
    size = 9 if len(points) < 300 else 4
    traces = []
    for kind, (colour, symbol) in _MARKS.items():
        of_that_kind = {one: point for one, point in points.items() if _kind_of(one) == kind}
        traces.append(_trace(kind, of_that_kind, colour, symbol, size))
    traces[0] |= {"mode": "lines+markers", "line": {"color": _MARKS["pilots"][0], "width": 1.5, "dash": "dot"}}
    for label, trial, colour, _ in highlights(run, winner):
        if trial in points:
            traces.append(_trace(label, {trial: points[trial]}, colour, _RINGS[colour], 22))
    return [trace for trace in traces if trace["x"]]


def _kind_of(run: Trial) -> str:
    if run.is_pilot:
        return "pilots"
    if run.is_past:
        return "past runs"
    return "whole runs" if run.is_finished else "partial runs"


def _trace(name: str, points: dict[Trial, Point], colour: str, symbol: str, size: int) -> dict[str, Any]:
    runs = sorted(points, key=points.__getitem__)
    return {
        "name": name,
        "x": [points[run][0] for run in runs],
        "y": [points[run][1] for run in runs],
        "mode": "markers",
        "marker": {"color": colour, "symbol": symbol, "size": size},
        "customdata": [run.label for run in runs],
        "hovertemplate": "%{customdata}: %{y:.4g} at %{x:.3g}",
    }
