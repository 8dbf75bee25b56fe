"""Trials whose decoded score got worse while their loss fell."""

import math

from tuner.curves import MODES, Goal, divergence_in_words, find_metric_loss_divergence, held_out_loss, lookup
from tuner.record.trial import Trial

_DECODED = ("wer", "cer", "bleu", "chrf")


def describe_metric_loss_divergence(trial: Trial) -> str | None:
    """Describe a WER or BLEU that got worse while the loss fell, or return None."""
    if trial.epochs < 3:
        return None
    name = next((name for name in _DECODED if lookup(trial.reports[-1], name) is not None), None)
    if name is None:
        return None
    reported = [lookup(report, name) for report in trial.reports]
    values = [math.nan if value is None else value for value in reported]
    losses = [held_out_loss(report) for report in trial.reports]
    ends = find_metric_loss_divergence(Goal(name, MODES[name]), values, losses)
    if ends is None:
        return None
    best, last = ends
    return divergence_in_words(name.upper(), values[best], values[last])
