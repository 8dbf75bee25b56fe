"""A run that the user made before the search, as `search.past_runs` names it."""

from dataclasses import dataclass, field
from typing import Any

from tuner.record.events import Metrics


@dataclass(frozen=True)
class Traces:
    """What a run's files show of its training, to be compared with the training that is searched. None is unknown.

    Attributes:
        passes: How often it went through its data, which with the updates shows the total batch.
        warmup: The updates of its warmup, where its `arguments` are not saved.
        model: The folder of its last model.
    """

    updates: int
    passes: float | None = None
    dev_rows: float | None = None
    warmup: int | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    model: str | None = None


@dataclass(frozen=True)
class PastRun:
    """One entry of `search.past_runs`.

    Attributes:
        reports: Its evaluations, each of which has the search's metric.
        doubt: Why it only informs the sampler, if that is known before anything runs.
        traces: What has yet to be checked. A value that the user states has none, and is taken on their word.
    """

    name: str
    params: dict[str, Any]
    reports: list[Metrics]
    doubt: str = ""
    traces: Traces | None = None
