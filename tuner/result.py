"""What a search found. `summary.json` holds the same fields."""

from dataclasses import dataclass
from typing import Any, Literal

FORMAT = 3

State = Literal["completed", "converged", "pruned", "diverged", "failed", "running", "paused"]
Verdict = Literal["better", "unclear", "worse"]


@dataclass(frozen=True)
class TrialResult:
    trial: int
    state: State
    reason: str
    epochs: int
    best_epoch: int | None
    value: float | None
    params: dict[str, Any]


@dataclass(frozen=True)
class Best:
    trial: int
    epoch: int
    value: float
    params: dict[str, Any]
    config: dict[str, Any]
    metrics: dict[str, float]
    checkpoint_epoch: int | None
    """The epoch in `best_checkpoint/`: `epoch`, unless the trial saved none there."""
    checkpoint_value: float | None = None
    """The metric of the model in `best_checkpoint/`."""
    checkpoint_seed: int | None = None
    """The seed of the confirmation run that supplied that model, if the trial's own is gone."""


@dataclass(frozen=True)
class Baseline:
    trial: int
    epoch: int
    value: float


@dataclass(frozen=True)
class ConfirmationRun:
    trial: int
    seed: int
    state: State
    epochs: int
    value: float | None


@dataclass(frozen=True)
class Confirmation:
    verdict: Verdict
    gain: float | None
    """The challenger's mean gain over the baseline, in the metric's units. Positive is better in either mode."""
    interval: tuple[float, float] | None
    runs: list[ConfirmationRun]
    challenger: int | None
    """The searched trial with the best mean."""
    winner: int | None
    """The baseline, unless the evidence favours the challenger."""
    seeds_needed: int | None
    confidence: float = 0.95
    """Of `interval`."""


@dataclass(frozen=True)
class Score:
    dev: float | None
    test: float | None


@dataclass(frozen=True)
class Scores:
    """Of the search's metric. The test set decides nothing."""

    untuned: Score | None
    """The pretrained model as it came."""
    baseline: Score | None
    best: Score


@dataclass(frozen=True)
class DevNoise:
    """The winner's gain over the baseline on the dev set, with a 95% interval from a paired bootstrap."""

    examples: int
    gain: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Result:
    format: int
    metric: str
    mode: str
    epochs_trained: int
    """By the search's trials. Confirmation runs list their own."""
    best: Best | None
    baseline: Baseline | None
    trials: list[TrialResult]
    confirmation: Confirmation | None
    conclusion: str
    """The answer in plain words, with how far it can be trusted."""
    front: list[int] | None = None
    """With `tradeoff`: the trials that no other beats on both aims."""
    scores: Scores | None = None
    dev_noise: DevNoise | None = None
    """Both only of a built-in task, once its search has ended."""
