"""Where a search stands, for `tuner status` and the live page."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

from tuner.record.folder import RunFolder
from tuner.result import Result
from tuner.search import confirm
from tuner.search.budget import Budget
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
        has_ended = not is_live and all(trial.has_ended for trial in record.by_id.values())
        left = None
        if is_live:
            left = seconds_left(run.spec, record)
        elif (
            has_ended
            and not Budget(run.spec, record).allows_new_trial()
            and not confirm.missing_trials(run.spec, record)
        ):
            left = 0
        waiting = [
            f"{letter.request.kind} {settings(letter.request.values)}, by {letter.by}"
            for letter in Inbox(run.path).letters()
            if isinstance(letter.request, Add | Set) and not is_live
        ]
        return cls(summarize(run), is_live, left, has_ended, waiting)

    def as_json(self) -> dict[str, Any]:
        left = None if self.seconds_left is None else round(self.seconds_left, 1)
        return dataclasses.asdict(self.result) | {"live": self.is_live, "seconds_left": left}
