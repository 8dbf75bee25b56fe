"""Build the plots with a dot for each trial, and the plot of parameter importance."""

from collections.abc import Mapping
from typing import Any

from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.search.ranking import violation
from tuner.space.params import is_number
from tuner.views.leaderboard import settings_of
from tuner.views.plots.style import STATE_STYLES, Figure, escaped, fit_y, highlights, log_axis, new_figure, new_line
from tuner.views.text import printable, show


def importance(shares: dict[str, float], never_varied: list[str]) -> Figure:
    bars: dict[str, Any] = {
        "type": "bar",
        "orientation": "h",
        "x": list(shares.values()),
        "y": list(map(escaped, shares)),
        "marker": {"color": "completed"},
        "showlegend": False,
    }
    note = "A rough estimate from a model of the trials; pruned ones count too."
    if never_varied:
        note += f" Only one value was tried of {printable(', '.join(never_varied))}."
    figure = new_figure("Parameter importance", [bars] if shares else [], "share of the variation", "", note)
    figure["layout"]["xaxis"]["tickformat"] = ".0%"
    figure["layout"]["yaxis"] |= {"autorange": "reversed", "type": "category"}
    return figure


def by_parameter(run: RunFolder, winner: Trial | None, key: str) -> Figure:
    param = run.spec.space[key]
    settings = {trial: settings_of(run, trial) for trial in run.record.trials if trial.value is not None}
    places = {trial: values[key] for trial, values in settings.items() if key in values}
    if param.choices is None:
        places = {trial: x for trial, x in places.items() if is_number(x) and (x > 0 or not param.log)}
    else:
        places = {trial: _category(x) for trial, x in places.items()}
    figure = new_figure(f"Best {run.spec.metric} by {key}", _dots(run, winner, places), key, run.spec.metric)
    if param.log:
        ends = [*param.bounds, *places.values()]
        figure["layout"]["xaxis"] |= log_axis(min(ends) / 1.2, max(ends) * 1.2)
    elif param.choices:
        figure["layout"]["xaxis"] |= {"type": "category", "categoryarray": list(map(_category, param.choices))}
    return fit_y(figure, [trial.value or 0.0 for trial in places])


def _category(choice: Any) -> str:
    return escaped(show(choice)[:30])


def tradeoff(run: RunFolder, winner: Trial | None, front: list[int]) -> Figure:
    name = run.spec.tradeoff.metric if run.spec.tradeoff else ""
    scored = [trial for trial in run.record.trials if trial.value is not None]
    places = {trial: x for trial in scored if is_number(x := trial.reported(name))}
    on_front = sorted((trial for trial in places if trial.number in front), key=places.__getitem__)
    front_x = [places[trial] for trial in on_front]
    front_y = [trial.value for trial in on_front]
    line = new_line("front", front_x, front_y, "winner", width=1.5)
    data = [line, *_dots(run, winner, places)] if places else []
    note = "No trial beats those on the front on both."
    figure = new_figure(f"{run.spec.metric} against {name}", data, name, run.spec.metric, note)
    return fit_y(figure, [trial.value or 0.0 for trial in places])


def _dots(run: RunFolder, winner: Trial | None, places: Mapping[Trial, Any]) -> list[dict[str, Any]]:
    """Return traces that plot each trial's value over its place on the x axis."""

    def trace(name: str, trials: list[Trial], colour: str, symbol: str, size: int) -> dict[str, Any]:
        return {
            "name": name,
            "x": [places[trial] for trial in trials],
            "y": [trial.value for trial in trials],
            "mode": "markers",
            "marker": {"color": colour, "symbol": symbol, "size": size},
            "customdata": [trial.number for trial in trials],
            "hovertemplate": "trial %{customdata}: %{y:.4g}",
        }

    size = 8 if len(places) < 300 else 4
    out = {trial: None for trial in places if violation(run.spec, trial)}
    traces = [trace("breaks a constraint", list(out), "failed", "cross-thin-open", size)]
    for state, (_, symbol) in STATE_STYLES.items():
        trials = [trial for trial in places if trial.state == state and trial not in out]
        traces.append(trace(state, trials, state, symbol, size))
    symbols = {"winner": "star", "baseline": "hexagon-open"}
    for leader in highlights(run, winner):
        if leader.trial in places:
            traces.append(trace(leader.label, [leader.trial], leader.colour, symbols[leader.colour], 16))
    return [trace for trace in traces if trace["x"]]
