"""Say where a search stands: its phase, its leader, and the requests that wait for a driver."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal, Self

from tuner.outcome.conclusion import Conclusion
from tuner.outcome.standings import leader
from tuner.outcome.summary import Outcome, outcome_of
from tuner.record.folder import RunFolder
from tuner.record.heartbeat import last_beat
from tuner.record.trial import Trial
from tuner.result import Result
from tuner.search.budget import Ledger
from tuner.steering.inbox import Inbox
from tuner.steering.requests import Add, Envelope, Set
from tuner.views.text import duration, settings
from tuner.views.time_left import seconds_left

Phase = Literal["starting", "live", "finishing", "scoring", "saving", "not responding", "interrupted", "ended"]

# The seconds without a beat that are still usual. Ray's start and the saving of a large model give none.
_PATIENCE = {"starting": 60, "searching": 30, "copying": 600, "scoring": 30, "saving": 600}


@dataclass(frozen=True)
class Status:
    result: Result
    conclusion: Conclusion
    phase: Phase
    leader: Trial | None
    seconds_left: float | None
    """None before the first epoch, and while work is left that no driver is doing."""
    waiting: list[Envelope]
    """The requests to add or set something that no driver has taken yet."""
    warning: str = ""
    """For how long a driver that holds the lock has made no progress."""

    @classmethod
    def of(cls, run: RunFolder, is_live: bool, outcome: Outcome | None = None) -> Self:
        outcome = outcome or outcome_of(run)
        result, conclusion = outcome.result, outcome.conclusion
        first = leader(run.spec, run.record, result)
        if is_live:
            phase, warning = phase_of_driver(run)
            are_trials_over = phase in ("scoring", "saving")
            waiting = _waiting_requests(run) if warning or are_trials_over else []
            left = 0 if are_trials_over else seconds_left(run.spec, run.record)
            return cls(result, conclusion, phase, first, left, waiting, warning)
        is_idle = not run.record.unended
        is_done = is_idle and not Ledger(run.spec, run.record).has_runs_to_start()
        has_ended = is_done or (is_idle and run.record.finished_early)
        phase = "ended" if has_ended else "interrupted"
        return cls(result, conclusion, phase, first, 0 if is_done else None, _waiting_requests(run))

    @classmethod
    def at_the_end(cls, run: RunFolder, outcome: Outcome | None = None) -> Self:
        """Return the status as its own driver knows it, once that has no work left."""
        return dataclasses.replace(cls.of(run, False, outcome), phase="ended")

    @property
    def is_live(self) -> bool:
        return self.phase not in ("interrupted", "ended")

    def as_json(self) -> dict[str, Any]:
        left = None if self.seconds_left is None else round(self.seconds_left, 1)
        return dataclasses.asdict(self.result) | {"live": self.is_live, "seconds_left": left}


def phase_of_driver(run: RunFolder) -> tuple[Phase, str]:
    """Return what the driver that holds the lock is doing, and a warning if it has been silent for too long."""
    activity, seconds = last_beat(run.path)
    is_late = seconds > _PATIENCE.get(activity, 0)
    lateness = duration(seconds // 10 * 10)
    if activity == "starting":
        return "starting", f"Ray has not started in {lateness}. The driver's terminal may say why." if is_late else ""
    if is_late:
        return "not responding", f"The driver has given no sign of life for {lateness}. It may hang: see its terminal."
    if activity in ("searching", "copying"):
        return "finishing" if run.record.is_finishing else "live", ""
    return "scoring" if activity == "scoring" else "saving", ""


def describe_request(envelope: Envelope) -> str:
    assert isinstance(envelope.request, Add | Set)
    return f"{envelope.request.kind} {settings(envelope.request.values)}, by {envelope.by}"


def _waiting_requests(run: RunFolder) -> list[Envelope]:
    return [envelope for envelope in Inbox(run.path).envelopes() if isinstance(envelope.request, Add | Set)]
