"""Plot the best value as the search went on, and the schedules of the winner and the baseline."""

import math

import numpy as np

from tuner.rates import rates_of
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.search.ranking import violation
from tuner.training import tasks
from tuner.training.schedule import ScheduleConfig, watched_value
from tuner.views.plots.style import Figure, fit_y, highlights, new_figure, new_line


def best_so_far(run: RunFolder) -> Figure:
    steps = _best_by_epochs_trained(run)
    data = []
    if steps:
        stairs = new_line("best so far", steps.keys(), steps.values(), "winner")
        stairs["line"]["shape"] = "hv"
        data.append(stairs)
        baseline = run.record.baseline
        if baseline and baseline.is_finished:
            data.append(new_line("baseline", [0, max(steps)], [baseline.value] * 2, "baseline", "dash", 2))
    figure = new_figure("Best so far against compute", data, f"{run.record.epoch_name}s trained", run.spec.metric)
    return fit_y(figure, list(steps.values()))


def _best_by_epochs_trained(run: RunFolder) -> dict[int, float]:
    """Return each new best value and the last, by the epochs trained until then. A past run has cost none."""
    goal = run.record.goal
    epochs = []
    for trial in run.record.trials:
        can_win = not (trial.is_bad or violation(run.spec, trial))
        for time, report in zip(trial.times, trial.reports, strict=True):
            epochs.append((time, trial, goal.cost(report[goal.metric]) if can_win else math.inf))
    epochs.sort(key=lambda epoch: epoch[0])  # by time alone: epochs of the same millisecond keep their order

    costs = {}
    trained = 0
    best = math.inf
    for _, trial, cost in epochs:
        if not trial.is_past:
            trained += 1
        if cost < best:
            best = costs[trained] = cost
    if costs:
        costs[trained] = best
    return {count: goal.cost(cost) for count, cost in costs.items()}  # turning a cost again gives the value back


def schedules(run: RunFolder, winner: Trial | None) -> Figure:
    data = [
        new_line(label, *_rates(run, trial), colour, dash) for label, trial, colour, dash in highlights(run, winner)
    ]
    lines = [line for line in data if line["x"]]
    figure = new_figure("The best schedule", lines, run.record.epoch_name, "learning rate")
    figure["layout"]["yaxis"]["rangemode"] = "tozero"
    return figure


def _rates(run: RunFolder, trial: Trial) -> tuple[list[float], list[float]]:
    """Return the epochs and learning rates of a trial's schedule.

    A built-in task's rate is known update by update. For another trainer, only what it reported is known.
    """
    rates = rates_of(trial.reports)
    goal = run.record.goal
    if not run.spec.task or not rates:
        return list(range(1, len(rates) + 1)), rates
    last = trial.reports[-1]
    config = tasks.defaults(run.spec.task, {"learning_rate"}) | run.spec.trial_config(trial.params)
    keys = ScheduleConfig(**{key: value for key, value in config.items() if key in ScheduleConfig.model_fields})
    schedule = keys.build_schedule(int(last["total_steps"]), int(last.get("width", 0)))
    validations = [(int(report["step"]), goal.cost(watched_value(report, goal.metric))) for report in trial.reports]
    peak_step = min(schedule.warmup, int(last["step"]))
    steps = sorted({*np.linspace(0, last["step"], 200).astype(int).tolist(), peak_step})

    def rate_at(step: int) -> float:
        so_far = [(at, cost) for at, cost in validations if at <= step]
        return schedule.rate(step, schedule.decays(so_far))

    steps_an_epoch = int(trial.reports[0]["step"])
    return [step / steps_an_epoch for step in steps], list(map(rate_at, steps))
