"""Everything that can happen in a search, one class an event."""

from dataclasses import dataclass
from typing import Any, Literal

from tuner.result import DevNoise, Scores
from tuner.space.changes import Changes

EndState = Literal["completed", "converged", "pruned", "diverged", "failed"]
Role = Literal["baseline", "search", "confirmation"]
Metrics = dict[str, int | float]


@dataclass(frozen=True)
class Suggestion:
    """It says what to run, and what for."""

    params: dict[str, Any]
    role: Role = "search"
    seed: int | None = None
    """Only a confirmation run has a seed of its own. All others share `search.seed`."""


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

    format: int = 2
    """The format in which it writes the events that follow. Formats 1 and 2 did not say."""


@dataclass(frozen=True)
class Slept:
    """The driver's machine was suspended. That is no time of the search."""

    seconds: float


@dataclass(frozen=True)
class Started:
    trial: TrialId
    params: dict[str, Any]
    baseline: bool = False
    chosen: str | None = None
    """If a person chose its config: the id of their request, or the entry of `search.enqueue`."""

    @property
    def suggestion(self) -> Suggestion:
        if self.trial.seed is not None:
            return Suggestion(self.params, "confirmation", self.trial.seed)
        return Suggestion(self.params, "baseline" if self.baseline else "search")


@dataclass(frozen=True)
class Reported:
    """An epoch."""

    trial: TrialId
    epoch: int
    metrics: Metrics
    checkpoint: str | None = None
    can_resume: bool | None = None
    """It says whether the training would go on from a checkpoint. Formats 1 and 2 did not record that."""


@dataclass(frozen=True)
class Noted:
    """A report without the search's metric. It names a checkpoint only if that is the latest epoch's."""

    trial: TrialId
    metrics: Metrics
    checkpoint: str | None = None
    disowns_checkpoints: bool = False
    """The trial's checkpoints so far have proved to be of no known epoch."""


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
    """The trial goes on from this epoch, and later ones are void. So is its ending, if it had one."""

    trial: TrialId
    epoch: int
    cause: str | None = None
    """With a cause, the trial first waits for a worker."""
    is_reread: bool = False
    """The void epochs are only read again from the program's output, so they cost nothing the second time."""


@dataclass(frozen=True)
class Ended:
    trial: TrialId
    state: EndState
    reason: str
    blamed: bool = True
    """False if it ended through no fault of its config."""
    by: str | None = None
    """Who stopped it, if a person did."""


@dataclass(frozen=True)
class Stored:
    """Of the checkpoints that the trial has saved so far, only these are left."""

    trial: TrialId
    checkpoints: list[str]


@dataclass(frozen=True)
class Confirming:
    """These trials are compared on fresh seeds, by these settings. Their runs count whatever the settings are later."""

    contenders: list[int]
    seeds: int
    max_seeds: int
    seed_key: str


@dataclass(frozen=True)
class Scored:
    """The final scores of a built-in task. They hold for as long as this checkpoint is the winner's."""

    best_checkpoint: str
    baseline_checkpoint: str | None
    scores: Scores
    dev_noise: DevNoise | None = None
    dev_words: int | None = None
    """Or characters, where the metric is an error rate."""


@dataclass(frozen=True)
class Added:
    """Someone wants this config tried next. The sampler fills in the keys that it lacks."""

    params: dict[str, Any]
    by: str
    request: str


@dataclass(frozen=True)
class Changed:
    """The budget, the concurrency or a range."""

    changes: Changes
    by: str
    request: str | None = None
    """None if the space file changed."""


@dataclass(frozen=True)
class Finishing:
    """Someone wants no new trial to start."""

    by: str


@dataclass(frozen=True)
class Finished:
    """That was carried out, so the next driver may start trials again."""


TrialEvent = Started | Reported | Noted | Lost | Paused | Restarted | Ended | Stored
Steering = Added | Changed | Finishing | Finished
Event = Opened | Slept | Confirming | Scored | TrialEvent | Steering
