"""Find runs that gave the same curve although their values or their seeds differ, so that those did nothing.

Runs that differ by chance, as on a GPU, hide a value that does nothing. They hide a seed that does nothing too, unless
torch's seed is known, as it is in a function and under the Trainer or Lightning.
"""

import math
from collections.abc import Iterator
from itertools import chain

from tuner.curves import held_out_loss
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.space.keys import configured_peak
from tuner.space.spec import Spec

_BY_CHANCE = 4  # so many values of a count such as WER may agree by chance
ROUNDING = 1e-5  # of a value
# On a GPU, runs of one seed drift further apart. In six trainings on an H100, the first epoch's loss differed by up to
# 0.004% with one seed, and by 0.3% or more with four.
_DRIFT_OF_LOSS = 1e-3
_DRIFT_OF_METRIC = 1e-2  # a count of errors moves by whole words


def twin_of(spec: Spec, record: Record, trial: Trial) -> Trial | None:
    """Return a trial with other values and the very same curve, if that shows that no value reaches the training."""
    if spec.task or trial.is_confirmation or "same curve" in record.waived:
        return None
    twins = []
    for other in record.fresh_trials:
        if other is trial or not other.reports:
            continue
        # Point by point, as this is asked after every epoch and most curves differ at their first.
        if any(mine != theirs for mine, theirs in zip(_points(spec, trial), _points(spec, other), strict=False)):
            return None
        if spec.key_of(other.params) != spec.key_of(trial.params):
            twins.append(other)
    if not twins:
        return None
    own = list(_points(spec, trial))
    rate = configured_peak(spec.trial_config(trial.params))
    for twin in twins:
        has_other_rate = configured_peak(spec.trial_config(twin.params)) != rate
        if has_other_rate and _is_beyond_chance(own[: twin.epochs]):
            return twin
    # A clip or a late decay may make no difference until the end, or none in a few trials.
    whole = [twin for twin in twins if twin.epochs == trial.epochs == spec.max_epochs]
    is_telling = len(set(own)) > 1 or (spec.max_epochs == 1 and own[0][1] is not None)
    needed = min(_BY_CHANCE, spec.most_trials) if _is_beyond_chance(own) else _BY_CHANCE
    return whole[0] if whole and is_telling and len(whole) + 1 >= needed else None


def _is_beyond_chance(curve: list[tuple[float, float | None]]) -> bool:
    """Whether no other training would give this curve. A first report may come before training, so it must move."""
    has_loss = curve[0][1] is not None
    return len(set(curve)) > (1 if has_loss else _BY_CHANCE)


def repeated_seeds(spec: Spec, record: Record) -> set[int | None]:
    """Return the fresh seeds on which every config only repeated one of its earlier runs. One alone may just tie."""
    finished = [run for run in record.confirmations if run.is_finished]
    repeated = {run.seed for run in finished}
    for index, run in enumerate(finished):
        if run.seed not in repeated:
            continue
        earlier = [other for other in (record.trials[run.number], *finished[:index]) if other.number == run.number]
        if spec.task or not any(_repeats(spec, run, other) for other in earlier):  # a built-in task uses its seed
            repeated.discard(run.seed)
    return repeated


def _repeats(spec: Spec, run: Trial, other: Trial) -> bool:
    mine, theirs = list(_points(spec, run)), list(_points(spec, other))
    if run.torch_seed is None or run.torch_seed != other.torch_seed:
        return len(mine) == len(theirs) and all(map(_are_equal_but_for_rounding, chain(*mine), chain(*theirs)))
    # Both say that they had one seed. They begin otherwise all the same, if only their evaluation is seeded so.
    (_, loss), (_, its_loss) = mine[0], theirs[0]
    if loss is not None and its_loss is not None:
        return abs(loss - its_loss) <= _DRIFT_OF_LOSS * abs(loss)
    pairs = [(value, its_value) for (value, _), (its_value, _) in zip(mine, theirs, strict=False)]
    # At the ceiling, as at a WER of 100, any two runs agree.
    value, its_value = next((pair for pair in pairs if not spec.goal.is_at_ceiling(pair[0], math.inf)), pairs[-1])
    return abs(value - its_value) <= _DRIFT_OF_METRIC * abs(value)


def _are_equal_but_for_rounding(one: float | None, other: float | None) -> bool:
    if one is None or other is None:
        return one is other
    return math.isclose(one, other, rel_tol=ROUNDING)


def _points(spec: Spec, trial: Trial) -> Iterator[tuple[float, float | None]]:
    return ((report[spec.metric], held_out_loss(report)) for report in trial.reports)
