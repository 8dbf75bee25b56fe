"""What a tracker is to show. All that leaves the machine is put together here, and masked."""

import functools
import json
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Protocol

from tuner.masking import Masker
from tuner.record.events import Metrics
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.space import secrets


@dataclass(frozen=True)
class TrialSnapshot:
    key: str
    """An id that tells this trial from all others, also from one that had its name before the search started over."""
    name: str
    role: str
    """`baseline`, `trial` or `confirmation`."""
    params: dict[str, Any]
    curve: list[Metrics]
    times: list[float]
    started_at: float
    state: str
    reason: str
    best: Metrics
    """`best_<metric>` and `best_epoch` of a trial that has ended, since a tracker shows a curve's last value."""
    has_ended: bool
    is_winner: bool


@dataclass(frozen=True)
class SearchSnapshot:
    key: str
    name: str
    state: str
    """`running`, `interrupted` or `ended`. Only the last has an answer."""
    conclusion: str = ""
    winner: str = ""
    best_params: dict[str, Any] = field(default_factory=dict)
    figures: Metrics = field(default_factory=dict)


class Tracker(Protocol):
    """Each method may be called again after it has failed, or by a later process, and then makes no second run."""

    place: str
    """Where the user finds the runs."""

    def begin(self, search: SearchSnapshot, trials: list[TrialSnapshot]) -> None: ...

    def send(self, trial: TrialSnapshot) -> None: ...

    def end(self, search: SearchSnapshot) -> None: ...


class Scrubber:
    """Mask the search's secrets, those in the environment, and whatever has the shape of one."""

    def __init__(self, variables: Collection[str], known: Collection[str]) -> None:
        masker = Masker({name: os.environ.get(name, "") for name in variables}, known)
        self._mask = functools.cache(lambda text: masker.mask(secrets.hidden(text)))

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self(key): self(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(self, value))
        return self._mask(value) if isinstance(value, str) else value


def snapshot_of(run: RunFolder, state: str, scrub: Scrubber) -> tuple[SearchSnapshot, list[TrialSnapshot]]:
    """Describe the search and its trials. Pilots and checks are left out."""
    answer = _answer(run) if state == "ended" else {}
    search = SearchSnapshot(run.id, run.path.name, state, **scrub(answer))
    trials = [trial for trial in run.record.by_id.values() if not trial.is_side_run]
    return search, [_snapshot(run, trial, search, scrub) for trial in trials]


def _answer(run: RunFolder) -> dict[str, Any]:
    summary = json.loads((run.path / "summary.json").read_bytes())
    figures = {"trainings": summary["trainings"]["total"]}
    answer = {"conclusion": summary["conclusion"], "figures": figures}
    baseline = run.record.baseline
    if baseline and baseline.is_finished:  # a partial score would overstate the gain
        figures[f"baseline_{run.spec.metric}"] = baseline.value
    if best := summary["best"]:
        figures[f"best_{run.spec.metric}"] = best["value"]
        answer |= {"winner": run.record.trials[best["trial"]].name, "best_params": best["params"]}
    return answer


def _snapshot(run: RunFolder, trial: Trial, search: SearchSnapshot, scrub: Scrubber) -> TrialSnapshot:
    best: Metrics = {}
    if trial.has_ended and trial.value is not None and trial.best_epoch:
        best = {f"best_{run.spec.metric}": trial.value, "best_epoch": trial.best_epoch}
    is_cut_off = trial.state == "running" and search.state != "running"
    return TrialSnapshot(
        key=f"{run.id}-{trial.name}-{round(trial.started_at * 1000):x}",
        name=trial.name,
        role=_role(trial),
        params=scrub(run.spec.values_of(trial.params) | trial.params),
        curve=scrub(trial.reports),
        times=list(trial.times),
        started_at=trial.started_at,
        state="cut off" if is_cut_off else trial.state,
        reason=scrub(trial.reason),
        best=scrub(best),
        has_ended=trial.has_ended,
        is_winner=trial.name == search.winner,
    )


def _role(trial: Trial) -> str:
    if trial.is_confirmation:
        return "confirmation"
    return "baseline" if trial.is_baseline else "trial"
