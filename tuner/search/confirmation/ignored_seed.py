"""A training that ignores its seed repeats one run, so its luck would pass for a sure gain."""

from collections.abc import Sequence

from tuner.curves import held_out_loss
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.search.confirmation.significance import Finding
from tuner.space.spec import Spec

# Runs that agree this closely differ only by rounding.
_SAME_AS_SHARE_OF_VALUE = 1e-4
_SAME_AS_SHARE_OF_GAIN = 1e-3
# On a GPU, runs of one seed drift further apart than that, so torch's seed is the sign, and the first epoch the check.
# In six trainings on an H100, that epoch's loss differed by up to 0.004% with one seed, and by 0.3% or more with four.
_NEAR_AS_SHARE_OF_LOSS = 1e-3
_NEAR_AS_SHARE_OF_METRIC = 1e-2  # a count of errors moves by whole words


def ignores_its_seed(spec: Spec, record: Record, finding: Finding, baseline: int | None) -> bool:
    """Say whether the challenger and the baseline each gave one result on all seeds, and so count as one run each."""
    if spec.task or finding.challenger is None:  # a built-in task always uses its seed
        return False
    for number in {finding.challenger, baseline} - {None}:
        runs = [run for run in record.by_id.values() if run.number == number and run.is_finished]
        if len(runs) < 2 or not (_end_alike(runs, abs(finding.gain or 0)) or _have_a_fixed_seed(spec, runs)):
            return False
    return True


def _end_alike(runs: Sequence[Trial], gain: float) -> bool:
    values = [run.cost for run in runs]
    losses = [held_out_loss(run.best_report) or 0.0 for run in runs]
    if gain and _spread(values) > _SAME_AS_SHARE_OF_GAIN * gain:
        return False
    return all(_spread(part) <= _SAME_AS_SHARE_OF_VALUE * max(gain, abs(part[0])) for part in (values, losses))


def _have_a_fixed_seed(spec: Spec, runs: Sequence[Trial]) -> bool:
    """Say whether all runs gave torch one seed and began alike. They do not, if only their evaluation is seeded so."""
    if runs[0].torch_seed is None or any(run.torch_seed != runs[0].torch_seed for run in runs):
        return False
    firsts = [run.reports[0] for run in runs]
    if losses := [loss for report in firsts if (loss := held_out_loss(report)) is not None]:
        return _spread(losses) <= _NEAR_AS_SHARE_OF_LOSS * abs(losses[0])
    values = [report[spec.metric] for report in firsts]
    return _spread(values) <= _NEAR_AS_SHARE_OF_METRIC * abs(values[0])


def _spread(values: Sequence[float]) -> float:
    return max(values) - min(values)
