"""The default pruner is successive halving in which a forecast decides how many trials pass.

A trial goes on if its chance of being the best, for each epoch that it has left, is worth as much as a new trial's.
If the early order tells nothing, all have the same chance and all go on. If it tells much, only the leaders do.

It joins the rungs and promotions of ASHA (Li and others, 2020) to stopping by a forecast of the learning curve (Domhan,
Springenberg and Hutter, 2015), and pauses doubtful trials as Freeze-Thaw does (Swersky, Snoek and Adams, 2014).
"""

import numpy as np

from tuner.rates import rate_in
from tuner.record.trial import Trial
from tuner.search.forecast.forecaster import Forecaster
from tuner.search.forecast.rungs import QUORUM
from tuner.search.forecast.side_values import out_of_reach
from tuner.search.pruners.base import Action, Decision, Pruner
from tuner.space.keys import is_a_warmup
from tuner.space.spec import AshaSettings, Spec

# A trial's priority is its chance of ending best for each epoch that it has left, as a share of a new trial's.
_PAUSE_BELOW = 0.75  # it is promoted from 1, so that it does not come and go
_STOP_BELOW = 0.5  # if it cannot pause: a stop is for good, so it takes more evidence
_DECAYED = 0.25  # of the peak rate
_UNSEEN_LAG = 3  # a trial whose warmup cannot be seen may take this many times the leader's epochs


class ForecastPruner(Pruner):
    def __init__(self, spec: Spec, settings: AshaSettings, forecaster: Forecaster) -> None:
        self._spec = spec
        self._strictness = settings.reduction_factor / 2
        self._forecaster = forecaster
        self._rungs = forecaster.rungs

    def prune(self, trial: Trial, can_pause: bool = False) -> Decision:
        """Stop or pause a trial that has too little chance, or cannot meet the constraints."""
        if self._rungs.curves[trial].is_at_its_end():
            return Decision(Action.CONTINUE, "that was the last epoch of its own run")
        if reason := out_of_reach(self._spec, self._rungs.trials, trial):
            return Decision(Action.STOP, reason)
        if can_pause:
            return self._decide(trial, _PAUSE_BELOW, Action.PAUSE)
        return self._decide(trial, _STOP_BELOW if self._is_at_a_rung(trial) else 0, Action.STOP)

    def review(self, trial: Trial, can_start_another: bool) -> Decision:
        return self._decide(trial, 1 if can_start_another else _STOP_BELOW, Action.STOP)

    def best_first(self, paused: list[Trial]) -> list[Trial]:
        costs, _ = self._forecaster.forecasts()
        return sorted(paused, key=lambda trial: np.nan_to_num(costs[self._rungs.rows[trial]], nan=-np.inf))

    def can_tell_apart(self, trial: Trial) -> bool:
        """Whether the trial has reached a rung, unless the rate decays to near 0.

        A high rate then leads early by its speed alone: the short-horizon bias (Wu, Ren, Liao and Grosse, 2018).
        """
        if self._is_warmup_unseen(trial):
            return False
        return self._is_at_a_rung(trial) and not any(map(_has_decayed, self._rungs.trials))

    def _is_warmup_unseen(self, trial: Trial) -> bool:
        """Whether trials differ in their warmup and report no rate, so that a slow start looks like a poor config."""
        return any(map(is_a_warmup, self._spec.space)) and not self._rungs.curves[trial].rates()

    def _may_only_lag(self, trial: Trial) -> bool:
        """Whether an unseen warmup could explain how far the trial is behind the leader."""
        if not self._is_warmup_unseen(trial):
            return False
        leader = self._rungs.trials[self._rungs.table["best_cost"].argmin()]
        epoch = trial.epochs / _UNSEEN_LAG
        return epoch < 1 or self._rungs.curves[trial].cost <= self._rungs.curves[leader].cost_at(epoch)

    def _is_at_a_rung(self, trial: Trial) -> bool:
        column = self._rungs.table["reached"][self._rungs.rows[trial]]
        return bool(column >= 0 and self._rungs.levels[column] >= self._rungs.first_rung)

    def _decide(self, trial: Trial, least_priority: float, otherwise: Action) -> Decision:
        forecast = self._forecaster.forecast(trial)
        if forecast is None:
            return Decision(Action.CONTINUE, "it has reached no rung")
        if self._may_only_lag(trial):
            return Decision(Action.CONTINUE, "it reports no learning rate, and a longer warmup could explain its curve")
        share_left = 1 - forecast.level / self._spec.max_epochs
        priority = forecast.chance / share_left / forecast.usual_chance / self._strictness
        goes_on = priority >= least_priority or forecast.is_leading or forecast.rivals + 1 < QUORUM
        metric, goal = self._spec.metric, self._spec.goal  # turning a cost again gives the value back
        words = f"forecast {goal.cost(forecast.cost):.4g} ± {forecast.deviation:.2g}"
        when = f"after {trial.epoch_name} {trial.epochs}"
        if self._rungs.curves[trial].is_scored_by_loss():  # its forecast is no value of the metric
            words = f"its {metric} has not begun to move {when}, so it is judged by its loss"
        elif not goes_on:
            words = f"{when}, unlikely to beat {metric} {goal.cost(forecast.to_beat):.4g}: {words}"
        details = (
            f"its chance of ending best is {forecast.chance:.1%}, and a new trial's is {forecast.usual_chance:.1%}, "
            f"at the rung of {forecast.level:.3g}"
        )
        return Decision(Action.CONTINUE if goes_on else otherwise, words, details)


def _has_decayed(trial: Trial) -> bool:
    rates = [rate for rate in map(rate_in, trial.reports) if rate is not None] if trial.is_finished else []
    return bool(rates) and rates[-1] < _DECAYED * max(rates)
