"""Say in words what a search can cost, and what it has spent."""

import math

from tuner.record.record import Record
from tuner.search.budget import Ledger
from tuner.search.confirmation import Confirmer
from tuner.space.spec import Spec
from tuner.views.text import count, duration
from tuner.views.time_left import Pace


def most_cost(spec: Spec, record: Record) -> str:
    """Return the most that it can cost in all, and the time of what is left once an epoch's time is known."""
    ledger = Ledger(spec, record)
    epochs = ledger.most_epochs
    if epochs == math.inf:
        return _without_a_bound(spec, record)
    cost = f"at most {in_trainings(epochs / ledger.training)}"
    if record.epochs_spent or not spec.command:  # until a program has run, its evaluations may or may not be epochs
        cost += f" ({count(math.floor(epochs), record.epoch_name)})"
    if spec.confirm:
        cost += ", confirmation included"
    if spec.search.is_auto:
        return f"{cost}, and it ends as soon as one more would gain little"
    if pace := Pace.of(spec, record):
        seconds = max(0, epochs - ledger.spent) * pace.epoch_seconds
        cost += f"; what is left of that would take one worker {duration(seconds)}"
    return cost


def _without_a_bound(spec: Spec, record: Record) -> str:
    limits = []
    if spec.search.epochs:
        limits.append(in_trainings(spec.search.epochs / Ledger(spec, record).training))
    if spec.search.time_limit:
        limits.append(duration(spec.search.time_limit))
    runs = Confirmer(spec, record).fewest_and_most_runs()[1]
    confirmation = f", and then up to {in_trainings(runs)} to confirm" if runs else ""
    return f"{' or '.join(limits)}, the rest of the trials that are then running{confirmation}"


def spent(spec: Spec, record: Record) -> str:
    trainings = Ledger(spec, record).trainings_spent()
    limit = None if spec.search.is_auto else spec.search.most_trainings
    words = f"{_number(trainings.total)} of {in_trainings(limit)}" if limit else in_trainings(trainings.total)
    epochs = sum(run.epochs_spent for run in record.confirmations)
    to_confirm = f", {epochs:,} of them to confirm" if epochs else ""
    parts = []
    if record.epochs_spent or not record.pilots:
        parts.append(f"{count(record.epochs_spent, record.epoch_name)}{to_confirm}")
    if record.pilots:
        parts.append(f"{count(len(record.pilots), 'pilot')} for {_number(trainings.pilots)}")
    return f"{words} ({', and '.join(parts)})"


def share_used(spec: Spec, record: Record) -> float:
    """Return the used share of `search.trainings`, or else of whichever budget is nearest to its end."""
    ledger = Ledger(spec, record)
    if spec.search.trainings:
        return min(1, ledger.spent / ledger.limit)
    shares = [len(record.trials) / ledger.most_trials]
    if spec.search.epochs:
        shares.append(record.epochs / spec.search.epochs)
    if spec.search.time_limit:
        shares.append(record.seconds / spec.search.time_limit)
    return min(1, max(shares))


def in_trainings(number: float) -> str:
    return f"{_number(number)} training{'' if number == 1 else 's'}"


def _number(number: float) -> str:
    return f"{number:,.2f}".rstrip("0").rstrip(".")
