"""What all plots share. Colours are names, which the page fills in for its theme."""

import html
import math
from typing import Any, NamedTuple

import numpy as np

from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.views.text import printable

Figure = dict[str, Any]

# Each state differs in line and marker as well as in colour.
STATE_STYLES = {
    "pruned": ("dot", "x-thin-open"),
    "failed": ("longdash", "square-open"),
    "diverged": ("dashdot", "triangle-up-open"),
    "paused": ("longdashdot", "diamond-open"),
    "cut off": ("dot", "circle-open-dot"),
    "running": ("solid", "circle-open"),
    "converged": ("dash", "diamond"),
    "completed": ("solid", "circle"),
}
# The ticks in each decade of a log axis that spans more than this many decades.
_TICKS = {3.5: (1,), 2: (1, 3), 1: (1, 2, 5), -math.inf: (1, 1.5, 2, 3, 5, 7)}


def escaped(text: str) -> str:
    return html.escape(printable(text), quote=False)  # Plotly reads tags in its labels


def new_figure(title: str, data: list[dict[str, Any]], x: str, y: str, note: str = "") -> Figure:
    axes = {"xaxis": {"title": {"text": escaped(x)}}, "yaxis": {"title": {"text": escaped(y)}}}
    return {"title": title, "note": note, "data": data, "layout": axes}


def log_axis(low: float, high: float) -> dict[str, Any]:
    """Return a log axis with round ticks, since Plotly's own would be crowded."""
    ends = [math.log10(low), math.log10(high)]
    powers = range(math.floor(ends[0]), math.ceil(ends[1]) + 1)
    digits = next(digits for decades, digits in _TICKS.items() if ends[1] - ends[0] > decades)
    ticks = [float(f"{digit}e{power}") for power in powers for digit in digits]
    return {"type": "log", "range": ends, "tickvals": ticks, "ticktext": [f"{tick:g}" for tick in ticks]}


def fit_y(figure: Figure, values: list[float], keeps_outliers: bool = False) -> Figure:
    """Give the figure a log y axis if a few poor values would flatten the rest."""
    finite = [value for value in values if math.isfinite(value)]
    if finite and min(finite) > 0 and max(finite) > 4 * min(finite):
        top = max(finite) if keeps_outliers else min(max(finite), 20 * float(np.median(finite)))
        figure["layout"]["yaxis"] |= log_axis(min(finite) / 1.1, top * 1.1)
    return figure


def new_line(
    name: str, x: Any, y: Any, colour: str, dash: str = "solid", width: float = 3, **more: Any
) -> dict[str, Any]:
    line = {"color": colour, "dash": dash, "width": width}
    mode = "lines" if len(x) > 1 else "markers"
    return {"name": name, "x": list(x), "y": list(y), "mode": mode, "line": line, "marker": {"color": colour}} | more


class Highlight(NamedTuple):
    """A trial that is drawn on top of the others."""

    label: str
    trial: Trial
    colour: str
    dash: str


def highlights(run: RunFolder, winner: Trial | None) -> list[Highlight]:
    baseline = run.record.baseline
    leaders = []
    if baseline and baseline is not winner:
        label = "baseline" if baseline.is_finished else "baseline (partial)"
        leaders.append(Highlight(label, baseline, "baseline", "dash"))
    if winner:
        leaders.append(Highlight(f"best (trial {winner.number})", winner, "winner", "solid"))
    return leaders
