"""Trials in the Ray dashboard and in Ray's Prometheus metrics."""

from typing import Any

from ray.util.metrics import Gauge

from tuner.curves import Goal, lookup
from tuner.search.record import Trial


class Dashboard:
    def __init__(self, goal: Goal) -> None:
        self._goal = goal
        tags = ("trial", "name")
        self._figure = Gauge("tuner_trial_metric", "The latest value of a trial's metric, by name", tags)
        self._param = Gauge("tuner_trial_param", "A numeric parameter of a trial, by name", tags)
        self._epoch = Gauge("tuner_trial_epoch", "The epochs that a trial has reported", ("trial",))
        self._ended = Gauge("tuner_trial_ended", "1 for a trial that has ended", ("trial", "state", "reason"))

    def show(self, trial: Trial, tune_trial: Any, is_over: bool) -> None:
        """An actor's name is fixed and it serves many trials, so the name of a call carries the state."""
        latest = trial.reports[-1] if trial.reports else {}
        names = dict.fromkeys([self._goal.metric, "wer", "perplexity"])
        figures = {name: value for name in names if (value := lookup(latest, name)) is not None}
        tag = {"trial": trial.label.removeprefix("trial ")}
        self._epoch.set(trial.epochs, tag)
        for name, value in figures.items():
            self._figure.set(value, tag | {"name": name})
        for name, value in trial.params.items():
            if isinstance(value, int | float):
                self._param.set(float(value), tag | {"name": name})
        if trial.state != "running":
            self._ended.set(1, tag | {"state": trial.state, "reason": trial.reason or "none"})

        parts = [trial.label, f"epoch {trial.epochs}", *(f"{name} {value:.4g}" for name, value in figures.items())]
        parts.append(f"{trial.state}: {trial.reason}".removesuffix(": "))
        parts.append(" ".join(f"{name}={value}" for name, value in trial.params.items()))
        line = " | ".join(parts).encode(errors="replace").decode()
        if actor := tune_trial.temporary_state.ray_actor:
            actor.show.options(name=line[:400]).remote(line, is_over)
