"""Put together the answer that the terminal, the live page and the report all show first."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from tuner.outcome.conclusion import Conclusion
from tuner.parts import command_to_merge, holds_only_adapters
from tuner.published import BEST_CHECKPOINT, SOUP
from tuner.record.folder import BEST_CONFIG, CHALLENGER_CONFIG, RunFolder
from tuner.record.trial import Trial
from tuner.result import Result
from tuner.search.ranking import leaderboard, violation
from tuner.space import dotted
from tuner.views.cost import in_trainings
from tuner.views.leaderboard import settings_of, shown_metrics
from tuner.views.status import Status
from tuner.views.steps import Step, next_steps
from tuner.views.text import count, duration, show

IN_THE_SEARCH = "In the search"
ON_FRESH_SEEDS = "On fresh seeds"
_FILES = {
    BEST_CONFIG: "the config",
    BEST_CHECKPOINT: "its model",
    SOUP: "the model with averaged weights",
    CHALLENGER_CONFIG: "the best searched config, which did not replace yours",
}


class Grid(NamedTuple):
    """A small table of texts. Each row begins with its name."""

    heading: list[str]
    rows: list[list[str]]


class Gain(NamedTuple):
    """One measure of the gain over the baseline, in the metric's units. Positive is better in either mode."""

    where: str
    how: str
    size: float
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Answer:
    words: Conclusion
    cost: str
    steps: list[Step]
    """The one next step, and then what else the user might do."""
    files: dict[Path, str]
    """The files that the user takes away, with a few words on each."""
    comparison: Grid | None
    """The settings and scores of the leader, and those of the baseline."""
    scores: Grid | None
    challenger: Trial | None
    """The trial whose `gains` are shown."""
    gains: list[Gain]
    why_first: str
    """Why the leader heads the table, where another trial has a better value."""

    @classmethod
    def of(cls, run: RunFolder, status: Status) -> Self:
        result, first = status.result, status.leader
        challenger = _challenger(run, status)
        return cls(
            words=_in_words(run, status),
            cost=_cost(run, status),
            steps=list(next_steps(run, status)),
            files=_files(run, first) if first and status.phase == "ended" else {},
            comparison=_comparison(run, first) if first else None,
            scores=_scores(result),
            challenger=challenger,
            gains=[gain for gain in _gains(run, result, challenger) if math.isfinite(gain.size)] if challenger else [],
            why_first=_why_first(run, result, first) if first and first.has_ended else "",
        )


def _challenger(run: RunFolder, status: Status) -> Trial | None:
    """Return the leader, or if that is the baseline, the searched trial that confirmation has compared with it."""
    first, confirmation = status.leader, status.result.confirmation
    if first and not first.is_baseline:
        return first
    if confirmation and confirmation.challenger is not None:
        return run.record.trials[confirmation.challenger]
    return first


def _in_words(run: RunFolder, status: Status) -> Conclusion:
    """Return the conclusion, or until the search has ended, how it stands."""
    result, first, conclusion = status.result, status.leader, status.conclusion
    has_failed = not first and run.record.trials and all(trial.has_ended for trial in run.record.trials)
    if status.phase == "ended" or (has_failed and not status.is_live):
        return conclusion
    interrupted = "The search was interrupted, and has no final answer."
    if first is None:
        return Conclusion("No trial leads yet." if status.is_live else interrupted, str(conclusion))

    name = "Your own config" if first.is_baseline else f"Trial {first.number}"
    headline = f"{name} leads so far." if status.is_live else interrupted
    standing = f"{name} has {result.metric} {show(first.value)} at {run.record.epoch_name} {first.best_epoch}"
    if result.best and result.best.trial == first.number:
        return dataclasses.replace(conclusion, headline=headline, certainty=f"{standing}. {conclusion.certainty}")
    held = f" Until it has, {BEST_CONFIG} holds trial {result.best.trial}." if result.best else ""
    return Conclusion(headline, f"{standing}, but has not finished.{held}")


def _cost(run: RunFolder, status: Status) -> str:
    verb = "cost" if status.phase == "ended" else "has cost"
    return f"The search {verb} {in_trainings(status.result.trainings.total)}, in {duration(run.record.seconds)}."


def _files(run: RunFolder, winner: Trial) -> dict[Path, str]:
    files = {run.path / name: words for name, words in _FILES.items() if (run.path / name).exists()}
    if command_to_merge(run.path / BEST_CHECKPOINT):
        files[run.path / BEST_CHECKPOINT] = "its shards, which load only once they are merged"
    elif holds_only_adapters(run.path / BEST_CHECKPOINT):
        files[run.path / BEST_CHECKPOINT] = "its adapters, for the base model as your program prepares it"
    if run.spec.command and not winner.is_past and any(run.trial_dir(winner).glob("*")):
        files[run.trial_dir(winner)] = "what the program itself wrote"
    return files


def _comparison(run: RunFolder, first: Trial) -> Grid:
    baseline = run.record.baseline
    trials = [first, baseline] if baseline and baseline is not first else [first]
    keys = list(dict.fromkeys([*run.spec.space, *first.params]))  # a shorter run has its length besides
    own = {key: dotted.get(run.spec.trial_config({}), key, "") for key in keys if key not in run.spec.space}
    values = [own | settings_of(run, trial) for trial in trials]
    rows = []
    for key in keys:
        if any(key in one for one in values):
            rows.append([key, *(_setting(one, key) for one in values)])
    for name in shown_metrics(run, trials):
        rows.append([name, *(_score(run, trial, name) for trial in trials)])
    names = ["Baseline" if trial.is_baseline else f"Trial {trial.number}" for trial in trials]
    return Grid(["", *names], rows)


def _setting(values: dict[str, object], key: str) -> str:
    return show(values[key])[:80] if key in values else ""


def _score(run: RunFolder, trial: Trial, name: str) -> str:
    figure = _figure(trial.reported(name))
    if trial.is_finished or not figure:
        return figure
    whole = count(trial.planned_epochs or run.spec.max_epochs, run.record.epoch_name)
    return f"{figure} (partial: {trial.epochs} of {whole})"


def _scores(result: Result) -> Grid | None:
    if result.scores is None:
        return None
    named = {name: getattr(result.scores, name) for name in ("untuned", "baseline", "best", "soup")}
    scores = {name: score for name, score in named.items() if score}
    splits = ["dev"]
    if any(score.test is not None for score in scores.values()):
        splits.append("test")
    columns = {split: split for split in splits}
    if any(score.depends_on_the_guard for score in scores.values()):
        columns |= {f"{split}, no loop guard": f"{split}_unguarded" for split in splits}
    rows = [[name, *(_figure(getattr(score, field)) for field in columns.values())] for name, score in scores.items()]
    return Grid([result.metric, *columns], rows)


def front_of(run: RunFolder, result: Result) -> Grid | None:
    """Return the trials that no other beats on both objectives."""
    if not (run.spec.tradeoff and result.front):
        return None
    names = [run.spec.metric, run.spec.tradeoff.metric]
    rows = []
    for trial in sorted((run.record.trials[number] for number in result.front), key=lambda trial: trial.cost):
        values = settings_of(run, trial)
        settings = [_setting(values, key) for key in run.spec.space]
        rows.append([str(trial.number), *(_figure(trial.reported(name)) for name in names), *settings])
    return Grid(["trial", *names, *run.spec.space], rows)


def _figure(value: float | None) -> str:
    return "" if value is None else show(float(value))


def _gains(run: RunFolder, result: Result, trial: Trial) -> Iterator[Gain]:
    baseline, found, cost = run.record.baseline, result.confirmation, run.spec.goal.cost
    if baseline is None or baseline is trial or not baseline.is_finished:
        return
    if found and (found.challenger != trial.number or found.gain is None):
        found = None  # it has no figure for this trial
    if found and not found.runs:
        how = f"one run each, and a {found.confidence:.0%} interval from the noise of cheaper runs"
        yield Gain(IN_THE_SEARCH, how, baseline.cost - trial.cost, found.interval)
    else:
        yield Gain(IN_THE_SEARCH, "one run each, picked as the best", baseline.cost - trial.cost)
    if found and found.runs and found.gain is not None:
        yield Gain(ON_FRESH_SEEDS, f"mean and {found.confidence:.0%} interval", found.gain, found.interval)
    if not (result.best and result.best.trial == trial.number):
        return
    if noise := result.dev_noise:
        yield Gain("On the dev set", "95% interval over its examples", noise.gain, noise.interval)
    scores = result.scores
    if scores is None or scores.baseline is None or scores.baseline.test is None:
        return
    for where, score in (("On the test set", scores.best), ("The soup, on the test set", scores.soup)):
        if score and score.test is not None:
            yield Gain(where, "one run each", cost(scores.baseline.test) - cost(score.test))


def _why_first(run: RunFolder, result: Result, first: Trial) -> str:
    ahead = [trial for trial in leaderboard(run.spec, run.record) if trial.cost < first.cost]
    if not ahead:
        return ""
    other = ahead[0]
    if not other.is_finished:
        why = "did not finish"
    elif violation(run.spec, other):
        why = "breaks a constraint"
    elif any(one.stopped_by for one in run.record.confirmations if one.number == other.number):
        why = "its confirmation was stopped"
    elif result.confirmation and any(one.trial == other.number for one in result.confirmation.runs):
        why = "did not win on fresh seeds"
    elif result.confirmation and result.confirmation.challenger == other.number:
        why = "by no more than seeds may differ"
    else:
        why = "has not been compared on fresh seeds"
    return f"Trial {first.number} comes first. Trial {other.number} has a better {run.spec.metric}, but {why}."
