"""Define the result of a search. `summary.json` holds the same fields."""

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import pandas

FORMAT = 4
_ROWS_SHOWN = 20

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
    metrics: dict[str, float] = field(default_factory=dict)
    """Everything that the trial reported at its best epoch."""


@dataclass(frozen=True)
class PilotResult:
    """A small copy of the training. It cannot win."""

    pilot: int
    state: State
    reason: str
    params: dict[str, Any]
    seed: int | None
    """The fresh seed of a pilot that repeats another, to show the noise."""
    share: float
    """Its updates, as a share of the baseline's."""
    scored_by: str
    """`eval_loss`, or the search's metric if it reported no held-out loss."""
    value: float | None


@dataclass(frozen=True)
class Best:
    trial: int
    epoch: int
    value: float
    params: dict[str, Any]
    config: dict[str, Any] = field(repr=False)
    """The whole config. Its tokens work in Python and are hidden in `summary.json`, so it is not printed."""
    metrics: dict[str, float]
    checkpoint_epoch: int | None
    """`best_checkpoint/` holds this epoch. It equals `epoch`, unless the trial saved no checkpoint there."""
    checkpoint_value: float | None = None
    """The metric of the model in `best_checkpoint/`."""
    checkpoint_seed: int | None = None
    """If the trial's own model is gone, the confirmation run with this seed supplied the model."""


@dataclass(frozen=True)
class Baseline:
    trial: int
    epoch: int
    value: float
    is_partial: bool = False
    """Whether the run did not finish, so that a gain over `value` would be overstated."""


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
    """The challenger's gain over the baseline's mean, in the metric's units. Positive is better in either mode."""
    interval: tuple[float, float] | None
    runs: list[ConfirmationRun]
    challenger: int | None
    """The searched trial with the best mean."""
    winner: int | None
    """The baseline, unless the evidence favours the challenger."""
    seeds_needed: int | None
    confidence: float = 0.9
    """The confidence level of `interval`."""


@dataclass(frozen=True)
class Score:
    dev: float | None
    test: float | None
    dev_unguarded: float | None = None
    """The dev score as the saved model decodes, with no loop guard. None if that was not measured."""
    test_unguarded: float | None = None
    """The test score with no loop guard."""

    @property
    def depends_on_the_guard(self) -> bool:
        """Whether the model is known to score otherwise with no loop guard."""
        return self.dev_unguarded not in (None, self.dev) or self.test_unguarded not in (None, self.test)


@dataclass(frozen=True)
class Scores:
    """The search's metric on the dev and test sets. The test set decides nothing."""

    untuned: Score | None
    """The score of the pretrained model before any training."""
    baseline: Score | None
    best: Score
    soup: Score | None = None
    """The score of `soup/`, if there is one. It was chosen on the dev set, which therefore flatters it."""


@dataclass(frozen=True)
class DevNoise:
    """The winner's gain over the baseline on the dev set, with a 95% interval from a paired bootstrap."""

    examples: int
    gain: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Trainings:
    """What was spent, in whole trainings of `max_epochs` epochs. Epochs that were trained again count."""

    search: float
    confirmation: float
    total: float
    pilots: float = 0.0


@dataclass(frozen=True, repr=False)
class Result:
    format: int
    metric: str
    mode: str
    epochs_trained: int
    """The epochs of the search's trials. Confirmation runs list their own."""
    trainings: Trainings
    best: Best | None
    baseline: Baseline | None
    trials: list[TrialResult]
    confirmation: Confirmation | None
    conclusion: str
    """The answer in plain words, and how far it can be trusted."""
    front: list[int] | None = None
    """With `tradeoff`, the Pareto front: the trials that no other beats on both objectives."""
    scores: Scores | None = None
    dev_noise: DevNoise | None = None
    """`scores` and `dev_noise` are set only for a built-in task, once its search has ended."""
    pilots: list[PilotResult] = field(default_factory=list)

    def __repr__(self) -> str:
        if self.best is None:
            return f"<Result of {self._price()}: no winner>"
        params = ", ".join(f"{key}={_short(value)}" for key, value in self.best.params.items())
        best = f"trial {self.best.trial} has {self.metric} {_short(self.best.value)} with {params}"
        return f"<Result of {self._price()}: {best}>"

    def _repr_html_(self) -> str:
        """Show the conclusion and the best trials in a notebook."""
        trials = sorted(self.trials, key=self._place)
        keys = list(dict.fromkeys(key for trial in trials for key in trial.params))
        rows = [_html_row("th", ["trial", "state", "epochs", self.metric, *keys, "note"])]
        for trial in trials[:_ROWS_SHOWN]:
            value = "" if trial.value is None else _short(trial.value)
            params = [_short(trial.params.get(key, "")) for key in keys]
            note = "; ".join(filter(None, [*self._roles(trial), trial.reason]))
            rows.append(_html_row("td", [str(trial.trial), trial.state, str(trial.epochs), value, *params, note]))
        more = f" The first {_ROWS_SHOWN} are shown, and to_dataframe() has all." if len(trials) > _ROWS_SHOWN else ""
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'  # or text between two dollar signs would be set as maths
            f"<p>{html.escape(self.conclusion)}</p><table>{''.join(rows)}</table><p>{self._price()}.{more}</p></div>"
        )

    def _price(self) -> str:
        trials = len(self.trials)
        trainings = round(self.trainings.total, 2)
        return f"{trials} trial{'s' * (trials != 1)} for {trainings:g} training{'s' * (trainings != 1)}"

    def _roles(self, trial: TrialResult) -> Sequence[str]:
        holders = {"winner": self.best, "baseline": self.baseline}
        return [role for role, holder in holders.items() if holder and holder.trial == trial.trial]

    def _place(self, trial: TrialResult) -> tuple[int, float]:
        """Return a sort key: the winner, the baseline, and then the others from best to worst."""
        roles = self._roles(trial)
        if roles:
            return (0 if "winner" in roles else 1), 0
        if trial.value is None or trial.state in ("diverged", "failed"):
            return 3, 0
        return 2, trial.value if self.mode == "min" else -trial.value

    def to_dataframe(self) -> "pandas.DataFrame":
        """Return a table with a row for each trial of the search, and a column for each parameter and each score.

        The scores are those of the trial's best epoch. One that is named like a parameter, as the learning rate often
        is, gets the prefix `reported.`. A parameter that is named like a fixed column gets `param.`.
        """
        import pandas

        fixed = ("trial", "state", "reason", "epochs", "best_epoch", "value")
        params = {key: f"param.{key}" if key in fixed else key for trial in self.trials for key in trial.params}
        scores = {
            key: f"reported.{key}" if key in params or key in fixed else key
            for trial in self.trials
            for key in trial.metrics
        }
        rows = [
            {name: getattr(trial, name) for name in fixed}
            | {params[key]: value for key, value in trial.params.items()}
            | {scores[key]: value for key, value in trial.metrics.items()}
            for trial in self.trials
        ]
        return pandas.DataFrame(rows, columns=[*fixed, *params.values(), *scores.values()])


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else f"{value!s:.60}"


def _html_row(tag: str, cells: Iterable[str]) -> str:
    inside = "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
    return f"<tr>{inside}</tr>"
