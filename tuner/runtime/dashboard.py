"""Trials in the Ray dashboard and in Ray's Prometheus metrics.

The dashboard has no page for trials, but it shows any file among Ray's logs, and the names of calls.
"""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ray
from ray.util.metrics import Gauge

from tuner.curves import Goal, lookup
from tuner.search.record import Trial

_FOLDER, _LIST = "tuner", "trials.txt"


def log_folder() -> Path:
    """What is written here appears under Logs, for this node."""
    folder = Path(ray._private.worker._global_node.get_logs_dir_path(), _FOLDER)
    folder.mkdir(exist_ok=True)
    return folder


def trials_page(address: str) -> str:
    return f"{address}/#/logs/viewer?nodeId={ray.get_runtime_context().get_node_id()}&fileName={_FOLDER}/{_LIST}"


class Dashboard:
    def __init__(self, goal: Goal, earlier: Iterable[Trial]) -> None:
        self._goal = goal
        self._lines = {trial: self._line(trial) for trial in earlier}
        self._is_stale, self._due = True, 0.0
        tags = ("trial", "name")
        self._figure = Gauge("tuner_trial_metric", "The latest value of a trial's metric, by name", tags)
        self._param = Gauge("tuner_trial_param", "A numeric parameter of a trial, by name", tags)
        self._epoch = Gauge("tuner_trial_epoch", "The epochs that a trial has reported", ("trial",))
        self._ended = Gauge("tuner_trial_ended", "1 for a trial that has ended", ("trial", "state", "reason"))

    def _figures(self, trial: Trial) -> dict[str, float]:
        latest = trial.reports[-1] if trial.reports else {}
        names = dict.fromkeys([self._goal.metric, "wer", "perplexity"])
        return {name: value for name in names if (value := lookup(latest, name)) is not None}

    def _line(self, trial: Trial) -> str:
        figures = (f"{name} {value:.4g}" for name, value in self._figures(trial).items())
        params = " ".join(f"{name}={value}" for name, value in trial.params.items())
        parts = [trial.label, f"epoch {trial.epochs}", *figures, trial.state, params, trial.reason]
        return " | ".join(filter(None, parts)).encode(errors="replace").decode()

    def tick(self) -> None:
        if self._is_stale and time.monotonic() > self._due:
            heading = f"Each trial's latest epoch, newest first. Their logs are beside this file, in Logs > {_FOLDER}/."
            (log_folder() / _LIST).write_text("\n".join([heading, *reversed(self._lines.values())]), "utf-8")
            self._is_stale, self._due = False, time.monotonic() + 1

    def show(self, trial: Trial, tune_trial: Any, is_over: bool) -> None:
        tag = {"trial": trial.label.removeprefix("trial ")}
        self._epoch.set(trial.epochs, tag)
        for name, value in self._figures(trial).items():
            self._figure.set(value, tag | {"name": name})
        for name, value in trial.params.items():
            if isinstance(value, int | float):
                self._param.set(float(value), tag | {"name": name})
        if trial.state != "running":
            self._ended.set(1, tag | {"state": trial.state, "reason": trial.reason or "none"})

        line, self._is_stale = self._line(trial), True
        self._lines[trial] = line
        if actor := tune_trial.temporary_state.ray_actor:
            actor.show.options(name=line[:400]).remote(line, is_over)
