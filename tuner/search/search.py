"""The search as a state machine: it hands out trials, takes their reports, and answers each with a decision."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from tuner.curves import find_key, plain_name
from tuner.record.events import Ended, EndState, Lost, Noted, Reported, Requeued, Restarted, Started, TrialId
from tuner.record.record import Record
from tuner.record.trial import ConfirmationTrial, Trial
from tuner.search import confirm
from tuner.search.budget import Budget
from tuner.search.decision import Action, Decision
from tuner.search.sampling.proposer import Proposer
from tuner.search.stopping.asha import Asha
from tuner.search.stopping.rungs import Rungs
from tuner.space.spec import Spec


class Search:
    def __init__(
        self,
        spec: Spec,
        record: Record,
        warm_start: Sequence[Trial] = (),
        is_stored: Callable[[str], bool] = lambda checkpoint: True,
    ) -> None:
        """Go on from what the record holds. `warm_start` are an earlier search's trials, for the sampler alone."""
        self.spec = spec
        self.record = record
        self.goal = spec.goal
        self.is_over = False
        """Set by `next` once no trial is running and none will start."""
        self.budget = Budget(spec, record)
        self.rungs = Rungs(spec)
        self.proposer = Proposer(spec, self.rungs, warm_start)
        self._asha = Asha(spec, self.rungs)
        self._is_stored = is_stored
        self._running: set[Trial] = set()
        self._is_space_used_up = False

        self._requeue_if_all_failed()
        for trial in record.trials:
            self.rungs.update(trial)
            self.proposer.add(trial)
        for trial in record.by_id.values():
            if trial.state == "cut off" and trial.reports:  # perhaps before the decision on its last report
                self._decide(trial)
        self._waiting = deque(trial for trial in record.by_id.values() if trial.state == "cut off")

    def _requeue_if_all_failed(self) -> None:
        """The function may have been mended since."""
        ended = [trial for trial in self.record.trials if trial.has_ended]
        if all(trial.state == "failed" for trial in ended):
            for trial in ended:
                self.record.add(Requeued(trial.id, epoch=0, cause="every trial had failed"))

    def has_work(self) -> bool:
        return bool(self._waiting or self._may_start() or confirm.missing_trials(self.spec, self.record))

    def next(self) -> Trial | None:
        """A trial to run now, from the checkpoint of its last epoch if it has epochs."""
        trial = self._resume_waiting() or self._start_trial() or self._start_confirmation()
        if trial:
            self._running.add(trial)
        self.is_over = not self._running
        return trial

    def _resume_waiting(self) -> Trial | None:
        if not self._waiting:
            return None
        trial = self._waiting.popleft()
        stored = [epoch for epoch, name in trial.checkpoints.items() if self._is_stored(name)]
        self.rewind(trial, max(stored, default=0))
        return trial

    def _may_start(self) -> bool:
        return not self._is_space_used_up and self.budget.allows_new_trial()

    def _start_trial(self) -> Trial | None:
        if not self._may_start():
            return None
        number = len(self.record.trials)
        baseline = self.spec.baseline if number == 0 else None
        params = baseline or self.proposer.propose()
        if params is None:
            self._is_space_used_up = True
            return None
        trial = self.record.add(Started(TrialId(number), params, baseline=baseline is not None))
        self.proposer.add(trial)
        return trial

    def _start_confirmation(self) -> Trial | None:
        """Only once the search itself has ended, as any trial might yet be among the top."""
        if not all(isinstance(trial, ConfirmationTrial) for trial in self._running):
            return None
        for original, seed in confirm.missing_trials(self.spec, self.record):
            return self.record.add(Started(TrialId(original.number, seed), original.params, original.is_baseline))
        return None

    def report(self, trial: Trial, metrics: Mapping[str, float], checkpoint: str | None = None) -> Decision:
        """Take a report. One without the metric is kept, but is no epoch."""
        key = find_key(self.goal.metric, metrics)
        if key is None:
            # Some trainers save just after the epoch's report.
            lacks_checkpoint = trial.epochs > 0 and trial.epochs not in trial.checkpoints
            self.record.add(Noted(trial.id, dict(metrics), checkpoint if lacks_checkpoint else None))
            return Decision(Action.CONTINUE, f"a report without {self.goal.metric} is no epoch")
        if trial.epochs >= self.spec.max_epochs:
            return Decision(Action.CONTINUE, f"a report past max_epochs ({self.spec.max_epochs}) is ignored")
        # Trainers log the rate and the norm with the training loss, apart from their evaluations.
        carried = {k: v for k, v in trial.extras.items() if plain_name(k) in ("learning_rate", "grad_norm")}
        values = carried | dict(metrics) | {self.goal.metric: metrics[key]}
        self.record.add(Reported(trial.id, trial.epochs + 1, values, checkpoint))
        return self._decide(trial)

    def _decide(self, trial: Trial) -> Decision:
        value = trial.reports[-1][self.goal.metric]
        if not math.isfinite(value):
            return self._end(trial, "diverged", f"{self.goal.metric} became {value} at epoch {trial.epochs}")
        self._update_rungs(trial)
        if trial.epochs >= self.spec.max_epochs:
            return Decision(Action.CONTINUE, "that was its last epoch, and it runs on to its own end")
        if self.goal.out_of_patience(trial.reports):
            return self._end(trial, "converged", self.goal.patience_reason())
        if isinstance(trial, ConfirmationTrial):
            return Decision(Action.CONTINUE, "a confirmation is never pruned")
        decision = self._asha.decide(trial)
        return decision if decision.goes_on else self._end(trial, "pruned", decision.reason)

    def finish(self, trial: Trial) -> Decision:
        """The trial's function returned."""
        if trial.reports:
            return self._end(trial, "completed", "")
        others = f"only {', '.join(trial.extras)}" if trial.extras else "nor anything else"
        return self.fail(trial, f"never reported '{self.goal.metric}', {others}")

    def fail(self, trial: Trial, reason: str) -> Decision:
        return self._end(trial, "failed", reason)

    def time_out(self, trial: Trial) -> Decision:
        limit = f"trial_timeout ({self.spec.search.trial_timeout:g} s)"
        if trial.epochs >= self.spec.max_epochs:
            return self._end(trial, "completed", f"ended by {limit} after its last epoch")
        return self.fail(trial, f"timed out: no epoch within {limit}")

    def lose(self, trial: Trial, cause: str) -> Decision:
        """The trial's worker or node died. It is tried again, and its config is not blamed."""
        if trial.workers_lost >= self.spec.search.retries:
            return self._end(trial, "failed", f"lost {trial.workers_lost + 1} times: {cause}", blamed=False)
        self.record.add(Lost(trial.id, cause))
        self._running.remove(trial)
        self._waiting.append(trial)
        return Decision(Action.STOP, "will be retried")

    def rewind(self, trial: Trial, epoch: int) -> Decision:
        """The trial goes on from this epoch, and what it reported later is void."""
        self.record.add(Restarted(trial.id, epoch))
        self._update_rungs(trial)
        return Decision(Action.CONTINUE, f"it goes on from epoch {epoch}")

    def _end(self, trial: Trial, state: EndState, reason: str, blamed: bool = True) -> Decision:
        self.record.add(Ended(trial.id, state, reason, blamed))
        self.budget.count_ending(trial)
        self._running.discard(trial)
        self._update_rungs(trial)
        return Decision(Action.STOP, f"{state} {reason}".strip())

    def _update_rungs(self, trial: Trial) -> None:
        if not isinstance(trial, ConfirmationTrial):
            self.rungs.update(trial)
