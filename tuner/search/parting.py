"""Trials whose decoded score got worse while their loss fell."""

import math

from tuner.curves import MODES, Goal, held_out_loss, lookup, parting_in_words, parts_from_loss
from tuner.record.trial import Trial

_DECODED = ("wer", "cer", "bleu", "chrf")


def parting(trial: Trial) -> str | None:
    """In words, for the first such score that it reports."""
    if trial.epochs < 3:
        return None
    name = next((name for name in _DECODED if lookup(trial.reports[-1], name) is not None), None)
    if name is None:
        return None
    reported = [lookup(report, name) for report in trial.reports]
    values = [math.nan if value is None else value for value in reported]
    losses = [held_out_loss(report) for report in trial.reports]
    ends = parts_from_loss(Goal(name, MODES[name]), values, losses)
    if ends is None:
        return None
    best, last = ends
    return parting_in_words(name.upper(), values[best], values[last])
