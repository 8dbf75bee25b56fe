"""Mirror a search in MLflow: a parent run, with a child for each trial.

Runs are found again by a tag, so the store itself says what has been sent.
"""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from tuner.hooks.trackers.in_mlflow import PARENT_TAG, SEARCH_TAG, TRIAL_TAG
from tuner.record.events import Metrics
from tuner.views.trackers.snapshot import SearchSnapshot, TrialSnapshot

_KEY_TAG = "tuner.key"
_DEFAULTS = {
    "MLFLOW_ALLOW_FILE_STORE": "true",  # which only a URI of the user's, or a lack of SQLAlchemy, selects
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # the follower tries again by itself
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
_STATUS = {
    "running": "RUNNING",
    "paused": "SCHEDULED",
    "completed": "FINISHED",
    "converged": "FINISHED",
    "ended": "FINISHED",
    "pruned": "KILLED",
    "cut off": "KILLED",
    "interrupted": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}
_LONGEST_NAME = 250
_LONGEST_VALUE = 5000

Points = dict[tuple[str, int], float]
"""The value of each metric at each step."""


class MlflowTracker:
    def __init__(self) -> None:
        for name, value in _DEFAULTS.items():
            os.environ.setdefault(name, value)
        os.environ["MLFLOW_ENABLE_ASYNC_LOGGING"] = "false"  # which would hide errors
        import mlflow

        self._entities = mlflow.entities
        self._client = mlflow.MlflowClient()
        experiment = self._find_experiment()
        self._experiment = experiment.experiment_id
        self._stored: dict[str, tuple[str, Points]] = {}
        """The id of each trial's run and the points that it has, by the trial's key."""
        self.place = f"the experiment {experiment.name} at {mlflow.get_tracking_uri()}"

    def _find_experiment(self) -> Any:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name:
            return self._client.get_experiment(os.environ.get("MLFLOW_EXPERIMENT_ID") or "0")
        experiment = self._client.get_experiment_by_name(name)
        return experiment or self._client.get_experiment(self._client.create_experiment(name))

    def begin(self, search: SearchSnapshot, trials: list[TrialSnapshot]) -> None:
        self._search_name = search.name
        parent = self._find(search.key) or self._create(search.name, search.key, {}, time.time())
        self._parent = parent.info.run_id
        self._set_state(self._parent, "running", {})
        keys = {trial.key for trial in trials}
        for child in list(self._runs(f"tags.`{PARENT_TAG}` = '{self._parent}'")):
            key = child.data.tags.get(_KEY_TAG)
            if key and key not in keys:  # the search has started over
                self._client.delete_run(child.info.run_id)

    def send(self, trial: TrialSnapshot) -> None:
        wanted = _points_of(trial)
        # Out of the cache until all is sent, so that the store is asked again after an error.
        run_id, stored = self._stored.pop(trial.key) if trial.key in self._stored else self._open(trial)
        if _has_discarded_points(stored, wanted, trial.has_ended):  # MLflow cannot take a point back
            self._client.delete_run(run_id)
            run_id, stored = self._open(trial)
        new = {place: value for place, value in wanted.items() if place not in stored}
        metrics = [
            self._entities.Metric(name, value, _milliseconds(trial.times[step - 1]), step)
            for (name, step), value in new.items()
        ]
        self._client.log_batch(run_id, metrics=metrics)
        tags = {"tuner.reason": trial.reason, "tuner.winner": trial.is_winner}
        self._set_state(run_id, trial.state, tags, ended_at=max([trial.started_at, *trial.times]))
        if trial.state != "running":
            self._adopt_the_programs_runs(trial, run_id)
        self._stored[trial.key] = run_id, stored | new

    def end(self, search: SearchSnapshot) -> None:
        now = _milliseconds(time.time())
        figures = [self._entities.Metric(_name(name), value, now, 0) for name, value in search.figures.items()]
        self._client.log_batch(self._parent, metrics=figures)
        # Tags, since a param cannot change and a search that goes on may find another winner.
        tags = {f"best.{key}": value for key, value in search.best_params.items()}
        for name in self._client.get_run(self._parent).data.tags:
            if name.startswith("best."):
                self._client.delete_tag(self._parent, name)
        tags |= {"tuner.best_trial": search.winner, "mlflow.note.content": search.conclusion}
        self._set_state(self._parent, search.state, tags)

    def _open(self, trial: TrialSnapshot) -> tuple[str, Points]:
        tags = {PARENT_TAG: self._parent, TRIAL_TAG: trial.name, "tuner.role": trial.role}
        run = self._find(trial.key) or self._create(trial.name, trial.key, tags, trial.started_at)
        run_id = run.info.run_id
        params = [self._entities.Param(*pair) for pair in _texts(trial.params) if pair[0] not in run.data.params]
        self._client.log_batch(run_id, params=params)
        history = [point for name in run.data.metrics for point in self._client.get_metric_history(run_id, name)]
        return run_id, {(point.key, point.step): point.value for point in history}

    def _adopt_the_programs_runs(self, trial: TrialSnapshot, run_id: str) -> None:
        """Put the runs that the trial's program has made in this experiment below the trial's."""
        since = f"attributes.start_time >= {_milliseconds(trial.started_at)}"
        for run in list(self._runs(f"tags.`{TRIAL_TAG}` = '{trial.name}' and {since}")):
            tags = run.data.tags
            is_the_programs = tags.get(SEARCH_TAG) == self._search_name and _KEY_TAG not in tags
            if is_the_programs and run.info.run_name == trial.name:
                self._client.set_tag(run.info.run_id, PARENT_TAG, run_id)

    def _set_state(self, run_id: str, state: str, tags: Mapping[str, Any], ended_at: float | None = None) -> None:
        pairs = _texts({**tags, "tuner.state": state})
        self._client.log_batch(run_id, tags=[self._entities.RunTag(*pair) for pair in pairs])
        if state in ("running", "paused"):
            self._client.update_run(run_id, _STATUS[state])
        else:
            self._client.set_terminated(run_id, _STATUS[state], _milliseconds(ended_at or time.time()))

    def _create(self, name: str, key: str, tags: dict[str, str], started_at: float) -> Any:
        tags = tags | {_KEY_TAG: key, SEARCH_TAG: self._search_name}
        return self._client.create_run(self._experiment, _milliseconds(started_at), tags, name)

    def _find(self, key: str) -> Any:
        return next(self._runs(f"tags.`{_KEY_TAG}` = '{key}'"), None)

    def _runs(self, condition: str) -> Iterator[Any]:
        page = self._client.search_runs([self._experiment], condition)
        yield from page
        while page.token:
            page = self._client.search_runs([self._experiment], condition, page_token=page.token)
            yield from page


def _points_of(trial: TrialSnapshot) -> Points:
    rows: list[tuple[int, Metrics]] = [*enumerate(trial.curve, 1), (len(trial.curve), trial.best)]
    return {(_name(name), step): float(value) for step, row in rows for name, value in row.items()}


def _has_discarded_points(stored: Points, wanted: Points, has_ended: bool) -> bool:
    """Whether the run shows epochs that a restart has discarded. A trial that is still training may repeat them."""
    if has_ended and stored.keys() - wanted.keys():
        return True
    both = stored.keys() & wanted.keys()
    # A store may keep infinity as the largest float, so only finite values are compared.
    return any(stored[place] != wanted[place] for place in both if min(abs(stored[place]), abs(wanted[place])) < 1e308)


def _name(name: str) -> str:
    """Replace what MLflow refuses in a name: most signs, and whatever is no plain relative path."""
    parts = re.sub(r"[^\w.\- /]", "_", name)[:_LONGEST_NAME].split("/")
    return "/".join(re.sub(r"^\.\.|^\.?$", "_", part) for part in parts)


def _texts(values: Mapping[str, Any]) -> list[tuple[str, str]]:
    texts = {_name(name): value if isinstance(value, str) else json.dumps(value) for name, value in values.items()}
    return [(name, text[:_LONGEST_VALUE]) for name, text in texts.items()]


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
