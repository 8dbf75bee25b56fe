"""Find the winner and the trials that could win."""

import math

from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.result import Result
from tuner.search.confirmation import Confirmer
from tuner.search.ranking import front, ranked, violation
from tuner.search.significance import HUNDREDS
from tuner.space.spec import Spec


class Standings:
    def __init__(self, spec: Spec, record: Record) -> None:
        self.spec = spec
        self.record = record
        self.confirmer = confirmer = Confirmer(spec, record)
        self.confirmation = None if record.is_void else confirmer.result()
        candidates = [] if record.is_void else ranked(spec, record.trials)
        self.able = [trial for trial in candidates if trial not in confirmer.over_a_limit]
        """The trials that could win, best first."""
        self.front = front(spec, self.able) if spec.tradeoff else []
        self.dropped = [trial for trial in confirmer.broken if not trial.is_baseline]
        """The searched configs that diverged or failed on a fresh seed."""
        self.winner = min(self.able, key=lambda trial: (not trial.is_finished, trial in self.dropped), default=None)
        """Confirmation's winner, or else the best trial. A config that broke down on a fresh seed comes last."""
        if self.confirmation and self.confirmation.winner is not None:
            self.winner = record.trials[self.confirmation.winner]

    @property
    def are_as_good_as_equal(self) -> bool:
        """Whether the challenger is ahead of the baseline by so little that it would take hundreds of seeds to tell."""
        found = self.confirmation
        if found is None or found.verdict != "unclear" or found.winner == found.challenger:
            return False
        return (found.gain or 0) > 0 and (found.seeds_needed or math.inf) >= HUNDREDS

    def unconfirmed_leader(self) -> Trial | None:
        """Return the search's best trial if it came after the confirmation, and has had no fresh seed."""
        if not self.able:
            return None
        best = self.able[0]
        if best is self.winner or not best.is_finished:
            return None
        if self.confirmation and self.confirmation.challenger == best.number:
            return None
        has_had_seeds = any(run.number == best.number for run in self.record.confirmations)
        return None if has_had_seeds else best


def leader(spec: Spec, record: Record, result: Result | None = None) -> Trial | None:
    """Return the winner so far, unless a trial that has not ended is ahead of it. A `result` spares finding that."""
    if result is None:
        winner = Standings(spec, record).winner
    else:
        winner = record.trials[result.best.trial] if result.best else None
    under_way = [trial for trial in record.trials if not trial.has_ended and trial.value is not None]
    able = [trial for trial in under_way if not violation(spec, trial)]
    return min([winner, *able] if winner else able, key=lambda trial: trial.rank, default=None)
