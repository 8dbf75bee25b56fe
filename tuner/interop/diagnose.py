"""What happened in a past run."""

import math
import re
from dataclasses import dataclass, field

import numpy as np

from tuner.curves import MODES, Goal, Mode, known_mode, plain_name
from tuner.errors import InputError, suggest
from tuner.interop.infer import Inferred, infer
from tuner.interop.logs import Log

USUAL_CLIP = 1.0
_PREFERRED = ("wer", "cer", "bleu", "chrf", "perplexity", "loss", "accuracy", "acc", "f1")
_SPIKE = 0.2  # this much worse than both an earlier and a later evaluation
_RISE = 0.02  # an eval loss this much above its lowest, at both of the last two evaluations, is rising


@dataclass(frozen=True)
class Evaluation:
    metric: str
    value: float
    epoch: float | None
    step: int


@dataclass(frozen=True)
class Stop:
    patience: int
    at: Evaluation | None
    """None if it would not have stopped."""
    best: Evaluation


@dataclass
class Diagnosis:
    schedule: Inferred
    steps: int
    was_resumed: bool
    norms_logged: int
    norms_above_clip: int
    first_not_finite: int | None
    """The first step with a loss or a score that is NaN or infinite."""
    evaluations: int = 0
    mode: Mode | None = None
    best: Evaluation | None = None
    share_after_best: float | None = None
    other_bests: list[Evaluation] = field(default_factory=list)
    patience: list[Stop] = field(default_factory=list)
    loss_rises_from: Evaluation | None = None
    spikes: list[Evaluation] = field(default_factory=list)
    loss_spikes_too: bool | None = None


def diagnose(log: Log, metric: str | None = None) -> Diagnosis:
    norms = list(log.norms.values())
    broken = [step for step, loss in log.losses.items() if not math.isfinite(loss)]
    found = Diagnosis(
        schedule=infer(log.rates, log.planned_steps),
        steps=log.last_step,
        was_resumed=log.was_resumed,
        norms_logged=len(norms),
        norms_above_clip=sum(norm > USUAL_CLIP for norm in norms),
        first_not_finite=min(broken, default=None),
        evaluations=len(log.evaluations),
    )
    names = list(dict.fromkeys(name for row in log.evaluations.values() for name in row))
    bests = {}
    for candidate in names:
        if _mode(candidate) and (best := _best(_series(log, candidate))):
            bests[candidate] = best
    if metric is not None:
        name = next((name for name in bests if plain_name(name) == plain_name(metric)), None)
        if name is None:
            raise InputError(f"--metric: {log.path} has no usable '{metric}'. {suggest(metric, bests)}")
    else:  # the trainer's own choice if the log shows it
        name = min(bests, key=lambda n: (bests[n].value != log.best_value, _PREFERRED.index(_kind(n))), default=None)
    if name is None:
        return found

    series = _series(log, name)
    best = bests.pop(name)
    found.best = best
    found.mode = _mode(name)
    found.other_bests = list(bests.values())
    found.share_after_best = 1 - best.step / log.last_step if log.last_step else None
    found.first_not_finite = min(broken + [e.step for e in series if not math.isfinite(e.value)], default=None)
    found.patience = [_stop(series, patience) for patience in (1, 2, 3, 5, 10) if patience < len(series)]
    found.spikes = _spikes(series)
    if losses := _series(log, name.removesuffix(_kind(name)) + "loss"):
        found.loss_rises_from = _rise_start(losses)
        if found.spikes and _kind(name) != "loss":
            found.loss_spikes_too = bool({e.step for e in _spikes(losses)} & {e.step for e in found.spikes})
    return found


def _kind(name: str) -> str:
    """`wer` of `test_clean_wer`."""
    return plain_name(re.split(r"[_/.]", name)[-1])


def _mode(name: str) -> Mode | None:
    if mode := known_mode(name):
        return mode
    is_accuracy = _kind(name) in _PREFERRED and _kind(name) not in MODES
    return "max" if is_accuracy else None


def _goal(series: list[Evaluation]) -> Goal:
    return Goal("value", _mode(series[0].metric) or "min")


def _series(log: Log, name: str) -> list[Evaluation]:
    rows = sorted(log.evaluations.items())
    return [Evaluation(name, row[name], _tidy(log.epochs.get(step)), step) for step, row in rows if name in row]


def _tidy(epoch: float | None) -> float | None:
    return int(epoch) if epoch is not None and epoch.is_integer() else epoch


def _best(series: list[Evaluation]) -> Evaluation | None:
    epoch = _goal(series).best_epoch([{"value": e.value} for e in series])
    return series[epoch - 1] if epoch else None


def _stop(series: list[Evaluation], patience: int) -> Stop:
    goal = _goal(series)
    best = 0
    for index, evaluation in enumerate(series):
        if goal.cost(evaluation.value) < goal.cost(series[best].value):
            best = index
        if index - best >= patience and index < len(series) - 1:
            return Stop(patience, evaluation, series[best])
    return Stop(patience, None, series[best])


def _rise_start(losses: list[Evaluation]) -> Evaluation | None:
    """The lowest loss, if the run ends clearly above it."""
    lowest = _best(losses)
    if lowest is None:
        return None
    later = [e.value for e in losses if e.step > lowest.step and math.isfinite(e.value)]
    threshold = lowest.value + _RISE * abs(lowest.value)
    return lowest if len(later) >= 2 and min(later[-2:]) > threshold else None


def _spikes(series: list[Evaluation]) -> list[Evaluation]:
    """The finite evaluations that are much worse than both the best before them and the best after them."""
    costs = np.array([_goal(series).cost(e.value) for e in series])
    best_so_far = np.minimum.accumulate(costs)
    best_to_come = np.minimum.accumulate(costs[::-1])[::-1]
    baselines = np.maximum(best_so_far, best_to_come)
    spikes = []
    for evaluation, cost, baseline in zip(series, costs, baselines, strict=True):
        threshold = baseline + _SPIKE * abs(baseline)
        if threshold < cost < math.inf:
            spikes.append(evaluation)
    return spikes
