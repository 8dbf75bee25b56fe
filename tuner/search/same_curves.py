"""Trials with different values and the very same curve show that the values do not reach the training."""

from collections.abc import Sequence

from tuner.curves import held_out_loss
from tuner.record.trial import Trial
from tuner.search.forecast.curve import configured_peak
from tuner.space.spec import Spec

_ALIKE = 4  # trials, where two might agree by chance


def curves_differ(spec: Spec, trials: Sequence[Trial]) -> bool:
    """Say whether any two trials had different scores at one epoch."""
    curves = [_curve(spec, trial) for trial in trials]
    longest = max(curves, key=len, default=[])
    return any(curve != longest[: len(curve)] for curve in curves)


def twin_of(spec: Spec, trial: Trial, trials: Sequence[Trial]) -> Trial | None:
    """Return a trial with other values and the very same curve, if that shows that the values change nothing.

    Counts such as WER may tie, and a clip or a late decay may make no difference. So call this only while no
    `curves_differ`. They must also agree on enough to rule chance out.
    """
    own = _curve(spec, trial)
    others = [one for one in trials if one.reports and spec.key_of(one.params) != spec.key_of(trial.params)]
    has_loss = own[0][1] is not None
    has_trained = spec.max_epochs == 1 or trial.reports[0].get("step", 0) > 0  # a first report may come before training
    rates = {one: configured_peak(spec.trial_config(one.params)) for one in (trial, *others)}
    for other in others:
        moves = len(set(own[: other.epochs])) > 1
        if rates[other] != rates[trial] and (
            moves or (has_loss and has_trained and len(own) == 1 and len(set(rates.values())) >= _ALIKE)
        ):
            return other
    whole = [other for other in others if other.epochs == trial.epochs == spec.max_epochs]
    is_telling = len(set(own)) > 1 or (has_loss and spec.max_epochs == 1)
    return whole[0] if whole and is_telling and len(whole) + 1 >= min(_ALIKE, spec.most_trials) else None


def _curve(spec: Spec, trial: Trial) -> list[tuple[float, float | None]]:
    return [(report[spec.metric], held_out_loss(report)) for report in trial.reports]
