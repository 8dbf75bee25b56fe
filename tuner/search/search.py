"""The search as a state machine: it hands out trials, takes their reports, and answers each with a decision."""

import functools
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tuner.curves import find_key, lookup, plain_name
from tuner.rates import is_rate
from tuner.record.events import Ended, Finished, Lost, Noted, Paused, Reported, Requeued, Restarted, Started, TrialId
from tuner.record.record import Record
from tuner.record.trial import ConfirmationTrial, Trial
from tuner.search import confirm, pending
from tuner.search.attempt_reports import AttemptReports, Save
from tuner.search.budget import Budget
from tuner.search.decision import Action, Decision
from tuner.search.sampling.proposer import Proposer
from tuner.search.stopping.forecast import Forecaster
from tuner.search.stopping.judge import Ending, Judge
from tuner.search.stopping.pruner import MOST_PAUSED, Pruner
from tuner.space.spec import Spec

_STRAY_SAVE = (
    "A checkpoint came between two epochs, and cannot be told to be the model of either, so it is not kept. "
    "Give it to the same tuner.report as the metric."
)


class Search:
    def __init__(
        self,
        spec: Spec,
        record: Record,
        warm_start: Sequence[Trial] = (),
        is_stored: Callable[[str], bool] = lambda checkpoint: True,
        say: Callable[[str], None] = lambda note: None,
    ) -> None:
        """Go on from what the record holds. `warm_start` are an earlier search's trials, for the sampler alone."""
        self.spec = spec
        self.record = record
        self.goal = spec.goal
        self.is_over = False
        """Set by `next` once no trial is running and none will start."""
        self._is_stored = is_stored
        self._running: set[Trial] = set()
        self._is_space_used_up = False
        self._saves_late = False
        """Whether a trial has sent a checkpoint after its epoch's report."""
        self._warm_start = warm_start
        self._say_once = functools.cache(say)
        self._notes: dict[str, str] = {}
        self._attempts: dict[Trial, AttemptReports] = {}

        self._requeue_if_all_failed()
        self.budget = Budget(spec, record)
        self._learn_from_record()
        self._judge_cut_off_trials()
        self._waiting = deque(trial for trial in record.by_id.values() if trial.state == "cut off")

    def _judge_cut_off_trials(self) -> None:
        """The last driver may have gone before the decision on a trial's last report."""
        for trial in self.record.by_id.values():
            if trial.state == "cut off" and trial.reports:
                # The record does not say whether one with checkpoints could pause, so it is pruned at its next report.
                verdict = self._judge.after_epoch(trial, can_resume=False, may_prune=not trial.checkpoints)
                self._carry_out(trial, verdict)

    def _learn_from_record(self) -> None:
        trials = self.record.trials
        self.forecaster = Forecaster(self.spec, trials)
        self.proposer = Proposer(self.spec, self.forecaster, self._warm_start)
        self._pruner = Pruner(self.spec, trials, self.forecaster)
        self._judge = Judge(self.spec, self._pruner, self._say_once)
        self._is_space_used_up = False
        for trial in trials:
            self.proposer.add(trial)

    def adopt(self, spec: Spec) -> None:
        """Go on with another budget, concurrency or range."""
        has_new_ranges = spec.space != self.spec.space
        self.spec = spec
        self.budget.spec = spec
        if has_new_ranges:
            self._learn_from_record()

    def _requeue_if_all_failed(self) -> None:
        """The function may have been mended since."""
        ended = [trial for trial in self.record.trials if trial.has_ended]
        if all(trial.state == "failed" for trial in ended):
            for trial in ended:
                self.record.add(Requeued(trial.id, epoch=0, cause="every trial had failed"))

    def redo_runs_that_ignored_their_seed(self) -> None:
        """Call it when the code has changed, as it may use the seed now."""
        evidence = confirm.conclude(self.spec, self.record)
        if self.spec.confirm and evidence and evidence.is_seed_ignored:
            self.requeue(dict.fromkeys(self.record.confirmations, 0), cause="the code may use the seed now")

    def has_work(self) -> bool:
        """Whether it needs a worker."""
        if self._waiting or self._added() or self._may_start() or self._promotable():
            return True
        self._prune_paused(keep=0)
        return bool(confirm.missing_trials(self.spec, self.record))

    def close(self) -> None:
        """There is no work left. If someone had asked it to finish, that is done."""
        if self.record.is_finishing:
            self.record.steer(Finished())

    def next(self) -> Trial | None:
        """A trial to run now, from the checkpoint of its last epoch if it has epochs."""
        trial = self._start_added() or self._resume_waiting() or self._promote() or self._start_trial()
        if trial is None:  # the space may just have proved to be used up, which lowers the bar for promotion
            trial = self._promote() or self._start_confirmation()
        if trial:
            self._running.add(trial)
            self._attempts[trial] = AttemptReports(self.spec, trial)
        self.is_over = not self._running
        return trial

    def _resume_waiting(self) -> Trial | None:
        return self._resume(self._waiting.popleft()) if self._waiting else None

    def _promote(self) -> Trial | None:
        trial = self._promotable()
        return self._resume(trial) if trial else None

    def _promotable(self) -> Trial | None:
        if not self.budget.allows_promotion():
            return None
        return self._pruner.promotable(has_alternative=self._may_start())

    def _resume(self, trial: Trial) -> Trial:
        stored = [epoch for epoch, name in trial.checkpoints.items() if self._is_stored(name)]
        self._restart(trial, max(stored, default=0))
        return trial

    def _prune_paused(self, keep: int) -> None:
        for trial, figures in self._pruner.paused_beyond(keep):
            self._end(trial, Ending("pruned", figures))

    def _may_start(self) -> bool:
        return not self._is_space_used_up and self.budget.allows_new_trial()

    def _added(self) -> list[pending.PendingConfig]:
        """Someone asked for these, so the budget does not hold them back. The baseline still comes first."""
        awaits_baseline = not self.record.trials and self.spec.baseline
        return [] if self.record.is_finishing or awaits_baseline else pending.added(self.record)

    def _start_added(self) -> Trial | None:
        added = self._added()
        return self._start_pending(added[0]) if added else None

    def _start_trial(self) -> Trial | None:
        if not self._may_start():
            return None
        if not self.record.trials and (baseline := self.spec.baseline):
            return self._start(baseline, is_baseline=True)
        if enqueued := self._enqueued():
            return self._start_pending(enqueued[0])
        params = self.proposer.propose()
        self._is_space_used_up = params is None
        return self._start(params) if params else None

    def _enqueued(self) -> list[pending.PendingConfig]:
        """Without a whole config that has been tried, as the baseline may be."""
        return [
            config
            for config in pending.enqueued(self.spec, self.record)
            if self.spec.conditions.missing(config.params) or self.proposer.is_new(config.params)
        ]

    def _start_pending(self, config: pending.PendingConfig) -> Trial:
        return self._start(self.proposer.complete(config.params), chosen=config.id)

    def _start(self, params: dict[str, Any], is_baseline: bool = False, chosen: str | None = None) -> Trial:
        trial = self.record.add(Started(TrialId(len(self.record.trials)), params, is_baseline, chosen))
        self.forecaster.update(trial)
        self.proposer.add(trial)
        return trial

    def _start_confirmation(self) -> Trial | None:
        """Only once the search itself has ended, as any trial might yet be among the top."""
        if not all(isinstance(trial, ConfirmationTrial) for trial in self._running):
            return None
        self._prune_paused(keep=0)
        missing = confirm.missing_trials(self.spec, self.record)
        if not missing:
            return None
        if round_ := confirm.next_round(self.spec, self.record):
            self.record.add_round(round_)
        original, seed = missing[0]
        return self.record.add(Started(TrialId(original.number, seed), original.params, original.is_baseline))

    def report(
        self,
        trial: Trial,
        metrics: Mapping[str, float],
        checkpoint: str | None = None,
        can_resume: bool = True,
        seconds: float = 0,
    ) -> Decision:
        """Take a report. One without the metric is kept, but is no epoch.

        `can_resume` is false of a function that would start over after a pause, whatever it has saved.
        `seconds` is how long the training has worked since its last report.
        """
        attempt = self._attempts[trial]
        key = find_key(self.goal.metric, metrics)
        if key is None:
            return self._report_without_metric(trial, metrics, checkpoint, can_resume, seconds)
        values = self._carried_over(trial, metrics) | dict(metrics) | {self.goal.metric: metrics[key]}
        if repeated := attempt.repeated_epoch(metrics):
            self._restart(trial, repeated - 1)
        if trial.epochs >= self.spec.max_epochs:
            attempt.past_the_end.append(values)
            return self._carry_out(trial, self._judge.after_report_past_the_end(attempt))
        had_save = attempt.waiting is not None
        checkpoint = attempt.add_epoch(metrics, checkpoint, seconds)
        if had_save and checkpoint is None:
            self.note("stray save", _STRAY_SAVE)
        self.record.add(Reported(trial.id, trial.epochs + 1, values, checkpoint))
        self._track(trial)
        saved_last_time = trial.last_saved_epoch == trial.epochs - 1
        awaits_save = can_resume and self._saves_late and saved_last_time
        return self._carry_out(trial, self._judge.after_epoch(trial, can_resume, may_prune=not awaits_save))

    def _report_without_metric(
        self, trial: Trial, metrics: Mapping[str, float], checkpoint: str | None, can_resume: bool, seconds: float
    ) -> Decision:
        attempt = self._attempts[trial]
        is_late_save = False
        if checkpoint and not attempt.past_the_end:
            is_late_save = attempt.add_save(Save(checkpoint, dict(metrics)), seconds)
        self.record.add(Noted(trial.id, dict(metrics), checkpoint if is_late_save else None))
        if not is_late_save:
            return Decision(Action.CONTINUE, f"a report without {self.goal.metric} is no epoch")
        self._saves_late = True
        return self._carry_out(trial, self._judge.after_epoch(trial, can_resume))

    def waiting_checkpoint(self, trial: Trial) -> str | None:
        """Return the checkpoint that the record does not name yet, but that may belong to the trial's next epoch."""
        save = self._attempts[trial].waiting if trial in self._running else None
        return save.name if save else None

    def _carried_over(self, trial: Trial, metrics: Mapping[str, float]) -> dict[str, float]:
        """What an epoch takes from the reports without the metric that came before it."""
        # Trainers log the rate and the norm with the training loss, apart from their evaluations.
        extras = trial.extras
        carried = {name: value for name, value in extras.items() if is_rate(name) or plain_name(name) == "grad_norm"}
        for name in self.spec.side_metrics:
            if find_key(name, metrics) is None and (value := lookup(extras, name)) is not None:
                carried[name] = value
        return carried

    def note(self, kind: str, text: str) -> None:
        """Tell the user, unless something of this kind has been told."""
        self._say_once(self._notes.setdefault(kind, text))

    def finish(self, trial: Trial) -> Decision:
        """The trial's function returned."""
        return self._end(trial, self._judge.after_return(trial, self._attempts[trial]))

    def fail(self, trial: Trial, reason: str) -> Decision:
        return self._end(trial, Ending("failed", reason))

    def time_out(self, trial: Trial) -> Decision:
        return self._end(trial, self._judge.after_timeout(trial, self._attempts[trial]))

    def stop(self, trial: Trial, by: str) -> Decision:
        """A person ends it. Why is not known, so the sampler holds nothing against its config."""
        if trial in self._waiting:
            self._waiting.remove(trial)
        return self._end(trial, Ending("pruned", f"stopped by {by}", blamed=False, by=by))

    def lose(self, trial: Trial, cause: str, crashed: bool = False) -> Decision:
        """The trial's worker died. It `crashed` if that may be the trial's own doing."""
        if ending := self._judge.after_loss(trial, cause, crashed):
            return self._end(trial, ending)
        self.record.add(Lost(trial.id, cause, crashed))
        self._running.remove(trial)
        self._waiting.append(trial)
        return Decision(Action.STOP, "will be retried")

    def requeue(self, epochs: Mapping[Trial, int], cause: str) -> None:
        """Have each trial run again from the given epoch, whether it is running or has ended."""
        for trial, epoch in epochs.items():
            self.record.add(Requeued(trial.id, epoch, cause))
            self._running.discard(trial)
            if trial not in self._waiting:
                self._waiting.append(trial)
        self._learn_from_record()

    def rewind(self, trial: Trial, epoch: int) -> Decision:
        """The trial goes on from this epoch, and what it reported later is void."""
        self._restart(trial, epoch)
        self._attempts[trial] = AttemptReports(self.spec, trial)
        return Decision(Action.CONTINUE, f"it goes on from epoch {epoch}")

    def _restart(self, trial: Trial, epoch: int) -> None:
        self.record.add(Restarted(trial.id, epoch))
        self._track(trial)

    def _carry_out(self, trial: Trial, verdict: Ending | Decision) -> Decision:
        if isinstance(verdict, Ending):
            return self._end(trial, verdict)
        if verdict.action is Action.PAUSE:
            self.record.add(Paused(trial.id, verdict.reason))
            self._running.discard(trial)
            self._prune_paused(keep=MOST_PAUSED)
        return Decision(Action.STOP, trial.reason) if trial.has_ended else verdict

    def _end(self, trial: Trial, ending: Ending) -> Decision:
        self.record.add(Ended(trial.id, ending.state, ending.reason, ending.blamed, ending.by))
        if not ending.by:
            self.budget.count_ending(trial)
        self._running.discard(trial)
        self._track(trial)
        return Decision(Action.STOP, ending.reason)

    def _track(self, trial: Trial) -> None:
        if not isinstance(trial, ConfirmationTrial):
            self.forecaster.update(trial)
