"""This module estimates how much longer a search will take, at the pace that it has had.

It goes by the record's events alone, so the terminal, the pages and `tuner status` all give the same figure.
"""

import math
import statistics
from typing import NamedTuple, Self

from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.search import pending
from tuner.search.budget import epoch_limit, most_trials, runs_held_back, whole_length
from tuner.search.confirmation import rounds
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
        cold = record.trials[:at_once]
        recent = list(record.by_id.values())[-_RECENT:]
        durations = [duration for trial in recent for duration in trial.durations[trial in cold :]]
        durations = durations or [first for trial in cold for first in trial.durations if first > _LONG_EPOCH]
        return cls(statistics.fmean(durations), at_once) if durations else None


def seconds_left(spec: Spec, record: Record) -> float | None:
    """Return the seconds that the search and its confirmation will still take, or None until the pace is known."""
    pace = Pace.of(spec, record)
    if pace is None:
        return None
    under_way = [trial for trial in record.by_id.values() if trial.state in ("running", "cut off")]
    searched = [trial for trial in record.trials if trial.role == "search"]
    lengths = [trial.epochs for trial in searched if trial.has_ended or trial.state == "paused"][-_RECENT:]
    whole_run = statistics.fmean([trial.epochs for trial in record.trials if trial.is_finished] or [spec.max_epochs])
    usual_length = statistics.fmean([*lengths, whole_run * (_PRUNED_LENGTH if spec.asha else 1)])

    remainders = [_epochs_left(trial, lengths, whole_run) for trial in under_way]
    of_new_trials = _epochs_of_new_trials(spec, record, usual_length, pace.at_once / (pace.epoch_seconds or 1))
    unpromised = epoch_limit(spec, record) - record.epochs_spent() - sum(remainders)
    of_new_trials = max(0, min(of_new_trials, unpromised - runs_held_back(spec, record) * whole_length(spec, record)))
    runs = _confirmations_to_start(spec, record)
    if runs * whole_length(spec, record) > unpromised - of_new_trials + 1e-9:
        runs = 0
    # Both in epochs, end to end. Workers share the search's epochs, but not those of one trial.
    search = max((sum(remainders) + of_new_trials) / pace.at_once, max(remainders, default=0))
    return (search + math.ceil(runs / pace.at_once) * whole_run) * pace.epoch_seconds


def _epochs_left(trial: Trial, lengths: list[int], whole_run: float) -> float:
    """Estimate the epochs that a trial has left, from the trials that came further than it has."""
    further = [length for length in lengths if length > trial.epochs]
    is_prunable = trial.role == "search"
    expected = statistics.fmean(further) if further and is_prunable else whole_run
    return max(0, expected - trial.epochs)


def _epochs_of_new_trials(spec: Spec, record: Record, usual_length: float, epochs_a_second: float) -> float:
    if record.is_finishing or any(not run.has_ended for run in record.confirmations):
        return 0
    limits = [(most_trials(spec, record) - len(record.trials)) * max(1, usual_length)]
    if spec.search.epochs:
        limits.append(spec.search.epochs - record.epochs)
    if spec.search.time_limit:
        limits.append((spec.search.time_limit - record.seconds) * epochs_a_second)
    return max(min(limits), len(pending.added(record)) * usual_length)


def _confirmations_to_start(spec: Spec, record: Record) -> int:
    if record.confirmations and all(trial.has_ended for trial in record.trials):
        return len(rounds.missing_trials(spec, record))
    return rounds.fewest_and_most_runs(spec, record)[0]
