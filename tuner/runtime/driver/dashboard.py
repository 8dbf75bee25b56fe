"""Trials in the Ray dashboard and in Ray's Prometheus metrics.

The dashboard has no page for trials, but it shows any file among Ray's logs, and the names of calls.
"""

import time
from typing import Any

import ray
from ray.util.metrics import Gauge

from tuner.curves import lookup
from tuner.record.events import Ended, TrialEvent
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.runtime import dashboard_logs

_LIST = "trials.txt"
_HEADING = (
    f"Each trial's latest epoch, newest first. Their logs are beside this file, in Logs > {dashboard_logs.NAME}/."
)


def trials_page() -> str:
    """Its path, after the dashboard's address."""
    return f"/#/logs/viewer?nodeId={ray.get_runtime_context().get_node_id()}&fileName={dashboard_logs.NAME}/{_LIST}"


class Dashboard:
    def __init__(self, record: Record) -> None:
        self._lines = {trial: _line(trial) for trial in record.by_id.values()}
        self._paused = {trial for trial in record.trials if trial.state == "paused"}
        self._is_stale = True
        self._next_write = 0.0
        tags = ("trial", "name")
        self._figure = Gauge("tuner_trial_metric", "The latest value of a trial's metric, by name", tags)
        self._param = Gauge("tuner_trial_param", "A numeric parameter of a trial, by name", tags)
        self._epoch = Gauge("tuner_trial_epoch", "The epochs that a trial has reported", ("trial",))
        self._ended = Gauge("tuner_trial_ended", "1 for a trial that has ended", ("trial", "state", "reason"))
        record.listeners.append(self._on_event)

    def _on_event(self, trial: Trial, event: TrialEvent) -> None:
        if isinstance(event, Ended) and trial in self._paused:  # it ends without a worker
            self.show(trial, worker=None)

    def tick(self) -> None:
        if self._is_stale and time.monotonic() > self._next_write:
            (dashboard_logs.folder() / _LIST).write_text(
                "\n".join([_HEADING, *reversed(self._lines.values())]), "utf-8"
            )
            self._is_stale = False
            self._next_write = time.monotonic() + 1

    def show(self, trial: Trial, worker: Any) -> None:
        """`worker` is the trial's actor, if it has one."""
        if trial.state == "paused":
            self._paused.add(trial)
        else:
            self._paused.discard(trial)
        self._set_gauges(trial)
        line = _line(trial)
        self._lines[trial] = line
        self._is_stale = True
        if worker:
            worker.log.options(name=line[:400]).remote(line)

    def _set_gauges(self, trial: Trial) -> None:
        tag = {"trial": trial.label.removeprefix("trial ")}
        self._epoch.set(trial.epochs, tag)
        for name, value in _figures(trial).items():
            self._figure.set(value, tag | {"name": _ascii(name)})
        for name, value in trial.params.items():
            if isinstance(value, int | float):
                self._param.set(float(value), tag | {"name": _ascii(name)})
        if trial.has_ended:
            self._ended.set(1, tag | {"state": trial.state, "reason": _ascii(trial.reason) or "none"})


def _ascii(text: str) -> str:
    """Ray raises on any other character in a gauge's label."""
    return text.replace("±", "+/-").encode("ascii", "backslashreplace").decode()


def _figures(trial: Trial) -> dict[str, float]:
    latest = trial.reports[-1] if trial.reports else {}
    names = dict.fromkeys([trial.goal.metric, "wer", "perplexity"])
    return {name: value for name in names if (value := lookup(latest, name)) is not None}


def _line(trial: Trial) -> str:
    figures = (f"{name} {value:.4g}" for name, value in _figures(trial).items())
    params = " ".join(f"{name}={value}" for name, value in trial.params.items())
    parts = [trial.label, f"epoch {trial.epochs}", *figures, trial.state, params, trial.reason]
    return " | ".join(filter(None, parts)).encode(errors="replace").decode()
