"""Count the slots, and track the phase of the attempt in each.

A slot is the room on Ray for one attempt, which is one run of a trial on a worker.
"""

import enum
import math
import time
from dataclasses import dataclass, field
from typing import Any

from tuner.record.trial import Trial
from tuner.runtime.driver import resources
from tuner.runtime.job import Job

_RECOUNT_SECONDS = 5  # nodes come and go


class Phase(enum.Enum):
    STARTING = enum.auto()
    """The attempt has no worker yet."""
    TRAINING = enum.auto()
    LEAVING = enum.auto()
    """The attempt was told to stop, and its function has yet to end."""
    KILLED = enum.auto()
    """The search is done with the attempt. Tune learns of that when its worker is dead."""


@dataclass
class Slot:
    """The worker and the phase of one running attempt. Tune sees each attempt as a separate trial."""

    trial: Trial
    nodes_at_start: set[str]
    since: float
    """The time at which the phase began, or the latest epoch ended."""
    phase: Phase = Phase.STARTING
    worker: Any = None
    unrecorded: set[str] = field(default_factory=set)
    """The checkpoints that the attempt has stored, and that the record does not name yet."""

    @property
    def is_taken(self) -> bool:
        """Whether the slot is still in use. A worker that was killed may write until it is known to be dead."""
        return self.phase is not Phase.KILLED or self.worker is not None


class Capacity:
    def __init__(self, job: Job) -> None:
        self.bundle = resources.bundle(job.spec.resources, resources.node_resources())
        self.nodes: set[str] = set()
        self._workers = job.spec.resources.workers
        self._may_scale_up = job.is_packed  # only a cluster needs the files packed
        self._fit = 1
        self._counted_at = -math.inf

    def slots(self, concurrency: int | None) -> int:
        if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            self._fit = resources.trials_that_fit(self.bundle, self._workers, resources.node_resources())
            self.nodes = resources.live_nodes()
            self._counted_at = time.monotonic()
        wanted = concurrency or self._fit
        if not self._may_scale_up:
            wanted = min(wanted, self._fit)
        return max(1, wanted)
