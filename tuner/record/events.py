"""Everything that can happen in a search, one class an event."""

from dataclasses import dataclass
from typing import Any, Literal

EndState = Literal["completed", "converged", "pruned", "diverged", "failed"]
Metrics = dict[str, int | float]


@dataclass(frozen=True)
class TrialId:
    """A trial of the search has a number. One that confirms it has the same number, and a fresh seed."""

    number: int
    seed: int | None = None

    @property
    def name(self) -> str:
        """For its files."""
        name = f"trial_{self.number:04d}"
        return name if self.seed is None else f"{name}_seed_{self.seed}"

    @property
    def label(self) -> str:
        """For people."""
        label = f"trial {self.number}"
        return label if self.seed is None else f"{label} seed {self.seed}"


@dataclass(frozen=True)
class Opened:
    """A driver took up the search. Whatever the one before it was running is cut off."""


@dataclass(frozen=True)
class Started:
    trial: TrialId
    params: dict[str, Any]
    baseline: bool = False


@dataclass(frozen=True)
class Reported:
    """An epoch."""

    trial: TrialId
    epoch: int
    metrics: Metrics
    checkpoint: str | None = None


@dataclass(frozen=True)
class Noted:
    """A report without the search's metric. Its checkpoint belongs to the latest epoch."""

    trial: TrialId
    metrics: Metrics
    checkpoint: str | None = None


@dataclass(frozen=True)
class Lost:
    """Its worker died."""

    trial: TrialId
    cause: str
    crashed: bool = False
    """The trial's own process died, on a node that lives on."""


@dataclass(frozen=True)
class Paused:
    """It gives up its worker. If it is promoted, it is restarted from its checkpoint."""

    trial: TrialId
    reason: str


@dataclass(frozen=True)
class Restarted:
    """It runs on from this epoch, and later ones are void."""

    trial: TrialId
    epoch: int


@dataclass(frozen=True)
class Requeued:
    """It waits to be run again from this epoch, although it may have ended."""

    trial: TrialId
    epoch: int
    cause: str


@dataclass(frozen=True)
class Ended:
    trial: TrialId
    state: EndState
    reason: str
    blamed: bool = True
    """False if it failed through no fault of its config."""


TrialEvent = Started | Reported | Noted | Lost | Paused | Restarted | Requeued | Ended
Event = Opened | TrialEvent
