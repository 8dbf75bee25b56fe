"""Says where a search stands, and which command would settle what it has left open."""

import dataclasses
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tuner.record.folder import RunFolder
from tuner.result import Result
from tuner.search import pending
from tuner.search.budget import Budget, trainings_to_find_out
from tuner.search.left_out import unconfirmed_leader
from tuner.search.outcome import summarize
from tuner.search.time_left import seconds_left
from tuner.steering.inbox import Inbox
from tuner.steering.requests import Add, Set
from tuner.views.text import settings

_USUAL_SEEDS = 10
_MOST_WORTH_SEEDS = 30
_SPARE_TRAININGS = 4


@dataclass(frozen=True)
class Status:
    result: Result
    is_live: bool
    seconds_left: float | None
    """This is None before the first epoch, and while work is left that no driver is doing."""
    has_ended: bool
    waiting: list[str]
    """No driver has taken these requests yet."""

    @classmethod
    def of(cls, run: RunFolder, is_live: bool) -> Self:
        record = run.record
        is_idle = not is_live and all(trial.has_ended for trial in record.by_id.values())
        is_done = is_idle and not _has_more_to_start(run)
        left = seconds_left(run.spec, record) if is_live else None
        return cls(
            result=summarize(run),
            is_live=is_live,
            seconds_left=0 if is_done else left,
            has_ended=is_done or (is_idle and record.finished_early),
            waiting=[] if is_live else _waiting_requests(run),
        )

    def as_json(self) -> dict[str, Any]:
        left = None if self.seconds_left is None else round(self.seconds_left, 1)
        return dataclasses.asdict(self.result) | {"live": self.is_live, "seconds_left": left}


def _waiting_requests(run: RunFolder) -> list[str]:
    return [
        f"{envelope.request.kind} {settings(envelope.request.values)}, by {envelope.by}"
        for envelope in Inbox(run.path).envelopes()
        if isinstance(envelope.request, Add | Set)
    ]


def _has_more_to_start(run: RunFolder) -> bool:
    budget = Budget(run.spec, run.record)
    has_added = pending.added(run.record) and budget.allows_added_trial()
    return bool(budget.allows_new_trial() or has_added or budget.affordable_runs())


def words_to_find_out(run: RunFolder, result: Result) -> list[object] | None:
    """Return the arguments of the `tuner` command that would settle an open verdict with more seeds.

    Return None if nothing is open, or if the search came from no file.
    """
    seeds = _seeds_to_find_out(run, result)
    trainings = trainings_to_find_out(run.spec, run.record, result.confirmation, seeds)
    if not (seeds or trainings) or run.given_as.file is None:
        return None
    changes: dict[str, object] = {"confirm.max_seeds": seeds} if seeds else {}
    if run.spec.confirm is None and not run.record.confirmations:
        changes = {"confirm": True}
    if trainings:  # the search itself stays as it is, and confirmation ends by itself if it needs less
        changes |= {"search.trainings": math.ceil(result.trainings.total) + trainings + _SPARE_TRAININGS}
        changes |= {"search.trials": len(run.record.trials)}
    overrides = {key: value for key, value in run.given_as.overrides.items() if key not in changes} | changes
    words: list[object] = ["run", _from_here(run.origin / run.given_as.file), "--out", run.path]
    for key, value in overrides.items():
        words += ["--set", f"{key}={json.dumps(value, ensure_ascii=False)}"]
    return words


def _seeds_to_find_out(run: RunFolder, result: Result) -> int | None:
    found = result.confirmation
    if result.best is None or not all(trial.has_ended for trial in run.record.by_id.values()):
        return None
    winner = run.record.trials[result.best.trial]
    if found is None:
        return _USUAL_SEEDS if run.spec.confirm is None and not winner.is_baseline else None
    most_so_far = max(round_.max_seeds for round_ in run.record.rounds(run.spec.confirm))
    if run.spec.confirm is None and unconfirmed_leader(run.spec, run.record, winner):
        return max(most_so_far, _USUAL_SEEDS)
    is_promising = found.verdict == "unclear" and (found.gain or 0) > 0
    if not is_promising or found.seeds_needed is None or found.seeds_needed > _MOST_WORTH_SEEDS:
        return None
    seeds = max(found.seeds_needed, _USUAL_SEEDS)
    return seeds if seeds > max(most_so_far, run.spec.confirm.most_seeds if run.spec.confirm else 0) else None


def _from_here(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
