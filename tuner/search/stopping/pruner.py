"""The stopping rule that a space asks for, and which paused trial goes on."""

from collections.abc import Sequence
from typing import NamedTuple

from tuner.record.trial import Trial
from tuner.search.aims import violation
from tuner.search.decision import Action, Decision
from tuner.search.stopping.by_chance import PROMOTE_FROM, STOP_BELOW, ChanceRule
from tuner.search.stopping.forecast import Forecaster
from tuner.search.stopping.side_values import SideForecast
from tuner.search.stopping.textbook import TextbookRule
from tuner.space.spec import AshaSettings, Spec

MOST_PAUSED = 8  # each holds up to two checkpoints


class _Appraisal(NamedTuple):
    trial: Trial
    worth: float
    figures: str


class Pruner:
    def __init__(self, spec: Spec, trials: Sequence[Trial], forecaster: Forecaster) -> None:
        """`trials` is the record's own list, which grows."""
        settings = spec.asha or AshaSettings()
        self._spec = spec
        self._trials = trials
        self._curves = forecaster.rungs.curves
        self._by_chance = ChanceRule(spec, settings, forecaster)
        self._textbook = TextbookRule(spec, settings, trials)

    def decide(self, trial: Trial, can_pause: bool) -> Decision:
        if self._spec.asha is None:
            return Decision(Action.CONTINUE, "asha is off")
        if trial.is_baseline:
            return Decision(Action.CONTINUE, "the baseline is never pruned")
        if self._curves[trial].is_at_its_end():
            return Decision(Action.CONTINUE, "that was the last epoch of its own run")
        if not self._spec.warmup_aware:
            return self._textbook.decide(trial)
        if violation(self._spec, trial) and (reason := SideForecast(self._trials).out_of_reach(self._spec, trial)):
            return Decision(Action.STOP, reason)
        return self._by_chance.decide(trial, can_pause)

    def promotable(self, has_alternative: bool) -> Trial | None:
        """The best paused trial, if it beats a new one. With none to start, it need only be worth keeping."""
        bar = PROMOTE_FROM if has_alternative else STOP_BELOW
        return next((trial for trial, worth, _ in self._paused_best_first() if worth >= bar), None)

    def paused_beyond(self, count: int) -> list[tuple[Trial, str]]:
        """All paused trials but the best `count`, each with its figures."""
        if sum(trial.state == "paused" for trial in self._trials) <= count:
            return []
        return [(trial, figures) for trial, _, figures in self._paused_best_first()[count:]]

    def _paused_best_first(self) -> list[_Appraisal]:
        paused = [trial for trial in self._trials if trial.state == "paused"]
        appraisals = [_Appraisal(trial, *self._by_chance.appraise(trial)) for trial in paused]
        return sorted(appraisals, key=lambda appraisal: -appraisal.worth)
