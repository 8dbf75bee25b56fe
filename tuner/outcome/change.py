"""Say what to change and what that gains, in the user's own keys. Every answer opens with this."""

from decimal import Decimal
from typing import Any, NamedTuple

from tuner.outcome.standings import Standings
from tuner.rates import sets_the_rate
from tuner.record.trial import Trial
from tuner.search import length
from tuner.space import dotted, yaml_io
from tuner.space.params import is_number
from tuner.space.spec import Spec

_MOST_NAMED = 3  # changes. The table has the others
_DIGITS = 4
_METRICS_IN_WORDS = {
    "wer": "WER",
    "cer": "CER",
    "bleu": "BLEU",
    "chrf": "chrF",
    "perplexity": "Perplexity",
    "loss": "Loss",
    "accuracy": "Accuracy",
}


class Change(NamedTuple):
    key: str
    old: Any
    """The baseline's value, or `dotted.MISSING`."""
    new: Any

    def __str__(self) -> str:
        if self.old is dotted.MISSING:
            return f"set {self.key} to {_typed(self.new)}"
        if not (is_number(self.old) and is_number(self.new)):
            return f"change {self.key} from {_typed(self.old)} to {_typed(self.new)}"
        digits = _digits_that_differ(self.old, self.new)
        verb = "raise" if self.new > self.old else "lower"
        old, new = _typed(self.old, digits), _typed(self.new, digits)
        if _is_small(self.old) != _is_small(self.new) and self.old and self.new:  # both are written alike
            old, new = _with_exponent(self.old, digits), _with_exponent(self.new, digits)
        return f"{verb} {self.key} from {old} to {new}"


def headline(standings: Standings, winner: Trial) -> str:
    """Say what to do. A run that is too short comes first, as no rate makes up for that."""
    spec = standings.spec
    if standings.record.unended:
        return "Change nothing yet, as the search has not ended."
    what_to_do = _what_to_do(standings, winner)
    if not length.is_too_short(spec, winner):
        return what_to_do[0].upper() + what_to_do[1:]

    longer = "make more passes"
    if key := length.length_key(spec, winner):
        now = dotted.get(spec.trial_config(winner.params), key, spec.max_epochs)
        longer = f"raise {key} from {now:g} to about {now * length.LONGER:g}"
    return f"Train longer: {longer}. At this length, {what_to_do}"


def _what_to_do(standings: Standings, winner: Trial) -> str:
    baseline, confirmation = standings.record.baseline, standings.confirmation
    metric = _METRICS_IN_WORDS.get(standings.spec.metric, standings.spec.metric)
    if winner is baseline:
        return "keep your config."
    if confirmation and confirmation.winner is None:
        return f"do not rely on trial {winner.number}: no config came through confirmation."

    change = changes_in_words(standings.spec, winner)
    is_unconfirmed = confirmation is None or standings.confirmer.is_seed_ignored
    if is_unconfirmed:
        change += ", if fresh seeds confirm it"
    if baseline is None or not baseline.is_finished or baseline.value is None or winner.value is None:
        return f"{change}. {metric} is then {winner.value:.{_DIGITS}g}."
    if winner.cost >= baseline.cost:  # a constraint, fresh seeds or the held-out loss preferred it
        return f"{change}. {metric} is then {winner.value:.{_DIGITS}g}, against {baseline.value:.{_DIGITS}g}."

    digits = _digits_that_differ(baseline.value, winner.value)
    figures = f"from {baseline.value:.{digits}g} to {winner.value:.{digits}g}"
    moves, moved = ("falls", "fell") if standings.spec.goal.mode == "min" else ("rises", "rose")
    if confirmation is None or is_unconfirmed:
        return f"{change}. {metric} {moved} {figures} in one run."
    if confirmation.verdict == "better":
        return f"{change}. {metric} {moves} {figures}."
    return f"{change}. {metric} probably {moves} {figures}."


def changes_in_words(spec: Spec, trial: Trial) -> str:
    """List how a trial differs from the user's config, with the rate first."""
    own = spec.trial_config({})
    changes = [Change(key, dotted.get(own, key), value) for key, value in trial.params.items()]
    changes = [change for change in changes if change.old != change.new]
    changes.sort(key=lambda change: not sets_the_rate(change.key))
    if not changes:
        return f"use trial {trial.number}'s config"
    words = [str(change) for change in changes]
    if len(words) > _MOST_NAMED + 1:
        words[_MOST_NAMED:] = [f"change {len(words) - _MOST_NAMED} more keys as in trial {trial.number}"]
    *first, last = words
    return f"{', '.join(first)}, and {last}" if first else last


def _digits_that_differ(first: float, second: float) -> int:
    for digits in range(_DIGITS, 17):
        if f"{first:.{digits}g}" != f"{second:.{digits}g}":
            return digits
    return _DIGITS


def _typed(value: Any, digits: int = _DIGITS) -> str:
    """Write a value as people type it, such as 2e-4."""
    if not isinstance(value, float):
        return f"{yaml_io.inline(value):.60}"
    if _is_small(value):
        return _with_exponent(value, digits)
    return f"{value:.{digits}g}" if abs(value) < 10**digits else f"{value:.0f}"


def _is_small(value: float) -> bool:
    return 0 < abs(value) < 0.01


def _with_exponent(value: float, digits: int) -> str:
    return format(Decimal(f"{value:.{digits}g}").normalize(), "e")
