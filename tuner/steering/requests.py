"""The requests that a search accepts. The command line and the live page send the same ones."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field


@dataclass(frozen=True)
class StopTrial:
    trial: int
    kind: Literal["stop"] = "stop"


@dataclass(frozen=True)
class StopRun:
    """Stop one run alone, by its name, where `StopTrial` may mean all of a trial's confirmation runs."""

    name: str
    kind: Literal["stop run"] = "stop run"


@dataclass(frozen=True)
class Finish:
    kind: Literal["finish"] = "finish"


@dataclass(frozen=True)
class Add:
    values: dict[str, Any]
    like: int | None = None
    """The trial that the other keys come from. The default is the best so far."""
    kind: Literal["add"] = "add"


@dataclass(frozen=True)
class Set:
    values: dict[str, Any]
    """The new values, by dotted key from the space file's root."""
    kind: Literal["set"] = "set"


Request = Annotated[StopTrial | StopRun | Finish | Add | Set, Field(discriminator="kind")]


@dataclass(frozen=True)
class Envelope:
    """A request as its file holds it, with its id and its sender."""

    id: str
    by: str
    request: Request


@dataclass(frozen=True)
class Reply:
    is_granted: bool
    text: str
