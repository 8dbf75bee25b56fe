"""Trials whose decoded score got worse while their loss fell."""

from tuner.curves import MODES, Goal, held_out_loss, lookup, parting_in_words, parts_from_loss
from tuner.record.trial import Trial

_DECODED = ("wer", "cer", "bleu", "chrf")


def parting(trial: Trial) -> str | None:
    """In words, for the first such score that it reports."""
    for name in _DECODED:
        if trial.epochs < 3 or lookup(trial.reports[-1], name) is None:
            continue
        values = [value if (value := lookup(report, name)) is not None else float("nan") for report in trial.reports]
        ends = parts_from_loss(Goal(name, MODES[name]), values, list(map(held_out_loss, trial.reports)))
        return parting_in_words(name.upper(), values[ends[0]], values[ends[1]]) if ends else None
    return None
