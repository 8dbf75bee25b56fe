"""This module estimates how much longer a search will take, at the pace that it has had."""

import math
import statistics

from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.search import pending
from tuner.search.budget import most_trials
from tuner.search.confirmation import rounds
from tuner.space.spec import Spec

_RECENT = 50  # trials that stand for those to come


def seconds_left(spec: Spec, record: Record) -> float | None:
    """Return the seconds that the search and its confirmation will still take, or None before the first epoch."""
    recent = [trial for trial in list(record.by_id.values())[-_RECENT:] if trial.reports]
    if not recent:
        return None
    epoch_seconds = statistics.fmean(duration for trial in recent for duration in trial.durations)
    under_way = [trial for trial in record.by_id.values() if trial.state in ("running", "cut off")]
    concurrency = _trials_at_once(spec, record, len(under_way))
    lengths = [trial.epochs for trial in record.trials if trial.has_ended or trial.state == "paused"][-_RECENT:]
    whole_run = statistics.fmean([trial.epochs for trial in record.trials if trial.is_finished] or [spec.max_epochs])
    usual_length = statistics.fmean(lengths or [whole_run])

    remainders = [_epochs_left(trial, lengths, whole_run) for trial in under_way]
    of_new_trials = _epochs_of_new_trials(spec, record, usual_length, concurrency / (epoch_seconds or 1))
    # Both in epochs, end to end. Workers share the search's epochs, but not those of one trial.
    search = max((sum(remainders) + of_new_trials) / concurrency, max(remainders, default=0))
    confirmation = math.ceil(_confirmations_to_start(spec, record) / concurrency) * whole_run
    return (search + confirmation) * epoch_seconds


def _trials_at_once(spec: Spec, record: Record, now: int) -> int:
    """Estimate how many trials run at once. The last ones have the machine to themselves, so the past counts too."""
    busy_seconds = sum(sum(trial.durations) for trial in record.by_id.values())
    so_far = round(busy_seconds / record.seconds) if record.seconds else 1
    seen = max(1, now, so_far)
    return min(seen, spec.concurrency or seen)


def _epochs_left(trial: Trial, lengths: list[int], whole_run: float) -> float:
    """Estimate the epochs that a trial has left, from the trials that came further than it has."""
    further = [length for length in lengths if length > trial.epochs]
    is_prunable = trial.role == "search"
    expected = statistics.fmean(further) if further and is_prunable else whole_run
    return max(0, expected - trial.epochs)


def _epochs_of_new_trials(spec: Spec, record: Record, usual_length: float, epochs_a_second: float) -> float:
    if record.is_finishing:
        return 0
    limits = [(most_trials(spec, record) - len(record.trials)) * max(1, usual_length)]
    if spec.search.epochs:
        limits.append(spec.search.epochs - record.epochs)
    if spec.search.time_limit:
        limits.append((spec.search.time_limit - record.seconds) * epochs_a_second)
    return max(min(limits), len(pending.added(record)) * usual_length)


def _confirmations_to_start(spec: Spec, record: Record) -> int:
    if spec.confirm is None:
        return 0
    if all(trial.has_ended for trial in record.trials):
        return len(rounds.missing_trials(spec, record))
    baselines = 1 if record.baseline else 0
    return (spec.confirm.top + baselines) * spec.confirm.seeds
