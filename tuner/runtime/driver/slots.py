"""The slots that trials take on Ray: how many there are, and how far each attempt has come in its own."""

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
    """It has no worker yet."""
    TRAINING = enum.auto()
    LEAVING = enum.auto()
    """It was told to stop, and its function has yet to end."""
    KILLED = enum.auto()
    """The search is done with it. Tune learns of that when its worker is dead."""


@dataclass
class Slot:
    """Of one attempt, which is a trial of its own to Tune."""

    trial: Trial
    nodes_at_start: set[str]
    since: float
    """When its phase began, or its latest epoch ended."""
    phase: Phase = Phase.STARTING
    worker: Any = None
    unrecorded: set[str] = field(default_factory=set)
    """The checkpoints that it has stored, and that the record does not name yet."""

    @property
    def is_taken(self) -> bool:
        """A worker that was killed may go on writing until it is known to be dead."""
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
