"""The events of a search, with a class for each thing that can happen."""

from dataclasses import dataclass
from typing import Any, Literal

from tuner.record.setup import Setup
from tuner.result import Confirmation, DevNoise, Score, Scores
from tuner.space.changes import Changes

EndState = Literal["completed", "converged", "pruned", "diverged", "failed"]
EndCause = Literal["cut short", "same curve", "setup", "out of budget", "crashed", "out of memory", "out of GPU memory"]
SaveOrder = Literal["before", "after", "irregular"]
Origin = Literal["own", "added", "probe"]
Check = Literal["setup", "same curve", "cut short", "dev split", "config spelling"]
Kind = Literal["trial", "pilot", "check"]
Metrics = dict[str, int | float]


@dataclass(frozen=True)
class TrialId:
    """A trial of the search has a number. One that confirms it has the same number, and a fresh seed.

    Pilots are numbered apart, and so are the checks of past runs.
    """

    number: int
    seed: int | None = None
    kind: Kind = "trial"

    @property
    def name(self) -> str:
        """Return the name that the trial's files have, such as `trial_0007`."""
        name = f"{self.kind}_{self.number:04d}"
        return name if self.seed is None else f"{name}_seed_{self.seed}"

    @property
    def label(self) -> str:
        """Return the name that messages use, such as `trial 7`."""
        label = f"{self.kind} {self.number}"
        return label if self.seed is None else f"{label} seed {self.seed}"


@dataclass(frozen=True)
class Opened:
    """A driver took up the search. Whatever the one before it was running is cut off."""


@dataclass(frozen=True)
class Slept:
    """The driver's machine was suspended. That time does not count towards the search."""

    seconds: float


@dataclass(frozen=True)
class Started:
    """What to run. A `trial` with no seed of its own has `search.seed`."""

    trial: TrialId
    params: dict[str, Any]
    baseline: bool = False
    chosen: str | None = None
    """The id of the request, or the entry of `search.enqueue`, if a person chose the config."""
    share: float = 1.0
    """Its planned share of the baseline's updates. A pilot has less data, and a shortened trial fewer passes."""
    epochs: int | None = None
    """How often it is to report, where its share is below 1."""
    origin: Literal["fresh", "past"] = "fresh"
    """Whether the search trains it. A past run costs nothing."""
    source: str | None = None
    """The entry of `search.past_runs` that it is, or that it checks."""


@dataclass(frozen=True)
class SetUp:
    """A program's trainer is about to make its first update."""

    trial: TrialId
    setup: Setup


@dataclass(frozen=True)
class Reported:
    """A trial finished an epoch, which here means any report that has the search's metric."""

    trial: TrialId
    epoch: int
    metrics: Metrics
    checkpoint: str | None = None
    can_resume: bool = True
    """Whether the training would resume from a checkpoint."""
    torch_seed: int | None = None
    """The seed that the worker's torch was last given. Only the first epoch has it."""
    origin: Origin = "own"
    """Whose evaluation it is. The hook `added` it, or made it a `probe`, which no exported run could make too."""
    breaks_ties: bool = True
    """Whether a lower held-out loss makes it the best epoch, where the metric equals that of the best so far."""


@dataclass(frozen=True)
class Noted:
    """A trial sent a report without the search's metric. It names a checkpoint only if that is the latest epoch's."""

    trial: TrialId
    metrics: Metrics
    checkpoint: str | None = None
    disowns_checkpoints: bool = False
    """Whether the trial's checkpoints so far have proved to belong to no known epoch."""
    save_order: SaveOrder | None = None
    """Where the trial's saves with no step stand to their epochs' reports, if that is news."""
    early_save: str | None = None
    """A checkpoint that is not the latest epoch's, and may be the next one's."""


@dataclass(frozen=True)
class Surplus:
    """A trial reported the metric once more after `max_epochs`. That is no epoch."""

    trial: TrialId
    metrics: Metrics


@dataclass(frozen=True)
class Lost:
    """A trial's worker died."""

    trial: TrialId
    cause: str
    crashed: bool = False
    """Whether the trial's own process died, on a node that lives on."""


@dataclass(frozen=True)
class Paused:
    """A trial gave up its worker. If it is promoted, it is restarted from its checkpoint."""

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
    """Whether the void epochs are only read again from the program's output, and so are not counted twice."""
    difference: str = ""
    """What a resume had changed, if that is why the trial starts over."""


@dataclass(frozen=True)
class Ended:
    trial: TrialId
    state: EndState
    reason: str
    blamed: bool = True
    """Whether the sampler should learn from this ending. False if a machine or a person caused it."""
    by: str | None = None
    """The person who stopped the trial, if one did."""
    epochs_past_the_end: int = 0
    """The training went on for this many epochs after `max_epochs`. They are spent, but decide nothing."""
    cause: EndCause | None = None
    """An ending that later decisions depend on. The `reason` is only for people to read."""


@dataclass(frozen=True)
class Stored:
    """Of the checkpoints that the trial has saved so far, only these are left."""

    trial: TrialId
    checkpoints: list[str]


@dataclass(frozen=True)
class Waived:
    """The search is no longer held to this check."""

    check: Check


@dataclass(frozen=True)
class Confirming:
    """Confirmation runs start with these settings. They count whatever the settings are later."""

    max_seeds: int
    seed_key: str
    is_adaptive: bool = False
    """Whether challengers enter one at a time, and not all at the start."""


@dataclass(frozen=True)
class Concluded:
    """The user has been given this verdict. It stands for as long as the confirmation runs are those that it lists."""

    confirmation: Confirmation


@dataclass(frozen=True)
class Scored:
    """A built-in task got its final scores. They hold for as long as this checkpoint is the winner's."""

    best_checkpoint: str
    baseline_checkpoint: str | None
    scores: Scores
    dev_noise: DevNoise | None = None
    dev_words: int | None = None
    """The words or characters of the dev set, where the metric is an error rate."""


@dataclass(frozen=True)
class Averaged:
    """The winner's weights were averaged with those of other runs. The soup holds for as long as it is the winner."""

    ingredients: list[str]
    """The checkpoints that were kept. The first is the winner's."""
    tried: list[str]
    checkpoint: str | None = None
    """The soup's name in the store, or None if nothing could be added to the winner."""
    score: Score | None = None


@dataclass(frozen=True)
class Added:
    """Someone wants this config tried next. The sampler fills in the keys that it lacks."""

    params: dict[str, Any]
    by: str
    request: str


@dataclass(frozen=True)
class Changed:
    """The budget, the concurrency or a range changed."""

    changes: Changes
    by: str
    request: str | None = None
    """The id of the request for the change, or None if there was none, as when the space file changed."""


@dataclass(frozen=True)
class Finishing:
    """Someone wants no new trial to start."""

    by: str


@dataclass(frozen=True)
class Finished:
    """The search has ended, whatever budget is left. The next driver may start trials again."""


TrialEvent = Started | SetUp | Reported | Noted | Surplus | Lost | Paused | Restarted | Ended | Stored
Steering = Added | Changed | Finishing | Finished
Event = Opened | Slept | Waived | Confirming | Concluded | Scored | Averaged | TrialEvent | Steering
