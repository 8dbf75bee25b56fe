"""Estimate how much longer a search will take, at the pace that it has had.

That goes by the record alone, so the terminal, the pages and `tuner status` all give the same figure.
"""

import math
from statistics import fmean
from typing import NamedTuple, Self

from tuner.record.record import Record
from tuner.search.budget import Ledger
from tuner.search.confirmation import Confirmer
from tuner.space.spec import Spec

_RECENT = 50  # trials that stand for those to come
_LONG_EPOCH = 120  # seconds, beside which a worker's start matters little
_PRUNED_LENGTH = 0.4  # of a whole run: the usual length of a trial, until this search has shown its own


class Pace(NamedTuple):
    epoch_seconds: float
    at_once: int

    @classmethod
    def of(cls, spec: Spec, record: Record) -> Self | None:
        """Return None until an epoch has been timed. A worker's first epoch includes its start, and is left out."""
        at_once = max(1, min(record.most_at_once, spec.concurrency or record.most_at_once))
        cold = record.fresh_trials[:at_once]
        recent = [run for run in record.by_id.values() if run.is_full_size][-_RECENT:]
        durations = []
        for trial in recent:
            durations += trial.durations[1:] if trial in cold else trial.durations
        if not durations:
            durations = [first for trial in cold for first in trial.durations if first > _LONG_EPOCH]
        return cls(fmean(durations), at_once) if durations else None


def seconds_left(spec: Spec, record: Record) -> float | None:
    """Return the seconds that the search and its confirmation will still take, or None until the pace is known."""
    pace = Pace.of(spec, record)
    if pace is None:
        return None
    ledger = Ledger(spec, record)
    lengths = [trial.epochs for trial in record.trials if trial.is_prunable and trial.state != "running"]
    remainders = []
    for trial in record.in_state("running") + record.in_state("cut off"):
        further = [length for length in lengths if length > trial.epochs and trial.is_prunable]
        rest = max(0, fmean(further or [ledger.price]) - trial.epochs)
        remainders.append(rest if trial.is_full_size else trial.share * ledger.training * (1 - trial.done))
    left = ledger.limit - ledger.spent - sum(remainders)

    confirmer = Confirmer(spec, record)
    runs = len(confirmer.due()) if record.confirmations else confirmer.fewest_and_most_runs()[0]
    usual_length = fmean([*lengths, ledger.price * (_PRUNED_LENGTH if spec.asha else 1)])
    of_new_trials = max(_epochs_allowed(ledger, record, usual_length, pace), len(record.waiting_configs) * usual_length)
    if spec.search.is_auto:  # which mostly takes one whole trial after the baseline, and no seeds
        may_pilots_settle_it = any(not pilot.has_ended for pilot in record.pilots) or confirmer.pilot_due()
        runs = 0 if may_pilots_settle_it else len(confirmer.due())
        is_first_to_come = not any(trial.is_prunable for trial in record.trials) and record.unended
        of_new_trials = ledger.price if is_first_to_come or ledger.has_trials_to_start() else 0
    held = min(runs * ledger.price, ledger.held_back())
    of_new_trials = min(of_new_trials, left - held) if left - held >= ledger.price else 0
    if runs * ledger.price > left - of_new_trials + 1e-9:
        runs = 0
    # Both in epochs, end to end. Workers share the search's epochs, but not those of one trial.
    search = max((sum(remainders) + of_new_trials) / pace.at_once, max(remainders, default=0))
    return (search + math.ceil(runs / pace.at_once) * ledger.price) * pace.epoch_seconds


def _epochs_allowed(ledger: Ledger, record: Record, usual_length: float, pace: Pace) -> float:
    """Return the epochs of new trials that all limits but `search.trainings` allow."""
    limits = ledger.spec.search
    by_trials = (ledger.most_trials - len(record.trials)) * max(1, usual_length)
    by_epochs = (limits.epochs or math.inf) - record.epochs
    by_time = ((limits.time_limit or math.inf) - record.seconds) * pace.at_once / (pace.epoch_seconds or 1)
    return min(by_trials, by_epochs, by_time) if ledger.is_open else 0
