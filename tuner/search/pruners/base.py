"""A pruner's main method, `prune`, answers a trial's latest epoch with a decision."""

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
    """The figures behind the reason, which `--verbose` shows."""

    @property
    def goes_on(self) -> bool:
        return self.action is Action.CONTINUE


class Pruner:
    """Prune nothing, as under `asha: false`. A subclass writes `prune`, and the other methods if it pauses trials."""

    def prune(self, trial: Trial, can_pause: bool = False) -> Decision:
        """Decide whether a trial goes on after its latest epoch. Asking changes neither the trial nor the answer.

        Args:
            trial: A running trial with at least one epoch, whose metric is finite.
            can_pause: Whether the trial could resume from this epoch later. If not, the answer is never `PAUSE`.
        """
        return Decision(Action.CONTINUE, "asha is off")

    def can_tell_apart(self, trial: Trial) -> bool:
        """Whether the trial has come far enough to be compared with others, and so may wait for them."""
        return False

    def best_first(self, paused: list[Trial]) -> list[Trial]:
        """Return the paused trials in the order of their promotion."""
        return paused

    def review(self, trial: Trial, can_start_another: bool) -> Decision:
        """Decide whether a paused trial deserves a worker. With no new trial to start, less will do."""
        return self.prune(trial)
