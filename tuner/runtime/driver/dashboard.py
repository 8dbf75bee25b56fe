"""Show trials in the Ray dashboard and in Ray's Prometheus metrics.

The dashboard has no page for trials, but it shows any file among Ray's logs, and the names of calls.
"""

import contextlib
import time
from typing import Any

import ray
from ray.util.metrics import Gauge

from tuner.curves import lookup
from tuner.outcome.standings import leader
from tuner.record.events import Ended, TrialEvent
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.runtime import dashboard_logs
from tuner.views.leaderboard import tally
from tuner.views.time_left import seconds_left

_LIST = "trials.txt"
_REWRITE_SECONDS = 1
_HEADING = (
    f"Each trial's latest epoch, newest first. Their logs are beside this file, in Logs > {dashboard_logs.NAME}/."
)


def trials_page() -> str:
    """Return the path of the list of trials, to be put after the dashboard's address."""
    return f"/#/logs/viewer?nodeId={ray.get_runtime_context().get_node_id()}&fileName={dashboard_logs.NAME}/{_LIST}"


class Dashboard:
    def __init__(self, run: RunFolder, live_page: str | None) -> None:
        self._run = run
        self._live_page = live_page
        self._lines = {trial: _line(trial) for trial in run.record.by_id.values()}
        self._with_worker: set[Trial] = set()
        self._is_stale = True
        self._requests_shown = len(run.record.steering)
        self._next_write = 0.0
        tags = ("trial", "name")
        self._figure = Gauge("tuner_trial_metric", "The latest value of a trial's metric, by name", tags)
        self._param = Gauge("tuner_trial_param", "A numeric parameter of a trial, by name", tags)
        self._epoch = Gauge("tuner_trial_epoch", "The epochs that a trial has reported", ("trial",))
        self._ended = Gauge("tuner_trial_ended", "1 for a trial that has ended", ("trial", "state", "reason"))
        self._paused = Gauge("tuner_trials_paused", "How many trials are paused")
        self._seconds_left = Gauge("tuner_seconds_left", "An estimate of the time that the search will still take")
        run.record.listeners.append(self._on_event)

    def _on_event(self, trial: Trial, event: TrialEvent) -> None:
        if isinstance(event, Ended) and trial not in self._with_worker:  # the Engine shows the others
            self.show(trial, worker=None)

    def tick(self) -> None:
        requests = len(self._run.record.steering)
        has_news = self._is_stale or requests > self._requests_shown
        if has_news and time.monotonic() > self._next_write:
            self._write_list()
            self._is_stale = False
            self._requests_shown = requests
            self._next_write = time.monotonic() + _REWRITE_SECONDS

    def _write_list(self) -> None:
        record = self._run.record
        left = seconds_left(self._run.spec, record)
        if left is not None:
            self._seconds_left.set(left)
        self._paused.set(sum(trial.state == "paused" for trial in record.trials))
        link = [f"Curves, and buttons to steer: {self._live_page}"] if self._live_page else []
        written = f"Written at {time.strftime('%Y-%m-%d %H:%M:%S %Z')}. Press Refresh above for what came since."
        first = leader(self._run.spec, record)
        trials = []
        for trial, line in reversed(self._lines.items()):
            if trial.is_baseline:
                line = f"baseline | {line}"
            if trial is first:
                line = f"LEADER | {line}"
            trials.append(line)
        lines = [written, tally(self._run, left), *link, _HEADING, *trials]
        with contextlib.suppress(OSError):  # Ray's temp folder may be full
            (dashboard_logs.folder() / _LIST).write_text("\n".join(lines), "utf-8")

    def show(self, trial: Trial, worker: Any) -> None:
        """Show the trial's latest state. `worker` is the trial's actor, if it has one."""
        if trial.state == "running":
            self._with_worker.add(trial)
        else:
            self._with_worker.discard(trial)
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
    """Escape all but ASCII, since Ray raises on any other character in a gauge's label."""
    return text.replace("±", "+/-").encode("ascii", "backslashreplace").decode()


def _figures(trial: Trial) -> dict[str, float]:
    latest = trial.reports[-1] if trial.reports else {}
    names = dict.fromkeys([trial.goal.metric, "wer", "perplexity"])
    return {name: value for name in names if (value := lookup(latest, name)) is not None}


def _line(trial: Trial) -> str:
    figures = (f"{name} {value:.4g}" for name, value in _figures(trial).items())
    params = " ".join(f"{name}={value}" for name, value in trial.params.items())
    parts = [trial.label, f"{trial.epoch_name} {trial.epochs}", *figures, trial.state, params, trial.reason]
    return " | ".join(filter(None, parts)).encode(errors="replace").decode()
