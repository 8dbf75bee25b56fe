"""The driver and a worker exchange these messages during an attempt, which is one run of a trial on a worker.

The driver starts a trial with an `Assignment`. Each of Tune's steps then brings it one `Update`. After a
`Question` the trial waits for its answer: the next step lets it go on, and a `Stop` ends it.
The steps go on until the attempt has ended, so that only a worker which is free and healthy gets another trial.
A pause is a `Stop` too: a promoted trial comes back as a new `Assignment`, with its checkpoint.
"""

from dataclasses import dataclass, field
from typing import Any

from tuner.record.events import EndCause, Metrics, Origin, TrialId
from tuner.record.setup import Setup
from tuner.space.pilot import pilot_config
from tuner.space.spec import Spec


@dataclass(frozen=True)
class Assignment:
    trial: TrialId
    params: dict[str, Any]
    checkpoint: str | None
    """The checkpoint from which the attempt resumes, if there is one."""
    epochs: int = 0
    """The trial's epochs so far. Without a checkpoint, only a program that resumes itself keeps them."""
    past_model: str | None = None
    """The folder of the model that the check of a past run scores."""

    def config(self, spec: Spec) -> dict[str, Any]:
        config = spec.trial_config(self.params, self.trial.seed)
        return pilot_config(spec, config) if self.trial.kind == "pilot" else config


@dataclass(frozen=True)
class Stop:
    reason: str


@dataclass(frozen=True)
class KeepAlive:
    """The trial is still training."""


@dataclass(frozen=True)
class Report:
    """The trial has reported metrics, and waits for the decision of `Search.report`."""

    metrics: Metrics
    checkpoint: str | None
    """The checkpoint's name in the store."""
    can_resume: bool
    """Whether the trial asked for its checkpoint before its first report. If not, a pause starts it over."""
    folder: str | None = None
    """The folder that the checkpoint was copied from, or None if that was the trial's own."""
    torch_seed: int | None = None
    """The seed that torch was last given, in the worker or in its program."""
    origin: Origin = "own"


@dataclass(frozen=True)
class Rewind:
    """Discard what came after this epoch. With `is_reread`, it is only read again from the program's output."""

    epoch: int
    is_reread: bool = False
    difference: str = ""


@dataclass(frozen=True)
class Used:
    """The trial has imported or read these `files`, looked for files by `patterns`, and written `outputs`."""

    files: list[str] = field(default_factory=list)
    patterns: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Note:
    """A note is for the user, who is told the first of each kind. The trial does not wait for an answer."""

    kind: str
    text: str


@dataclass(frozen=True)
class Returned:
    pass


@dataclass(frozen=True)
class Failed:
    reason: str
    traceback: str = ""
    cause: EndCause | None = None


@dataclass(frozen=True)
class Killed:
    """One of the trial's processes was ended from outside."""

    reason: str


@dataclass(frozen=True)
class Crashed:
    """One of the trial's processes died in a way that may be its own doing, as when memory runs out."""

    reason: str


@dataclass(frozen=True)
class DiskFull:
    reason: str


@dataclass(frozen=True)
class StorageFailed:
    reason: str


Exit = Returned | Failed | Killed | Crashed | DiskFull | StorageFailed
Question = Setup | Report | Rewind
Message = KeepAlive | Note | Used | Question | Exit


@dataclass(frozen=True)
class Update:
    message: Message
    output: bytes
    """What the trial has printed since the last update, if its node cannot write to the run folder."""
    needs_replacing: bool = False
    """Whether this worker must not take another trial."""
