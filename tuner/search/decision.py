"""What a search answers to a report."""

import enum
from dataclasses import dataclass


class Action(enum.Enum):
    CONTINUE = "continue"
    PAUSE = "pause"
    STOP = "stop"


@dataclass(frozen=True)
class Decision:
    action: Action
    reason: str
    """With the figures that it rests on."""

    @property
    def goes_on(self) -> bool:
        return self.action is Action.CONTINUE
