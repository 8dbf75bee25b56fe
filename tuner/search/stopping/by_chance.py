"""Successive halving in which the forecast decides how many pass.

A trial goes on if its chance of being the best, for each epoch that it has left, is worth as much as a new trial's.
If the early order tells nothing, all have the same chance and all go on. If it tells much, only the leaders do.
"""

import math
import statistics

from tuner.record.trial import Trial
from tuner.search.decision import Action, Decision
from tuner.search.stopping.forecast import Forecaster, Outlook
from tuner.search.stopping.rungs import QUORUM
from tuner.space.spec import AshaSettings, Spec

# A trial's worth, as a share of a new trial's.
PROMOTE_FROM = 0.9
_PAUSE_BELOW = 0.75
STOP_BELOW = 0.5  # if it cannot pause: a stop is for good, so it takes more evidence
_HOPELESS_BELOW = 0.02  # it is stopped although it could pause


class ChanceRule:
    def __init__(self, spec: Spec, settings: AshaSettings, forecaster: Forecaster) -> None:
        self._spec = spec
        self._strictness = settings.reduction_factor / 2
        self._forecaster = forecaster
        self._rungs = forecaster.rungs

    def decide(self, trial: Trial, can_pause: bool) -> Decision:
        decision = self._decide(trial, can_pause)
        if not decision.goes_on:  # worth a second look, with every other forecast up to date
            self._forecaster.refresh()
            decision = self._decide(trial, can_pause)
        if decision.goes_on and (reason := self._stuck_in_warmup(trial)):
            return Decision(Action.STOP, reason)
        return decision

    def _decide(self, trial: Trial, can_pause: bool) -> Decision:
        outlook = self._forecaster.outlook(trial)
        if outlook is None:
            return Decision(Action.CONTINUE, "it has reached no rung")
        worth = self._worth(outlook)
        figures = self._figures(trial, outlook)
        if can_pause:
            deserves_stop = worth < _HOPELESS_BELOW and self._rungs.is_finished.sum() >= 2
        else:
            deserves_stop = worth < STOP_BELOW
        if deserves_stop and outlook.level >= self._rungs.first_rung:
            return Decision(Action.STOP, figures)
        if can_pause and worth < _PAUSE_BELOW:
            return Decision(Action.PAUSE, figures)
        return Decision(Action.CONTINUE, figures)

    def appraise(self, paused: Trial) -> tuple[float, str]:
        """Its worth as things stand now, and the figures behind that."""
        self._forecaster.refresh()
        outlook = self._forecaster.outlook(paused)
        if outlook is None:
            return math.inf, "it has reached no rung"
        return self._worth(outlook), self._figures(paused, outlook)

    def _worth(self, outlook: Outlook) -> float:
        if outlook.is_leading or outlook.rivals + 1 < QUORUM:
            return math.inf
        share_left = 1 - outlook.level / self._spec.max_epochs
        # Its chance for each epoch still to be paid, over that of a new trial, which has its whole run to pay.
        return outlook.chance / share_left / outlook.usual_chance / self._strictness

    def _figures(self, trial: Trial, outlook: Outlook) -> str:
        value = self._spec.goal.cost  # turning a cost again gives the value back
        return (
            f"forecast {value(outlook.forecast):.4g} ± {outlook.deviation:.2g} against {value(outlook.to_beat):.4g}: "
            f"a chance of {outlook.chance:.1%}, where {outlook.usual_chance:.1%} is usual at the rung of "
            f"{outlook.level:.3g}{self._units(trial)}"
        )

    def _units(self, trial: Trial) -> str:
        """For figures that would be taken for values of the metric, and are not."""
        if not self._rungs.curves[trial].is_scored_by_loss():
            return ""
        return f"; {self._spec.goal.metric} is at its ceiling, so these figures are scores made from the loss"

    def _stuck_in_warmup(self, trial: Trial) -> str | None:
        """Such a trial makes so little progress that the rungs would catch it late."""
        curve = self._rungs.curves[trial]
        grace = max(2, math.ceil(self._rungs.first_rung))
        if not (curve.has_stalled_for(grace) and curve.is_in_warmup()):
            return None
        is_rival = self._rungs.rivals_of(self._rungs.rows[trial])
        costs = [cost for other, cost in self._rungs.costs_at_first_rung().items() if is_rival[self._rungs.rows[other]]]
        if len(costs) < QUORUM - 1:
            return None
        median_cost = statistics.median_high(costs)
        if curve.cost <= median_cost:
            return None
        median = self._spec.goal.cost(median_cost)
        units = self._units(trial)
        return f"no gain in {grace} epochs of warmup, and behind the first rung's median of {median:.4g}{units}"
