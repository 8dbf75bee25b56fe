"""This module plots the best value as the search went on, and the schedules of the winner and the baseline."""

import itertools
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
    goal = run.record.goal
    trials = run.record.trials
    # These cost their epochs, but what they scored is not on offer.
    out = {trial for trial in trials if trial.is_bad or violation(run.spec, trial)}
    reports = [
        (time, math.inf if trial in out else goal.cost(report[goal.metric]))
        for trial in trials
        for time, report in zip(trial.times, trial.reports, strict=True)
    ]
    reports.sort(key=lambda report: report[0])  # by time alone: epochs of the same millisecond keep their order
    bests = list(itertools.accumulate((cost for _, cost in reports), min))
    # The line is drawn in stairs, so it needs only its two ends and each new best.
    x = [n for n, cost in enumerate(bests, 1) if cost < math.inf and (n in (1, len(bests)) or cost < bests[n - 2])]
    y = [goal.cost(bests[n - 1]) for n in x]  # turning a cost again gives the value back
    data = []
    if x:
        stairs = new_line("best so far", x, y, "winner")
        stairs["line"]["shape"] = "hv"
        data.append(stairs)
        if (baseline := run.record.baseline) and baseline.is_finished:
            data.append(new_line("baseline", [0, len(bests)], [baseline.value] * 2, "baseline", "dash", 2))
    return fit_y(new_figure("Best so far against compute", data, f"{run.record.epoch_name}s trained", goal.metric), y)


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
