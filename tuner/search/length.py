"""Tell from a whole run whether the training is too long or too short, and change its length in the user's own keys."""

import math
import re
from typing import Any, NamedTuple

from tuner.curves import dev_loss, known_mode, plain_name
from tuner.record.trial import Trial
from tuner.space import dotted
from tuner.space.keys import EPOCH_KEYS, configured_lengths, is_length, is_warmup_steps
from tuner.space.params import is_number
from tuner.space.spec import Spec

LONGER = 3  # times, for a run that is too short
# A decay halves the mean rate, so a schedule that is laid over just the best epoch's length would end short of it.
_BEYOND_THE_PEAK = 2
_STILL_IMPROVING = 0.02  # of the best value, gained in the last quarter of the run
_HARDLY_LEARNT = 95  # an error rate, in percent
_SPAN_OF_A_SCHEDULE = re.compile("(decay|sched|anneal).*(step|iter|update|epoch)|t_max", re.IGNORECASE)


class Shorter(NamedTuple):
    changes: dict[str, Any]
    share: float
    epochs: int
    """How often the shorter run is to report."""


def length_key(spec: Spec, trial: Trial) -> str | None:
    """Return the user's own key for the length of a training. A program's `max_epochs` only counts its reports."""
    lengths = configured_lengths(spec.trial_config(trial.params))
    # A limit on updates overrides a number of passes, and a function's own key overrides what it is given.
    keys = sorted(lengths, key=lambda key: (key.rpartition(".")[2] in EPOCH_KEYS, key == "max_epochs"))
    if spec.task and "max_steps" in lengths and lengths["max_steps"] != trial.updates:
        keys.remove("max_steps")  # it is not what ended the run
    if not keys and "${max_epochs}" in str([spec.command, spec.config]):
        return "max_epochs"
    return keys[0] if keys else None


def peak_of(spec: Spec, trial: Trial) -> float | None:
    """Return the share of its run after which a whole trial was at its best, if that is within the first half."""
    if not trial.is_finished or trial.epochs < 2 or trial.reports[-1][spec.metric] == trial.value:
        return None

    def share_at(index: int) -> float:
        step = trial.reports[index].get("step", 0)
        return step / trial.updates if step and trial.updates else (index + 1) / _planned_epochs(spec, trial)

    peak = share_at((trial.best_epochs[-1] or 1) - 1)  # which may be a probe
    losses = [dev_loss(spec.metric, report) or 0.0 for report in trial.reports]
    is_chance = share_at(losses.index(min(losses))) > 0.5  # a noisy metric, beside a loss that still falls
    return peak if peak <= 0.5 and not is_chance else None


def _planned_epochs(spec: Spec, trial: Trial) -> int:
    return trial.epochs if trial.state == "completed" else trial.planned_epochs or spec.max_epochs


def shortened(spec: Spec, trial: Trial) -> Shorter | None:
    """Return the changes that lay the whole schedule over about the length at which this trial peaked."""
    peak, key = peak_of(spec, trial), length_key(spec, trial)
    config = spec.trial_config(trial.params)
    length = dotted.get(config, key or "")
    if not (peak and key and is_number(length)) or any(is_length(name, 1) for name in spec.space):
        return None
    wanted = min(_BEYOND_THE_PEAK * peak, 0.5) * length
    shorter = min(math.ceil(wanted - 1e-9), math.floor(length / 2))
    if shorter < 1:
        if spec.train:  # only a program's number of passes is known to take a fraction
            return None
        shorter = float(f"{wanted:.2g}")  # type: ignore[assignment]
    share = shorter / length
    changes = {key: shorter}
    for name, value in dotted.flatten(config).items():
        if is_warmup_steps(name, value):
            changes[name] = max(1, round(value * share))
        elif value == length and _SPAN_OF_A_SCHEDULE.search(name):
            changes[name] = shorter
    return Shorter(changes, share * trial.share, max(1, math.ceil(_planned_epochs(spec, trial) * share - 1e-9)))


def is_too_short(spec: Spec, trial: Trial) -> bool:
    return trial.share == 1 and (has_hardly_learnt(spec, trial) or is_still_improving(spec, trial))


def has_hardly_learnt(spec: Spec, trial: Trial) -> bool:
    """Whether a whole run gets next to nothing right, although its loss fell to the end."""
    losses = [dev_loss(spec.metric, report) for report in trial.reports]
    if not trial.is_finished or trial.value is None or len(losses) < 2 or None in losses:
        return False
    is_an_error_rate = plain_name(spec.metric) in ("wer", "cer") and known_mode(spec.metric) == spec.goal.mode
    is_poor = trial.value >= _HARDLY_LEARNT if is_an_error_rate else spec.goal.is_at_ceiling(trial.value, math.inf)
    return is_poor and losses[-1] == min(loss or 0.0 for loss in losses) != losses[0]


def is_still_improving(spec: Spec, trial: Trial) -> bool:
    """Whether a run that is known to have made all its updates still gained clearly in its last quarter."""
    last = trial.reports[-1] if trial.reports else {}
    return last.get("step") == (trial.updates or math.nan) and has_gained_to_the_end(spec, trial)


def has_gained_to_the_end(spec: Spec, trial: Trial) -> bool:
    """Whether the metric and the loss both got clearly better in the last quarter of the trial's reports."""
    if trial.epochs < 4 or trial.best_epoch != trial.epochs:
        return False
    last = trial.reports[-1]
    earlier = trial.reports[: trial.epochs * 3 // 4]
    gain = min(spec.goal.cost(report[spec.metric]) for report in earlier) - trial.cost
    before, after = dev_loss(spec.metric, earlier[-1]), dev_loss(spec.metric, last)
    has_loss_fallen = before is None or after is None or before - after > _STILL_IMPROVING * abs(after)
    return gain > _STILL_IMPROVING * abs(trial.cost) and has_loss_fallen
