"""Where a search stands, for `tuner status` and the live page."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

from tuner.record.folder import RunFolder
from tuner.result import Result
from tuner.search import pending
from tuner.search.budget import Budget
from tuner.search.confirmation import rounds
from tuner.search.outcome import summarize
from tuner.search.time_left import seconds_left
from tuner.steering.inbox import Inbox
from tuner.steering.requests import Add, Set
from tuner.views.text import settings


@dataclass(frozen=True)
class Status:
    result: Result
    is_live: bool
    seconds_left: float | None
    """None before the first epoch, and while work is left that no driver is doing."""
    has_ended: bool
    waiting: list[str]
    """The requests that no driver has taken yet."""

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
    has_budget = Budget(run.spec, run.record).allows_new_trial()
    return bool(has_budget or pending.added(run.record) or rounds.missing_trials(run.spec, run.record))
