"""The report's plots, as Plotly's plain data. Colours are names, which the page fills in for its theme."""

import html
import itertools
import math
from typing import Any

import numpy as np

from tuner.curves import lookup
from tuner.rates import rates_of
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.search.stopping.rungs import rung_levels
from tuner.space.params import is_number
from tuner.training import tasks
from tuner.training.schedule import ScheduleConfig, watched_value
from tuner.views.text import printable, show

Figure = dict[str, Any]

# Each state differs in line and marker as well as in colour.
_LOOKS = {
    "pruned": ("dot", "x-thin-open"),
    "failed": ("longdash", "square-open"),
    "diverged": ("dashdot", "triangle-up-open"),
    "paused": ("longdashdot", "diamond-open"),
    "running": ("longdashdot", "circle-open"),
    "converged": ("dash", "diamond"),
    "completed": ("solid", "circle"),
}
_MOST_POINTS = 60_000  # in one plot of curves
# The ticks in each decade of a log axis that spans more than this many decades.
_TICKS = {3.5: (1,), 2: (1, 3), 1: (1, 2, 5), -math.inf: (1, 1.5, 2, 3, 5, 7)}


def all_figures(run: RunFolder, winner: Trial | None, shares: dict[str, float]) -> list[Figure]:
    if not any(trial.value is not None for trial in run.record.trials):
        return []
    figures = [_best_so_far(run), _schedules(run, winner)]
    figures += [_curves(run, winner, name) for name in dict.fromkeys([run.spec.metric, "wer", "perplexity"])]
    figures += [_importance(shares), *(_slice(run, winner, key) for key in run.spec.space)]
    return [figure for figure in figures if figure["data"]]


def _label(text: str) -> str:
    return html.escape(printable(text), quote=False)  # Plotly reads tags in its labels


def _figure(title: str, data: list[dict[str, Any]], x: str, y: str, note: str = "") -> Figure:
    axes = {"xaxis": {"title": {"text": _label(x)}}, "yaxis": {"title": {"text": _label(y)}}}
    return {"title": title, "note": note, "data": data, "layout": axes}


def _log_axis(low: float, high: float) -> dict[str, Any]:
    """With round ticks, which Plotly's own would crowd."""
    ends = [math.log10(low), math.log10(high)]
    powers = range(math.floor(ends[0]), math.ceil(ends[1]) + 1)
    digits = next(digits for decades, digits in _TICKS.items() if ends[1] - ends[0] > decades)
    ticks = [float(f"{digit}e{power}") for power in powers for digit in digits]
    return {"type": "log", "range": ends, "tickvals": ticks, "ticktext": [f"{tick:g}" for tick in ticks]}


def _fit_y(figure: Figure, values: list[float]) -> Figure:
    """A log axis where a few poor values would flatten the rest."""
    finite = [value for value in values if math.isfinite(value)]
    if finite and min(finite) > 0 and max(finite) > 4 * min(finite):
        top = min(max(finite), 20 * float(np.median(finite)))
        figure["layout"]["yaxis"] |= _log_axis(min(finite) / 1.1, top * 1.1)
    return figure


def _line(name: str, x: Any, y: Any, colour: str, dash: str = "solid", width: float = 3, **more: Any) -> dict[str, Any]:
    line = {"color": colour, "dash": dash, "width": width}
    mode = "lines" if len(x) > 1 else "markers"
    return {"name": name, "x": list(x), "y": list(y), "mode": mode, "line": line, "marker": {"color": colour}} | more


def _leaders(run: RunFolder, winner: Trial | None) -> list[tuple[str, Trial, str, str]]:
    baseline = run.record.baseline
    leaders = [("baseline", baseline, "baseline", "dash")] if baseline and baseline is not winner else []
    return leaders + ([(f"winner (trial {winner.number})", winner, "winner", "solid")] if winner else [])


def _best_so_far(run: RunFolder) -> Figure:
    goal = run.record.goal
    trials = run.record.trials
    # A trial that diverged or failed cost its epochs, but what it scored is not on offer.
    reports = [
        (time, math.inf if trial.is_bad else goal.cost(report[goal.metric]))
        for trial in trials
        for time, report in zip(trial.times, trial.reports, strict=True)
    ]
    reports.sort(key=lambda report: report[0])  # by time alone: epochs of the same millisecond keep their order
    bests = list(itertools.accumulate((cost for _, cost in reports), min))
    x = [n for n, cost in enumerate(bests, 1) if cost < math.inf and (n in (1, len(bests)) or cost < bests[n - 2])]
    y = [goal.cost(bests[n - 1]) for n in x]  # turning a cost again gives the value back
    data = [_line("best so far", x, y, "winner")] if x else []
    if data:
        data[0]["line"]["shape"] = "hv"
        if (baseline := run.record.baseline) and baseline.is_finished:
            data.append(_line("baseline", [0, len(bests)], [baseline.value] * 2, "baseline", "dash", 2))
    return _fit_y(_figure("Best so far against compute", data, "epochs trained", goal.metric), y)


def _curves(run: RunFolder, winner: Trial | None, name: str) -> Figure:
    trials = [trial for trial in run.record.trials if trial.reports and lookup(trial.reports[0], name) is not None]
    if (
        name != run.spec.metric
        and trials
        and lookup(trials[0].reports[0], name) == trials[0].reports[0][run.spec.metric]
    ):
        trials = []  # the metric under another name
    stride = max(1, math.ceil(sum(trial.epochs for trial in trials) / _MOST_POINTS))

    def points(trial: Trial, stride: int) -> tuple[list[int], list[float | None]]:
        epochs = [*range(1, trial.epochs, stride), trial.epochs]
        values = (lookup(trial.reports[epoch - 1], name) for epoch in epochs)
        return epochs, [None if value is None else float(f"{value:.5g}") for value in values]

    data = []
    values: list[float] = []
    for state, (dash, symbol) in _LOOKS.items():
        x: list[int | None] = []
        y: list[float | None] = []
        labels: list[int] = []
        for trial in (trial for trial in trials if trial.result_state == state):
            epochs, curve = points(trial, stride)
            x += [*epochs, None]  # one trace a state, with gaps: thousands of traces would be slow
            y += [*curve, None]
            labels += [trial.number] * (len(epochs) + 1)
        if x:
            hover = {"customdata": labels, "hovertemplate": "trial %{customdata}, epoch %{x}: %{y}"}
            data.append(_line(state, x, y, state, dash, 1.2, opacity=0.8, **hover))
            if run.spec.max_epochs == 1:
                data[-1] |= {"mode": "markers", "marker": {"color": state, "symbol": symbol}}
            values += [value for value in y if value is not None]
    data += [
        _line(label, *points(t, 1), colour, dash) for label, t, colour, dash in _leaders(run, winner) if t in trials
    ]
    rungs = rung_levels(run.spec.max_epochs, run.spec.asha)[:12]
    later = "; a trial in warmup reaches them later" if run.spec.warmup_aware else ""
    note = f"Vertical lines are the rungs{later}." if rungs else ""
    figure = _figure(f"{name} of every trial", data, "epoch", name, note)
    rule = {
        "type": "line",
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": {"color": "pruned", "width": 1},
        "layer": "below",
    }
    figure["layout"]["shapes"] = [rule | {"x0": rung, "x1": rung} for rung in rungs]
    return _fit_y(figure, values)


def _schedules(run: RunFolder, winner: Trial | None) -> Figure:
    data = [_line(label, *_rates(run, trial), colour, dash) for label, trial, colour, dash in _leaders(run, winner)]
    figure = _figure("Learning rate", [line for line in data if line["x"]], "epoch", "learning rate")
    figure["layout"]["yaxis"]["rangemode"] = "tozero"
    return figure


def _rates(run: RunFolder, trial: Trial) -> tuple[list[float], list[float]]:
    """Update by update for a built-in task. For another trainer, only what it reported is known."""
    rates = rates_of(trial.reports)
    goal = run.record.goal
    if not run.spec.task or not rates:
        return list(range(1, len(rates) + 1)), rates
    last = trial.reports[-1]
    config = tasks.defaults(run.spec.task, {"learning_rate"}) | run.spec.trial_config(trial.params)
    keys = ScheduleConfig(**{key: value for key, value in config.items() if key in ScheduleConfig.model_fields})
    schedule = keys.build_schedule(int(last["total_steps"]), int(last.get("width", 0)))
    validations = [(int(report["step"]), goal.cost(watched_value(report, goal.metric))) for report in trial.reports]
    steps = sorted({*np.linspace(0, last["step"], 200).astype(int).tolist(), min(schedule.warmup, int(last["step"]))})
    rates = [schedule.rate(step, schedule.decays([v for v in validations if v[0] <= step])) for step in steps]
    return [step / validations[0][0] for step in steps], rates


def _importance(shares: dict[str, float]) -> Figure:
    bars: dict[str, Any] = {
        "type": "bar",
        "orientation": "h",
        "x": list(shares.values()),
        "y": list(map(_label, shares)),
    }
    bars |= {"marker": {"color": "completed"}, "showlegend": False}
    note = "A rough estimate from a model of the trials; pruned ones count too."
    figure = _figure("Parameter importance", [bars] if shares else [], "share of the variation", "", note)
    figure["layout"]["xaxis"]["tickformat"] = ".0%"
    figure["layout"]["yaxis"] |= {"autorange": "reversed", "type": "category"}
    return figure


def _slice(run: RunFolder, winner: Trial | None, key: str) -> Figure:
    param = run.spec.space[key]
    scored = [trial for trial in run.record.trials if trial.value is not None]
    is_range = param.choices is None
    if is_range:
        scored = [t for t in scored if is_number(t.params[key]) and (t.params[key] > 0 or not param.log)]

    def dots(name: str, trials: list[Trial], colour: str, symbol: str, size: int) -> dict[str, Any]:
        return {
            "name": name,
            "x": [t.params[key] if is_range else _label(show(t.params[key])[:30]) for t in trials],
            "y": [t.value for t in trials],
            "mode": "markers",
            "marker": {"color": colour, "symbol": symbol, "size": size},
            "customdata": [t.number for t in trials],
            "hovertemplate": "trial %{customdata}: %{y:.4g}",
        }

    groups = {state: [trial for trial in scored if trial.result_state == state] for state in _LOOKS}
    size = 8 if len(scored) < 300 else 4
    data = [dots(state, trials, state, _LOOKS[state][1], size) for state, trials in groups.items() if trials]
    symbols = {"winner": "star", "baseline": "hexagon-open"}
    data += [dots(colour, [t], colour, symbols[colour], 16) for _, t, colour, _ in _leaders(run, winner) if t in scored]
    figure = _figure(f"Best {run.spec.metric} by {key}", data, key, run.spec.metric)
    if param.log:
        ends = [*param.bounds, *(trial.params[key] for trial in scored)]
        figure["layout"]["xaxis"] |= _log_axis(min(ends) / 1.2, max(ends) * 1.2)
    elif not is_range:
        figure["layout"]["xaxis"]["type"] = "category"
        figure["layout"]["xaxis"]["categoryarray"] = [_label(show(choice)[:30]) for choice in param.choices or []]
    return _fit_y(figure, [trial.value or 0.0 for trial in scored])
