"""Work out what happened in a past run, and put that into plain words."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tuner.curves import MODES, Goal, Mode, divergence_in_words, find_metric_loss_divergence, plain_name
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
_SPIKES_SHOWN = 12
# By whether the loss spikes too.
_CAUSE_OF_SPIKES = {
    True: " The loss does too: training was unstable there.",
    False: " The loss does not, which points at decoding, such as repetition loops.",
    None: "",
}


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
    """The findings, as `tuner inspect --json` prints them.

    Attributes:
        first_not_finite: The first step with a loss or a score that is NaN or infinite.
        share_after_best: The share of the steps that came after the best, and that a later evaluation has judged.
        steps_not_evaluated: The steps after the last evaluation, of which nothing is known.
        parts_from_loss: A decoded score at its best and at the end, if it got worse in between while the loss fell.
        other_sets: The scores of the same kind on the other dev sets, at the step of the best.
        params: The run's parameters, if it was a trial of a search.
    """

    schedule: Inferred
    steps: int
    was_resumed: bool
    norms_logged: int
    norms_above_clip: int
    first_not_finite: int | None
    evaluations: int = 0
    mode: Mode | None = None
    best: Evaluation | None = None
    share_after_best: float | None = None
    steps_not_evaluated: int | None = None
    other_bests: list[Evaluation] = field(default_factory=list)
    patience: list[PatienceStop] = field(default_factory=list)
    loss_rises_from: Evaluation | None = None
    spikes: list[Evaluation] = field(default_factory=list)
    loss_spikes_too: bool | None = None
    parts_from_loss: tuple[Evaluation, Evaluation] | None = None
    trainer_kept_worst: Evaluation | None = None
    other_sets: list[Evaluation] = field(default_factory=list)
    planned_steps: int | None = None
    params: dict[str, Any] = field(default_factory=dict)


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
    last_evaluated = series[-1].step
    found.share_after_best = (last_evaluated - best.step) / log.last_step if log.last_step else None
    found.steps_not_evaluated = log.last_step - last_evaluated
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
    epoch = _goal(series).best_epoch([{"value": one.value} for one in series])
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


# In words


def narrate(found: Diagnosis) -> Iterator[str]:
    if found.was_resumed:
        yield "The run was resumed. Where steps repeat, the later entries count."
    if found.first_not_finite is not None:
        yield f"A loss or score is NaN or infinite from step {found.first_not_finite:,}. Those never count as best."
    if found.planned_steps and found.steps < found.planned_steps:
        yield f"The log ends at step {found.steps:,} of {found.planned_steps:,}."
    if found.params:
        yield f"It was a trial of a search, with {', '.join(f'{key}={value}' for key, value in found.params.items())}."
    yield from _evaluations(found)
    if worst := found.trainer_kept_worst:
        yield (
            f"The Trainer recorded the worst {_name(worst)} ({worst.value:.4g}, step {worst.step:,}) as its best, "
            "and may have kept that checkpoint. Check greater_is_better."
        )
    yield _schedule(found.schedule)
    if not found.norms_logged:
        yield "Gradient norm: unknown, as none was logged."
    else:
        yield (
            f"Gradient norm: {found.norms_above_clip} of {found.norms_logged} logged norms "
            f"are above {USUAL_CLIP}, the usual clip."
        )


def _when(at: Evaluation) -> str:
    return f"step {at.step:,}" if at.epoch is None else f"epoch {at.epoch:.4g}, step {at.step:,}"


def _name(at: Evaluation) -> str:
    return at.metric.upper() if at.metric in ("wer", "cer", "bleu") else at.metric


def _evaluations(found: Diagnosis) -> Iterator[str]:
    best = found.best
    if best is None:
        cause = "no score of a known kind is finite" if found.evaluations else "the log has no evaluation"
        yield f"Best evaluation: unknown, as {cause}."
        return
    is_fraction = best.metric.endswith(("wer", "cer")) and best.value < 1
    caveat = " That may be a fraction, not a percentage." if is_fraction else ""
    yield f"Best {_name(best)}: {best.value:.4g} at {_when(best)}.{caveat}"
    if found.other_sets:
        others = "; ".join(f"{other.metric} {other.value:.4g}" for other in found.other_sets)
        yield f"  At that step, the other dev sets or variants have: {others}."
    if found.other_bests:
        others = "; ".join(f"{_name(other)} {other.value:.4g} at step {other.step:,}" for other in found.other_bests)
        yield f"  Other scores at their best (choose one with --metric): {others}."
    yield _after_the_best(found)
    for stop in found.patience:
        if stop.at is None:
            yield f"  Patience {stop.patience} or more would not have stopped it."
            break
        cost = "keeping the best" if stop.best == best else f"with only {stop.best.value:.4g}"
        yield f"  Patience {stop.patience} would have stopped at {_when(stop.at)}, {cost}."
    if start := found.loss_rises_from:
        yield f"Overfitting: the eval loss rises from {_when(start)} on."
    if found.parts_from_loss:
        first, last = found.parts_from_loss
        yield divergence_in_words(_name(first), first.value, last.value)
    if found.spikes:
        yield f"{_name(best)} spikes at {_places(found.spikes)}.{_CAUSE_OF_SPIKES[found.loss_spikes_too]}"


def _after_the_best(found: Diagnosis) -> str:
    unknown = found.steps_not_evaluated
    if found.share_after_best:
        words = f"{found.share_after_best:.0%} of the {found.steps:,} steps came after it"
        return f"{words}, not counting the last {unknown:,}, which no evaluation followed." if unknown else f"{words}."
    if unknown:
        return (
            f"That is the last evaluation, and the run went on to step {found.steps:,}: "
            "it may still have been improving."
        )
    return "That is the last step: the run may still have been improving."


def _places(spikes: list[Evaluation]) -> str:
    is_by_epoch = spikes[0].epoch is not None
    unit = "epoch" if is_by_epoch else "step"
    if len(spikes) > 1:
        unit += "s"
    places = []
    for spike in spikes[:_SPIKES_SHOWN]:
        has_epoch = is_by_epoch and spike.epoch is not None
        places.append(f"{spike.epoch:.4g}" if has_epoch else str(spike.step))
    more = f" and {len(spikes) - len(places)} more" if len(spikes) > len(places) else ""
    return f"{unit} {', '.join(places)}{more}"


def _schedule(schedule: Inferred) -> str:
    def known(value: float | None) -> str:
        return "unknown" if value is None else f"{value:,}"

    decay = f", lr_decay {schedule.lr_decay}" if schedule.lr_decay else ""
    if schedule.decay_ratio:
        decay += f", decay_ratio {schedule.decay_ratio}"
    remark = f" ({schedule.remark})" if schedule.remark else ""
    return (
        f"Schedule: {schedule.name}, peak {known(schedule.learning_rate)}, warmup {known(schedule.warmup_steps)}, "
        f"total steps {known(schedule.total_steps)}{decay}{remark}."
    )
