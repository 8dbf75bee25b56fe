"""The default pruner is successive halving in which a forecast decides how many trials pass.

A trial goes on if its chance of being the best, for each epoch that it has left, is worth as much as a new trial's.
If the early order tells nothing, all have the same chance and all go on. If it tells much, only the leaders do.

It joins the rungs and promotions of ASHA (Li and others, 2020) to stopping by a forecast of the learning curve (Domhan,
Springenberg and Hutter, 2015), and pauses doubtful trials as Freeze-Thaw does (Swersky, Snoek and Adams, 2014).
"""

import math

import numpy as np

from tuner.rates import rate_in
from tuner.record.trial import Trial
from tuner.search.forecast.forecaster import Forecast, Forecaster
from tuner.search.forecast.rungs import QUORUM
from tuner.search.forecast.side_values import SideForecast
from tuner.search.pruners.base import Action, Decision, Pruner
from tuner.search.ranking import violation
from tuner.space.spec import AshaSettings, Spec

# A trial's worth is its chance of ending best for each epoch that it has left, as a share of a new trial's.
_PROMOTE_FROM = 0.9
_PAUSE_BELOW = 0.75
_STOP_BELOW = 0.5  # if it cannot pause: a stop is for good, so it takes more evidence
_HOPELESS_BELOW = 0.02  # it is stopped although it could pause
_DECAYED = 0.25  # of the peak rate


class ForecastPruner(Pruner):
    def __init__(self, spec: Spec, settings: AshaSettings, forecaster: Forecaster) -> None:
        self._spec = spec
        self._strictness = settings.reduction_factor / 2
        self._forecaster = forecaster
        self._rungs = forecaster.rungs

    def prune(self, trial: Trial, can_pause: bool = False) -> Decision:
        """Stop or pause a trial that is worth too little or cannot meet the constraints."""
        if self._rungs.curves[trial].is_at_its_end():
            return Decision(Action.CONTINUE, "that was the last epoch of its own run")
        if violation(self._spec, trial) and (
            reason := SideForecast(self._rungs.trials).out_of_reach(self._spec, trial)
        ):
            return Decision(Action.STOP, reason)
        return self._decide(trial, can_pause)

    def can_tell_apart(self, trial: Trial) -> bool:
        """Whether the trial has reached a rung, unless the rate decays to near 0.

        A high rate then leads early by its speed alone: the short-horizon bias (Wu, Ren, Liao and Grosse, 2018).
        """
        forecast = self._forecaster.forecast(trial)
        is_at_a_rung = forecast is not None and forecast.level >= self._rungs.first_rung
        return is_at_a_rung and not any(map(_has_decayed, self._rungs.trials))

    def best_first(self, paused: list[Trial]) -> list[Trial]:
        costs, _ = self._forecaster.forecasts()
        return sorted(paused, key=lambda trial: np.nan_to_num(costs[self._rungs.rows[trial]], nan=-np.inf))

    def review(self, trial: Trial, can_start_another: bool) -> Decision:
        forecast = self._forecaster.forecast(trial)
        is_worth_it = self._worth(forecast) >= (_PROMOTE_FROM if can_start_another else _STOP_BELOW)
        return Decision(Action.CONTINUE if is_worth_it else Action.STOP, self._reason(trial, forecast))

    def _decide(self, trial: Trial, can_pause: bool) -> Decision:
        forecast = self._forecaster.forecast(trial)
        if forecast is None:
            return Decision(Action.CONTINUE, "it has reached no rung")
        worth = self._worth(forecast)
        if can_pause:
            deserves_stop = worth < _HOPELESS_BELOW and self._rungs.table["is_finished"].sum() >= 2
        else:
            deserves_stop = worth < _STOP_BELOW
        details = (
            f"its chance of ending best is {forecast.chance:.1%}, and a new trial's is {forecast.usual_chance:.1%}, "
            f"at the rung of {forecast.level:.3g}"
        )
        if deserves_stop and forecast.level >= self._rungs.first_rung:
            return Decision(Action.STOP, self._reason(trial, forecast), details)
        if can_pause and worth < _PAUSE_BELOW:
            return Decision(Action.PAUSE, self._reason(trial, forecast), details)
        return Decision(Action.CONTINUE, self._forecast_in_words(trial, forecast), details)

    def _worth(self, forecast: Forecast | None) -> float:
        if forecast is None or forecast.is_leading or forecast.rivals + 1 < QUORUM:
            return math.inf
        share_left = 1 - forecast.level / self._spec.max_epochs
        # Its chance for each epoch still to be paid, over that of a new trial, which has its whole run to pay.
        return forecast.chance / share_left / forecast.usual_chance / self._strictness

    def _reason(self, trial: Trial, forecast: Forecast | None) -> str:
        metric = self._spec.metric
        if forecast is None:
            return "it has not trained for long enough to be compared"
        if self._rungs.curves[trial].is_scored_by_loss():
            return f"its {metric} has not begun to move after epoch {trial.epochs}, and its loss is behind"
        to_beat = self._spec.goal.cost(forecast.to_beat)  # turning a cost again gives the value back
        words = self._forecast_in_words(trial, forecast)
        return f"after epoch {trial.epochs}, unlikely to beat {metric} {to_beat:.4g}: {words}"

    def _forecast_in_words(self, trial: Trial, forecast: Forecast) -> str:
        if self._rungs.curves[trial].is_scored_by_loss():  # its forecast is no value of the metric
            return f"its {self._spec.metric} has not begun to move, so it is judged by its loss"
        return f"forecast {self._spec.goal.cost(forecast.cost):.4g} ± {forecast.deviation:.2g}"


def _has_decayed(trial: Trial) -> bool:
    rates = [rate for rate in map(rate_in, trial.reports) if rate is not None] if trial.is_finished else []
    return bool(rates) and rates[-1] < _DECAYED * max(rates)
