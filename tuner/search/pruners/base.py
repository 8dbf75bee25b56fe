"""A pruner's main method, `prune`, answers a trial's latest epoch with a decision."""

import abc
import enum
from dataclasses import dataclass

from tuner.record.trial import Trial


class Action(enum.Enum):
    CONTINUE = "continue"
    PAUSE = "pause"
    STOP = "stop"


@dataclass(frozen=True)
class Decision:
    action: Action
    reason: str
    details: str = ""
    """These are the figures behind the reason, which `--verbose` shows."""

    @property
    def goes_on(self) -> bool:
        return self.action is Action.CONTINUE


class Pruner(abc.ABC):
    @abc.abstractmethod
    def prune(self, trial: Trial, can_pause: bool = False) -> Decision:
        """Decide whether a trial goes on after its latest epoch. Asking changes neither the trial nor the answer.

        Args:
            trial: A running trial with at least one epoch, whose metric is finite.
            can_pause: Whether the trial could go on from this epoch later. If not, the answer is never `PAUSE`.
        """


class PausingPruner(Pruner):
    """A pruner that pauses trials also says which of them go on, and which are stopped after all."""

    @abc.abstractmethod
    def can_tell_apart(self, trial: Trial) -> bool:
        """Say whether the trial has come far enough to be compared with others, and so may wait for them."""

    @abc.abstractmethod
    def trials_to_promote(self, can_start_another: bool) -> list[Trial]:
        """Return the paused trials that should go on, best first."""

    @abc.abstractmethod
    def paused_beyond(self, count: int) -> list[tuple[Trial, str]]:
        """Return all paused trials but the best `count`, each with the reason to stop it."""
