"""ASHA lets a fixed share of the trials pass each rung. `warmup_aware: false` selects it.

See Li and others, "A System for Massively Parallel Hyperparameter Tuning", 2020. This is the variant that stops trials
and never pauses them, as Ray Tune's is.
"""

import itertools
import math

from tuner.record.trial import Trial
from tuner.search.forecast.forecaster import Forecaster
from tuner.search.forecast.rungs import QUORUM, rung_levels
from tuner.search.pruners.base import Action, Decision, Pruner
from tuner.space.spec import AshaSettings, Spec


class AshaPruner(Pruner):
    def __init__(self, spec: Spec, settings: AshaSettings, forecaster: Forecaster) -> None:
        self._rungs = rung_levels(spec.max_epochs, settings)
        self._reduction_factor = settings.reduction_factor
        self._table = forecaster.rungs

    def prune(self, trial: Trial, can_pause: bool = False) -> Decision:
        just_reached = [rung for rung in self._rungs if trial.epochs - 1 < rung <= trial.epochs]
        if not just_reached or self._table.curves[trial].is_at_its_end():
            return Decision(Action.CONTINUE, "it is at no rung")
        rung = just_reached[-1]
        alike = itertools.compress(self._table.trials, self._table.rivals_of(trial))
        rivals = [other for other in alike if other.epochs >= rung and not (other.is_bad or other.is_past)]
        own_cost = self._table.curves[trial].cost_at(rung)
        place = 1 + sum(self._table.curves[other].cost_at(rung) < own_cost for other in rivals)
        is_behind = len(rivals) >= QUORUM and place > math.ceil(len(rivals) / self._reduction_factor)
        action = Action.STOP if is_behind else Action.CONTINUE
        return Decision(action, f"place {place} of {len(rivals)} at the rung of {rung:.3g}")
