"""The default pruner is successive halving in which a forecast decides how many trials pass.

A trial goes on if its chance of being the best, for each epoch that it has left, is worth as much as a new trial's.
If the early order tells nothing, all have the same chance and all go on. If it tells much, only the leaders do.

It joins the rungs and promotions of ASHA (Li and others, 2020) to stopping by a forecast of the learning curve (Domhan,
Springenberg and Hutter, 2015), and pauses doubtful trials as Freeze-Thaw does (Swersky, Snoek and Adams, 2014).
"""

import math
import statistics

import numpy as np

from tuner.rates import rate_in
from tuner.record.trial import Trial
from tuner.search.constraints import violation
from tuner.search.forecast.forecaster import Forecast, Forecaster
from tuner.search.forecast.rungs import QUORUM
from tuner.search.forecast.side_values import SideForecast
from tuner.search.pruners.base import Action, Decision, PausingPruner
from tuner.space.spec import AshaSettings, Spec

# A trial's worth is its chance of ending best for each epoch that it has left, as a share of a new trial's.
_PROMOTE_FROM = 0.9
_PAUSE_BELOW = 0.75
_STOP_BELOW = 0.5  # if it cannot pause: a stop is for good, so it takes more evidence
_HOPELESS_BELOW = 0.02  # it is stopped although it could pause
_TELLING = 0.4  # the spread of the trials at a rung, as a share of what whole runs gained after it
_DECAYED = 0.25  # of the peak rate
MOST_PAUSED = 8  # each holds up to two checkpoints


class ForecastPruner(PausingPruner):
    def __init__(self, spec: Spec, settings: AshaSettings, forecaster: Forecaster) -> None:
        self._spec = spec
        self._strictness = settings.reduction_factor / 2
        self._forecaster = forecaster
        self._rungs = forecaster.rungs

    def prune(self, trial: Trial, can_pause: bool = False) -> Decision:
        """Stop or pause a trial that is worth too little, cannot meet the constraints, or is stuck in warmup."""
        if self._rungs.curves[trial].is_at_its_end():
            return Decision(Action.CONTINUE, "that was the last epoch of its own run")
        if violation(self._spec, trial) and (
            reason := SideForecast(self._rungs.trials).out_of_reach(self._spec, trial)
        ):
            return Decision(Action.STOP, reason)
        decision = self._decide(trial, can_pause)
        if not decision.goes_on:  # that is worth checking with every other forecast up to date
            self._forecaster.refresh()
            decision = self._decide(trial, can_pause)
        if decision.goes_on and (reason := self._stuck_in_warmup(trial)):
            return Decision(Action.STOP, reason)
        return decision

    def can_tell_apart(self, trial: Trial) -> bool:
        """Say whether the trial has reached a rung, and the trials differ there by enough to choose between them.

        They do not if most of a run's gain comes later. Nor do they if the rate decays to near 0: a high rate then
        leads early by its speed alone, which is the short-horizon bias (Wu, Ren, Liao and Grosse, 2018).
        """
        forecast = self._forecaster.forecast(trial)
        rungs = self._rungs
        if forecast is None or forecast.level < rungs.first_rung or any(map(_has_decayed, rungs.trials)):
            return False
        column = rungs.reached[rungs.rows[trial]]
        is_there = (rungs.reached >= column) & np.isfinite(rungs.costs[:, column])
        later_gains = (rungs.costs[:, column] - rungs.best_costs)[is_there & rungs.is_finished]
        return not len(later_gains) or bool(np.ptp(rungs.costs[is_there, column]) >= _TELLING * np.median(later_gains))

    def trials_to_promote(self, can_start_another: bool) -> list[Trial]:
        """Return the paused trials that beat a new one, best first. With none to start, less will do."""
        bar = _PROMOTE_FROM if can_start_another else _STOP_BELOW
        return [trial for trial, worth in self._paused_best_first().items() if worth >= bar]

    def paused_beyond(self, count: int) -> list[tuple[Trial, str]]:
        if sum(trial.state == "paused" for trial in self._rungs.trials) <= count:
            return []
        trials = list(self._paused_best_first())[count:]
        return [(trial, self._reason(trial, self._forecaster.forecast(trial))) for trial in trials]

    def _paused_best_first(self) -> dict[Trial, float]:
        worths = {}
        for trial in self._rungs.trials:
            if trial.state == "paused":
                self._forecaster.refresh()
                forecast = self._forecaster.forecast(trial)
                worths[trial] = math.inf if forecast is None else self._worth(forecast)
        return dict(sorted(worths.items(), key=lambda item: -item[1]))

    def _decide(self, trial: Trial, can_pause: bool) -> Decision:
        forecast = self._forecaster.forecast(trial)
        if forecast is None:
            return Decision(Action.CONTINUE, "it has reached no rung")
        worth = self._worth(forecast)
        if can_pause:
            deserves_stop = worth < _HOPELESS_BELOW and self._rungs.is_finished.sum() >= 2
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

    def _worth(self, forecast: Forecast) -> float:
        if forecast.is_leading or forecast.rivals + 1 < QUORUM:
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

    def _stuck_in_warmup(self, trial: Trial) -> str | None:
        """Return the reason to stop a trial that has stalled in warmup, or None.

        Such a trial makes so little progress that the rungs would catch it late.
        """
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
        return f"no gain in {grace} epochs of warmup, and behind where half of the trials were early on"


def _has_decayed(trial: Trial) -> bool:
    rates = [rate for rate in map(rate_in, trial.reports) if rate is not None] if trial.is_finished else []
    return bool(rates) and rates[-1] < _DECAYED * max(rates)
