"""The budget decides whether a search may start another trial."""

import math
import re

from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.space.spec import Spec

_GIVE_UP_AFTER = 5  # first trials that all fail the same way
_MOST_WITHOUT_EPOCH = 25  # trials in a row, which no budget of epochs would ever stop
_NUMBER = re.compile(r"[-+.\de]*\d")


def most_trials(spec: Spec, record: Record) -> float:
    """Return the trial budget, or less if the space holds fewer configs. A trial outside the ranges uses up none."""
    is_as_planned = not record.changes.space and not any(trial.chosen for trial in record.trials)
    if is_as_planned or spec.size == math.inf:
        return spec.most_trials
    tried = {spec.key_of(trial.params) for trial in record.trials if spec.holds(trial.params)}
    return min(spec.trial_budget, len(record.trials) + spec.conditions.size() - len(tried))


class Budget:
    def __init__(self, spec: Spec, record: Record) -> None:
        self.spec = spec
        self._record = record
        self._ended_without_epoch = 0
        self._is_cut_short = any(trial.was_cut_short for trial in record.trials)
        # A second attempt goes a little further than the first, in case those configs really were all bad.
        self._give_up_at = max(_GIVE_UP_AFTER, len(record.trials) + 2)

    def count_ending(self, trial: Trial) -> None:
        self._ended_without_epoch = 0 if trial.reports else self._ended_without_epoch + 1
        self._is_cut_short |= trial.was_cut_short

    def allows_new_trial(self) -> bool:
        started = len(self._record.trials)
        # The first test spares a scan of every trial.
        has_trials_left = started < self.spec.most_trials or started < most_trials(self.spec, self._record)
        return has_trials_left and self.allows_promotion() and self.gave_up() is None

    def allows_promotion(self) -> bool:
        """Say whether a paused trial may go on. It is no new trial, but it spends epochs and time."""
        limits = self.spec.search
        if self._record.is_finishing or self._is_cut_short:
            return False
        if limits.epochs and self._record.epochs >= limits.epochs:
            return False
        return not (limits.time_limit and self._record.seconds >= limits.time_limit)

    def gave_up(self) -> str | None:
        """Return the reason why no more trials start although there is budget left, or None."""
        if self._ended_without_epoch >= _MOST_WITHOUT_EPOCH:
            return f"{self._ended_without_epoch} trials in a row failed before their first epoch"
        if any(trial.has_ended and trial.state != "failed" for trial in self._record.trials):
            return None
        reasons = [_NUMBER.sub("#", trial.reason) for trial in self._record.trials if trial.state == "failed"]
        if len(reasons) >= self._give_up_at and len(set(reasons)) == 1:
            return "the first trials all failed alike"
        return None
