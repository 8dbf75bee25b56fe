"""Estimate how far whole runs differ by their seed, from what costs no whole run.

Pilots on other seeds show the noise of the loss, but only of the learning that a pilot gets to. In the recorded tasks,
whole runs differ by a fifth to five times as much as pilots, and by 0.5% to 2.5% of what they learn beyond a pilot.
The larger of the two estimates counts. The noise of a decoded score such as WER is taken from the dev set's size.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean, variance
from typing import NamedTuple

from tuner.curves import dev_loss, is_a_loss, is_a_perplexity, lookup
from tuner.record.record import Record
from tuner.record.trial import PILOT_LOSS, Trial
from tuner.reports.twins import ROUNDING
from tuner.space.spec import Spec

_ALLOWANCE = 1.25  # whole runs may differ this many times as much as pilots
_AT_BEST = 1 / 4  # or this share: one over the root of how many times as many updates they have
_OF_THE_GAP = 0.012  # between a pilot's loss and a whole run's
_OF_THE_GAP_AT_BEST = 0.005
# The least that seeds are taken to differ by, as a share of the value.
_OF_A_LOSS = 0.003
_OF_ANY_OTHER = 0.05
_OF_COUNTED_ERRORS = 0.03
_ERRORS = ("substitutions", "deletions", "insertions")


class Noise(NamedTuple):
    deviation: float
    """Of one whole run, as cautiously as the evidence asks for."""
    least: float
    """The same, if the hopeful end of the evidence is true."""
    freedom: int


def usual_noise(spec: Spec, trial: Trial) -> float:
    """Return the deviation that is supposed for a trial's value before any seed has been tried."""
    value = abs(trial.value or 0.0)
    if is_a_loss(spec.metric):
        return _OF_A_LOSS * abs(dev_loss(spec.metric, trial.best_report) or value) * _per_unit_of_loss(spec, trial)
    # Each error is a chance event, so a count of n has a deviation of about its root.
    errors = _errors_of(spec, trial)
    return value * (max(_OF_COUNTED_ERRORS, errors**-0.5) if errors > 0 else _OF_ANY_OTHER)


def _errors_of(spec: Spec, trial: Trial) -> float:
    """Count the word errors on the dev set, where the metric is WER and its parts are reported."""
    return sum(lookup(trial.best_report, name) or 0 for name in _ERRORS) if spec.metric == "wer" else 0


def noise_of_loss(spec: Spec, record: Record, challenger: Trial) -> Noise | None:
    """Return the noise of what pilots are scored by, or None until one has been repeated twice."""
    pilots = _repeated_pilots(record)
    deviation, freedom = _pooled([[pilot.cost for pilot in pilots]])
    if freedom < 2:
        return None
    loss = dev_loss(spec.metric, challenger.best_report)
    is_comparable = loss is not None and pilots[0].goal.metric == PILOT_LOSS
    gap = fmean(pilot.cost for pilot in pilots) - (loss or 0) if is_comparable else 0
    cautious = max(_ALLOWANCE * deviation, _OF_THE_GAP * gap)
    return Noise(cautious, max(_AT_BEST * deviation, _OF_THE_GAP_AT_BEST * gap), freedom)


def noise_of_metric(spec: Spec, record: Record, baseline: Trial, challenger: Trial) -> Noise | None:
    """Return the noise of the metric, by the pilots and by the past runs that share a config, or None."""
    counted = [trial for trial in (baseline, challenger) if _errors_of(spec, trial)]  # a stated run has no counts
    usual = fmean(usual_noise(spec, trial) for trial in counted or (baseline, challenger))
    by_config = defaultdict(set)
    for trial in record.trials:
        if trial.is_finished and (trial.is_past or trial.is_baseline):
            by_config[spec.key_of(trial.params)].add(trial.cost)  # equal values are one run, listed twice
    of_past_runs, freedom = _pooled(list(costs) for costs in by_config.values())
    if freedom >= 2:
        return Noise(max(of_past_runs, usual), of_past_runs, freedom)
    of_pilots = noise_of_loss(spec, record, challenger)
    if of_pilots is None:
        return None
    if is_a_loss(spec.metric):
        unit = _per_unit_of_loss(spec, baseline)
        return Noise(max(unit * of_pilots.deviation, usual), unit * of_pilots.least, of_pilots.freedom)
    if counted:
        return Noise(usual, usual, of_pilots.freedom)
    values = [pilot.reported(spec.metric) for pilot in _repeated_pilots(record)]
    telling = [value for value in values if value is not None and not spec.goal.is_at_ceiling(value, math.inf)]
    seen, freedom = _pooled([list(filter(math.isfinite, telling))])
    if seen and freedom == of_pilots.freedom:
        return Noise(max(_ALLOWANCE * seen, _AT_BEST * usual), _AT_BEST * min(seen, usual), freedom)
    return Noise(usual, 0.0, of_pilots.freedom)  # a guess may show that a gain is plain, but not that it is too small


def do_pilots_ignore_the_seed(record: Record) -> bool:
    costs = [pilot.cost for pilot in _repeated_pilots(record)]
    return len(costs) > 2 and all(math.isclose(cost, costs[0], rel_tol=ROUNDING) for cost in costs)


def has_a_repeat_broken_down(record: Record) -> bool:
    return any(pilot.seed is not None and pilot.is_bad and pilot.blamed for pilot in record.pilots)


def _repeated_pilots(record: Record) -> list[Trial]:
    """Return the pilots on other seeds, and the one that they repeat."""
    repeated = [pilot.params for pilot in record.pilots if pilot.seed is not None]
    return [pilot for pilot in record.pilots if pilot.state == "completed" and pilot.params in repeated]


def _pooled(groups: Iterable[list[float]]) -> tuple[float, int]:
    """Return the deviation within the groups, and its degrees of freedom."""
    repeated = [group for group in groups if len(group) > 1]
    freedom = sum(len(group) - 1 for group in repeated)
    squares = sum(variance(group) * (len(group) - 1) for group in repeated)
    return math.sqrt(squares / (freedom or 1)), freedom


def _per_unit_of_loss(spec: Spec, trial: Trial) -> float:
    """Return how far the metric moves with the loss. A perplexity moves by its own size."""
    return abs(trial.value or 0.0) if is_a_perplexity(spec.metric) else 1.0
