"""Patience stops a trial whose metric has stopped improving (Prechelt, "Early Stopping, But When?", 1998)."""

from tuner.record.trial import Trial
from tuner.search.pruners.base import Action, Decision, Pruner
from tuner.space.keys import configured_peak
from tuner.space.spec import Spec


class PatiencePruner(Pruner):
    """This pruner compares a trial with no other, so a trial that it stops counts as a whole run."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._goal = spec.goal

    def prune(self, trial: Trial, can_pause: bool = False) -> Decision:
        if not self._goal.patience:
            return Decision(Action.CONTINUE, "patience is off")
        peak_rate = configured_peak(self._spec.trial_config(trial.params))
        if self._goal.out_of_patience(trial.reports, peak_rate):
            return Decision(Action.STOP, self._goal.patience_reason())
        return Decision(Action.CONTINUE, "it has patience left")
