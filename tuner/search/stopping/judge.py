"""What becomes of a trial after a report or a fault. `Search` carries the verdict out."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tuner.errors import suggest
from tuner.rates import rate_in
from tuner.record.events import EndState
from tuner.record.trial import CUT_SHORT, ConfirmationTrial, Trial
from tuner.search.attempt_reports import AttemptReports
from tuner.search.crashes import CRASHED
from tuner.search.decision import Action, Decision
from tuner.search.stopping.progress import configured_peak
from tuner.search.stopping.pruner import Pruner
from tuner.space.spec import Spec

_EPOCHS_PAST_THE_END = 2  # one more is often a last evaluation, of the best checkpoint or of the test set
_CRASHES_TO_BLAME = 2


class Ending(NamedTuple):
    state: EndState
    reason: str
    blamed: bool = True
    by: str | None = None


class Judge:
    def __init__(self, spec: Spec, pruner: Pruner, say_once: Callable[[str], None]) -> None:
        self._spec = spec
        self._goal = spec.goal
        self._pruner = pruner
        self._say_once = say_once

    def after_epoch(self, trial: Trial, can_resume: bool, may_prune: bool = True) -> Ending | Decision:
        metric = self._goal.metric
        value = trial.reports[-1][metric]
        self._note_if_no_rate(trial)
        if not math.isfinite(value):
            return Ending("diverged", f"{metric} became {value} at epoch {trial.epochs}")
        if trial.epochs >= self._spec.max_epochs:
            return Decision(Action.CONTINUE, "that was its last epoch, and it runs on to its own end")
        if self._is_out_of_patience(trial):
            return Ending("converged", self._goal.patience_reason())
        if isinstance(trial, ConfirmationTrial):
            return Decision(Action.CONTINUE, "a confirmation is never pruned")
        if not may_prune:
            return Decision(Action.CONTINUE, "it is judged once it has saved")
        decision = self._pruner.decide(trial, can_pause=can_resume and trial.last_saved_epoch == trial.epochs)
        return Ending("pruned", decision.reason) if decision.action is Action.STOP else decision

    def _is_out_of_patience(self, trial: Trial) -> bool:
        if not self._goal.patience:
            return False
        return self._goal.out_of_patience(trial.reports, configured_peak(self._spec.trial_config(trial.params)))

    def _note_if_no_rate(self, trial: Trial) -> None:
        """Not after the first epoch, since a trainer may log its rate less often than it evaluates."""
        needs_rate = self._spec.warmup_aware and (self._spec.asha or self._spec.patience)
        if needs_rate and trial.epochs == 2 and all(rate_in(report) is None for report in trial.reports):
            self._say_once(
                "No learning rate is reported, so a long warmup or a late decay may count against a trial. "
                "Report it as learning_rate, or under a name such as train/lr."
            )

    def after_report_past_the_end(self, reports: AttemptReports) -> Ending | Decision:
        limit = f"max_epochs ({self._spec.max_epochs})"
        if len(reports.past_the_end) < _EPOCHS_PAST_THE_END:
            return Decision(Action.CONTINUE, f"a report past {limit} is ignored")
        return self._if_cut_short(reports) or Ending("completed", f"stopped {_EPOCHS_PAST_THE_END} epochs past {limit}")

    def _if_cut_short(self, reports: AttemptReports) -> Ending | None:
        sign = reports.sign_of_longer_training()
        reason = f"{CUT_SHORT} at max_epochs ({self._spec.max_epochs}): {sign}"
        return Ending("failed", reason, blamed=False) if sign else None

    def after_return(self, trial: Trial, reports: AttemptReports) -> Ending:
        if trial.reports:
            self._note_if_unreported(trial)
            return self._if_cut_short(reports) or Ending("completed", "")
        others = f"only {', '.join(trial.extras)}" if trial.extras else "nor anything else"
        return Ending("failed", f"never reported '{self._goal.metric}', {others}")

    def _note_if_unreported(self, trial: Trial) -> None:
        for name in self._spec.side_metrics:
            if trial.value is not None and trial.reported(name) is None:
                loss = "cannot win" if name in self._spec.constraints else "is not on the front"
                self._say_once(f"A trial did not report '{name}', and so {loss}. {suggest(name, trial.best_report)}")

    def after_timeout(self, trial: Trial, reports: AttemptReports) -> Ending:
        limit = f"trial_timeout ({self._spec.search.trial_timeout:g} s)"
        if trial.epochs >= self._spec.max_epochs:
            return self._if_cut_short(reports) or Ending("completed", f"ended by {limit} after its last epoch")
        return Ending("failed", f"timed out: no epoch within {limit}")

    def after_loss(self, trial: Trial, cause: str, crashed: bool) -> Ending | None:
        """None while it has retries left. Its config is blamed only if it crashed every time."""
        if trial.workers_lost < self._spec.search.retries:
            return None
        deaths = trial.workers_lost + 1
        if crashed and trial.crashes == trial.workers_lost and deaths >= _CRASHES_TO_BLAME:
            return Ending("failed", f"{CRASHED} {deaths} times: {cause}")
        return Ending("failed", f"lost {deaths} times: {cause}", blamed=False)
