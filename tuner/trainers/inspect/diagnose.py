"""Work out what happened in a past run."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tuner.curves import MODES, Goal, Mode, find_metric_loss_divergence, plain_name
from tuner.errors import InputError, suggest
from tuner.trainers.inspect.infer import Inferred, infer, with_params
from tuner.trainers.inspect.past_run import Log

USUAL_CLIP = 1.0
_DECODED = ("wer", "cer", "bleu", "chrf")
_PREFERRED = (*_DECODED, "perplexity", "loss", "accuracy", "acc", "f1")
_PARTS_OF_A_SCORE = {"num", "denom", "len", "ratio", "bp"}  # as in wer_num and bleu_bp
_SPIKE = 0.2  # this much worse than both an earlier and a later evaluation
_LEAST_JUMP = 0.05  # of the median
_RISE = 0.02  # an eval loss this much above its lowest, at both of the last two evaluations, is rising


@dataclass(frozen=True)
class Evaluation:
    metric: str
    value: float
    epoch: float | None
    step: int


@dataclass(frozen=True)
class PatienceStop:
    patience: int
    at: Evaluation | None
    """The evaluation at which the run would have stopped, if it would have."""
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
    patience: list[PatienceStop] = field(default_factory=list)
    loss_rises_from: Evaluation | None = None
    spikes: list[Evaluation] = field(default_factory=list)
    loss_spikes_too: bool | None = None
    parts_from_loss: tuple[Evaluation, Evaluation] | None = None
    """A decoded score at its best and at the end, if it got worse in between while the loss fell."""
    trainer_kept_worst: Evaluation | None = None
    other_sets: list[Evaluation] = field(default_factory=list)
    """The scores of the same kind on the other dev sets, at the step of the best."""
    planned_steps: int | None = None
    params: dict[str, Any] = field(default_factory=dict)
    """The run's parameters, if it was a trial of a search."""


def diagnose(log: Log, metric: str | None = None) -> Diagnosis:
    norms = list(log.norms.values())
    broken = [step for step, loss in log.losses.items() if not math.isfinite(loss)]
    found = Diagnosis(
        schedule=with_params(infer(log.rates, log.planned_steps), log.params),
        steps=log.last_step,
        was_resumed=log.was_resumed,
        norms_logged=len(norms),
        norms_above_clip=sum(norm > USUAL_CLIP for norm in norms),
        first_not_finite=min(broken, default=None),
        evaluations=len(log.evaluations),
        planned_steps=log.planned_steps,
        params=log.params,
    )
    bests = {}
    for candidate in log.score_names:
        if _mode(candidate) and (best := _best(_series(log, candidate))):
            bests[candidate] = best
    name = _judged_by(log, list(bests), metric)
    if name is None:
        return found

    series = _series(log, name)
    best = bests.pop(name)
    found.best = best
    found.mode = _mode(name)
    found.other_bests = list(bests.values())
    found.share_after_best = 1 - best.step / log.last_step if log.last_step else None
    broken += [one.step for one in series if not math.isfinite(one.value)]
    found.first_not_finite = min(broken, default=None)
    found.patience = [_stop(series, patience) for patience in (1, 2, 3, 5, 10) if patience < len(series)]
    found.spikes = _spikes(series)
    found.trainer_kept_worst = _kept_worst(log)
    alike = [other for other in bests if kind_of(other) == kind_of(name)]
    found.other_sets = [one for other in alike for one in _series(log, other) if one.step == best.step]
    decoded = [other for other in [name, *bests] if kind_of(other) in _DECODED and _set_of(other) == _set_of(name)]
    if losses := _losses_beside(log, name):
        found.parts_from_loss = _divergence(_series(log, decoded[0]), losses) if decoded else None
        found.loss_rises_from = _rise_start(losses)
        if found.spikes and kind_of(name) != "loss":
            spiking_steps = {spike.step for spike in found.spikes}
            found.loss_spikes_too = any(spike.step in spiking_steps for spike in _spikes(losses))
    return found


def _judged_by(log: Log, usable: list[str], metric: str | None) -> str | None:
    if metric is None:
        return min(usable, key=lambda name: _preference(log, name), default=None)
    for name in usable:
        if plain_name(name) == plain_name(metric):
            return name
    raise InputError(f"--metric: {log.path} has no usable '{metric}'. {suggest(metric, usable)}")


def _words(name: str) -> list[str]:
    return [plain_name(word) for word in re.split(r"[_/.-]", name)]


def kind_of(name: str) -> str | None:
    """Return the kind of score that a name stands for, such as `wer` for `test_clean_wer` and `wer_ortho`."""
    words = _words(name)
    if _PARTS_OF_A_SCORE & set(words):
        return None
    return next((word for word in reversed(words) if word in _PREFERRED), None)


def _set_of(name: str) -> list[str]:
    return [word for word in _words(name) if word != kind_of(name)]


def _mode(name: str) -> Mode | None:
    kind = kind_of(name)
    return MODES.get(kind, "max") if kind else None


def _preference(log: Log, name: str) -> tuple[bool, bool, int, bool]:
    """Return a sort key that puts the score to judge the run by first.

    The trainer's own choice leads. Then a score wins by not being of a test or training set, by being of a preferred
    kind, and by having a plain name.
    """
    is_the_trainers = any(one.value == log.best_value for one in _series(log, name))
    is_no_dev_set = bool({"test", "train"} & set(_words(name)))
    return not is_the_trainers, is_no_dev_set, _PREFERRED.index(kind_of(name) or ""), bool(_set_of(name))


def _losses_beside(log: Log, name: str) -> list[Evaluation]:
    """Return the losses on the same dev set as this score, or else on the only set that has any."""
    losses = [other for other in log.score_names if kind_of(other) == "loss"]
    for loss in losses:
        if _set_of(loss) == _set_of(name):
            return _series(log, loss)
    return _series(log, losses[0]) if len(losses) == 1 else []


def _divergence(series: list[Evaluation], losses: list[Evaluation]) -> tuple[Evaluation, Evaluation] | None:
    by_step = {loss.step: loss.value for loss in losses}
    ends = find_metric_loss_divergence(
        _goal(series), [one.value for one in series], [by_step.get(one.step) for one in series]
    )
    return (series[ends[0]], series[ends[1]]) if ends else None


def _kept_worst(log: Log) -> Evaluation | None:
    """Return the worst evaluation, if the Trainer recorded it as the best.

    Unless it is told otherwise, the Trainer takes higher as better for any score but a loss.
    """
    for name in filter(_mode, log.score_names):
        finite = [one for one in _series(log, name) if math.isfinite(one.value)]
        worst = max(finite, key=lambda one: _goal(finite).cost(one.value), default=None)
        if worst and worst.value == log.best_value and len({one.value for one in finite}) > 1:
            return worst
    return None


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


def _stop(series: list[Evaluation], patience: int) -> PatienceStop:
    goal = _goal(series)
    best = 0
    for index, evaluation in enumerate(series):
        if goal.cost(evaluation.value) < goal.cost(series[best].value):
            best = index
        if index - best >= patience and index < len(series) - 1:
            return PatienceStop(patience, evaluation, series[best])
    return PatienceStop(patience, None, series[best])


def _rise_start(losses: list[Evaluation]) -> Evaluation | None:
    """Return the lowest loss, if the run ends clearly above it."""
    lowest = _best(losses)
    if lowest is None:
        return None
    later = [e.value for e in losses if e.step > lowest.step and math.isfinite(e.value)]
    threshold = lowest.value + _RISE * abs(lowest.value)
    return lowest if len(later) >= 2 and min(later[-2:]) > threshold else None


def _spikes(series: list[Evaluation]) -> list[Evaluation]:
    """Return the finite evaluations that are much worse than both the best before them and the best after them."""
    costs = np.array([_goal(series).cost(e.value) for e in series])
    best_so_far = np.minimum.accumulate(costs)
    best_to_come = np.minimum.accumulate(costs[::-1])[::-1]
    baselines = np.maximum(best_so_far, best_to_come)
    # Near 0, a large share is next to nothing: BLEU's 0.3 to 0.2 on its way to 18.
    least_jump = max(_SPIKE / 2 * abs(costs.min()), _LEAST_JUMP * abs(np.median(costs[np.isfinite(costs)])))
    spikes = []
    for evaluation, cost, baseline in zip(series, costs, baselines, strict=True):
        threshold = baseline + max(_SPIKE * abs(baseline), least_jump)
        if threshold < cost < math.inf:
            spikes.append(evaluation)
    return spikes
