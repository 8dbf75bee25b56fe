"""Asynchronous successive halving as it was published: a fixed share passes each rung, by epochs."""

import math
from collections.abc import Sequence

import numpy as np

from tuner.record.trial import Trial
from tuner.search.aims import standing
from tuner.search.decision import Action, Decision
from tuner.search.ranking import Score, early_score
from tuner.search.stopping.rungs import QUORUM, rung_levels
from tuner.space.spec import AshaSettings, Spec


class TextbookRule:
    def __init__(self, spec: Spec, settings: AshaSettings, trials: Sequence[Trial]) -> None:
        """`trials` is the record's own list, which grows."""
        self._levels = rung_levels(spec.max_epochs, settings)
        self._spec = spec
        self._reduction_factor = settings.reduction_factor
        self._trials = trials
        self._scores_of_ended: dict[tuple[Trial, float], Score] = {}

    def decide(self, trial: Trial) -> Decision:
        just_reached = [level for level in self._levels if trial.epochs - 1 < level <= trial.epochs]
        if not just_reached:
            return Decision(Action.CONTINUE, "it is between rungs")
        level = just_reached[-1]
        rivals = [other for other in self._trials if other.epochs >= level and not other.is_bad]
        if self._spec.side_metrics:
            own_standing = standing(self._spec, trial)
            rivals = [other for other in rivals if standing(self._spec, other).is_rival_of(own_standing)]
        scores = [self._score(other, level) for other in rivals]
        own = self._score(trial, level)
        place = 1 + sum(score < own for score in scores)
        is_behind = len(scores) >= QUORUM and place > math.ceil(len(scores) / self._reduction_factor)
        action = Action.STOP if is_behind else Action.CONTINUE
        return Decision(action, f"place {place} of {len(scores)} at the rung of {level:.3g}")

    def _score(self, trial: Trial, level: float) -> Score:
        if not trial.has_ended:
            return _score_at(trial, level)
        if (trial, level) not in self._scores_of_ended:
            self._scores_of_ended[trial, level] = _score_at(trial, level)
        return self._scores_of_ended[trial, level]


def _score_at(trial: Trial, level: float) -> Score:
    """Its best so far, on a straight line between the epochs on either side of the level."""
    scores = [early_score(trial.goal, report) for report in trial.reports[: math.ceil(level)]]
    before = min(scores[: max(1, math.floor(level))])
    share = level - math.floor(level)
    return Score(*(float(np.interp(share, [0, 1], ends)) for ends in zip(before, min(scores), strict=True)))
