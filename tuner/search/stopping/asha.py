"""Asynchronous successive halving, with rungs on progress."""

import bisect
import math

from tuner.record.trial import Trial
from tuner.search.decision import Action, Decision
from tuner.search.stopping.rungs import Rungs
from tuner.space.spec import Spec

_QUORUM = 3  # a rung with fewer trials stops none


class Asha:
    def __init__(self, spec: Spec, rungs: Rungs) -> None:
        self._spec = spec
        self._rungs = rungs

    def decide(self, trial: Trial) -> Decision:
        if self._spec.asha is None:
            return Decision(Action.CONTINUE, "asha is off")
        if trial.is_baseline:
            return Decision(Action.CONTINUE, "the baseline is never pruned")
        decision = self._decide_by_place(trial, self._spec.asha.reduction_factor)
        if decision.goes_on and self._is_stuck_in_warmup(trial):
            return Decision(Action.STOP, "not improving in warmup, and behind")
        return decision

    def _decide_by_place(self, trial: Trial, reduction_factor: float) -> Decision:
        scores = self._rungs.scores[trial]
        if not scores:
            progress = self._rungs.progress_of(trial)[-1]
            return Decision(Action.CONTINUE, f"at a progress of {progress:.3g} it has reached no rung")
        rung = len(scores) - 1
        level = self._rungs.levels[rung]
        standing = self._rungs.standings[rung]
        place = bisect.bisect_left(standing, scores[rung]) + 1
        figures = f"place {place} of {len(standing)} at the rung of {level:.3g}"
        # The textbook judges a trial as it reaches a rung. Judging it again as the rung fills up
        # catches one that passed only because it came early.
        is_due = self._spec.warmup_aware or level > trial.epochs - 1
        is_behind = len(standing) >= _QUORUM and place > math.ceil(len(standing) / reduction_factor)
        return Decision(Action.STOP if is_due and is_behind else Action.CONTINUE, figures)

    def _is_stuck_in_warmup(self, trial: Trial) -> bool:
        """No better for a while, and behind where most others stood at the first rung."""
        if not self._rungs.levels or not self._rungs.is_in_warmup(trial):
            return False
        grace = max(2, math.ceil(self._rungs.levels[0]))
        first_rung = self._rungs.standings[0]
        if trial.epochs <= grace or len(first_rung) < _QUORUM - 1:
            return False
        bests = self._rungs.bests_of(trial)
        has_stalled = bests[-1] == bests[-1 - grace]
        median = first_rung[len(first_rung) // 2]
        return has_stalled and bests[-1] > median
