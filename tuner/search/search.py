"""The search is a state machine: it hands out trials, takes their reports, and answers each with a decision.

`reports/` tells what is an epoch, and the planner what to run. All state is in the record, so a new `Search` on the
same record goes on as the old one would have.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from tuner.errors import suggest
from tuner.record.events import (
    Check,
    EndCause,
    Ended,
    EndState,
    Finished,
    Lost,
    Metrics,
    Origin,
    Paused,
    Reported,
    Restarted,
    SetUp,
    Started,
    Surplus,
    TrialEvent,
    Waived,
)
from tuner.record.past_run import PastRun
from tuner.record.record import Record
from tuner.record.setup import Setup
from tuner.record.trial import Trial
from tuner.reports import setups, side_runs
from tuner.reports.epochs import EPOCHS_PAST_THE_END, EpochReader, has_trained_all, sign_of_longer_training
from tuner.reports.twins import twin_of
from tuner.search.confirmation import Confirmer
from tuner.search.past_runs import PastRuns
from tuner.search.pilots import LARGEST_SHARE
from tuner.search.planner import Planner
from tuner.search.pruners.base import Action, Decision
from tuner.space.keys import configured_peak
from tuner.space.pilot import shrinks_by_itself
from tuner.space.spec import Spec

MOST_PAUSED = 8  # each holds up to two checkpoints
_RESUMED_OTHERWISE = (
    "When {label} resumed, {difference} was not what it had been. "
    "So it can only start over, and from now on no trial is paused."
)


class Search:
    """Make every decision about a search's trials, from whatever its record holds.

    Args:
        spec: The space file, as it was understood.
        record: The events so far, to which it adds.
        warm_start: An earlier search's trials, for the sampler alone.
        is_stored: Whether a checkpoint is still there.
        say: How to tell the user a note.
        accepts_changes: Whether the user overrules the checks of what the trials trained with.
        past_runs: The entries of `search.past_runs`, as they were read.
    """

    def __init__(
        self,
        spec: Spec,
        record: Record,
        warm_start: Sequence[Trial] = (),
        is_stored: Callable[[str], bool] = lambda checkpoint: True,
        say: Callable[[str], None] = lambda note: None,
        accepts_changes: bool = False,
        past_runs: Sequence[PastRun] = (),
    ) -> None:
        self.spec = spec
        self.record = record
        self.say = functools.cache(say)
        self._reader = EpochReader(spec, record, self.say)
        self.setup_checks = setups.SetupChecks(spec, record, accepts_changes)
        self.past_runs = PastRuns(spec, record, past_runs)
        self._new_planner = lambda: Planner(self.spec, record, warm_start, is_stored, self.past_runs)
        self.planner = self._new_planner()
        record.listeners.append(self._on_event)
        self._retry_what_may_be_mended(accepts_changes)
        for trial in record.in_state("cut off"):  # the last driver may have gone before it decided
            if trial.reports and not trial.is_past:
                self._decide(trial)

    def _on_event(self, trial: Trial, event: TrialEvent) -> None:
        if trial.is_confirmation or trial.is_side_run or not isinstance(event, Started | Reported | Restarted | Ended):
            return
        self.planner.forecaster.update(trial)
        if isinstance(event, Started):
            self.planner.sampler.add(trial)

    def _retry_what_may_be_mended(self, accepts_changes: bool) -> None:
        runs = self.record.by_id.values()
        checks: tuple[Check, ...] = ("setup", "same curve") if accepts_changes else ()
        for check in checks:
            if any(run.cause == check for run in runs):
                self.record.write(Waived(check))
        refused = [run for run in runs if run.cause in ("setup", *checks)]
        self.requeue(dict.fromkeys(refused, 0), "what it trained with was refused")
        ended = [trial for trial in self.record.fresh_trials if trial.has_ended]
        if all(trial.state == "failed" for trial in ended):
            self.requeue(dict.fromkeys(ended, 0), "every trial had failed")
        unpaid = [run for run in runs if run.cause == "out of budget" and not (run.is_prunable or run.is_side_run)]
        affordable = [run for run in unpaid if self.planner.ledger.can_finish(run, from_epoch=0)]
        self.requeue(dict.fromkeys(affordable, 0), "search.trainings was raised")

    def requeue(self, epochs: Mapping[Trial, int], cause: str) -> None:
        """Have each trial run again from the given epoch, whether it is running or has ended."""
        for trial, epoch in epochs.items():
            self.record.add(Restarted(trial.id, epoch, cause))
        if epochs:  # a sampler cannot unlearn an ending
            self.planner = self._new_planner()

    def redo_runs_that_ignored_their_seed(self) -> None:
        """Confirm again if the seed had no effect. Call it when the code has changed, as it may use the seed now."""
        if self.spec.confirm and Confirmer(self.spec, self.record).is_seed_ignored:
            self.requeue(dict.fromkeys(self.record.confirmations, 0), cause="the code may use the seed now")

    def adopt(self, spec: Spec) -> None:
        """Go on with another budget, concurrency or range."""
        has_new_ranges = spec.space != self.spec.space
        self.spec = self.setup_checks.spec = self.planner.ledger.spec = spec
        if has_new_ranges:
            self.planner = self._new_planner()

    # What to run next

    def next(self) -> Trial | None:
        """Return a trial to run now. If it has epochs, it resumes from the checkpoint of the last."""
        self.past_runs.admit()
        for trial in self.record.in_state("cut off"):
            if trial.is_past:
                self._end(trial, "failed", "it is no longer in search.past_runs", blamed=False)
                continue
            if self.planner.can_resume(trial, self.planner.ledger.held_back() if trial.is_prunable else 0):
                break
            if self.planner.can_resume(trial):
                self.record.add(Paused(trial.id, "it waits for what confirmation leaves of search.trainings"))
            elif trial.epochs >= self.spec.max_epochs and not trial.is_side_run:
                self._end(trial, "completed", "it was cut off after its last epoch")
            else:
                self._end_for_the_budget(trial)
        step = self.planner.next()
        confirms = isinstance(step, Started) and step.trial.seed is not None and step.trial.kind == "trial"
        is_over = step is None and not self.record.in_state("running")
        if is_over or (confirms and not self.spec.search.trainings):  # else what confirmation leaves may resume one
            self._prune_paused(keep=0)
        settings = Confirmer(self.spec, self.record).settings if confirms else None
        if settings and settings not in self.record.rounds[-1:]:
            self.record.write(settings)
        return self.record.add(step) if step else None

    def prune_leftovers(self) -> None:
        """End the paused trials, if nothing will start or resume. Call it while no trial is running."""
        if not self.planner.has_work():
            self._prune_paused(keep=0)

    def close(self) -> None:
        """Record that a request to finish, if there was one, is done. Call it when there is no work left."""
        if self.record.is_finishing:
            self.record.write(Finished())

    def _prune_paused(self, keep: int) -> None:
        paused = self.record.in_state("paused")
        if len(paused) <= keep:
            return
        pruner = self.planner.pruner
        for trial in pruner.best_first(paused)[keep:]:
            decision = pruner.review(trial, can_start_another=bool(keep))
            if keep or not decision.goes_on:
                self._end(trial, "pruned", decision.reason)
            elif self.planner.ledger.is_open:
                self._end_for_the_budget(trial)
            else:
                self._end(trial, "pruned", "the search ended while it was paused", blamed=False)

    # What a running trial says

    def set_up(self, trial: Trial, setup: Setup) -> Decision:
        """Take what a program's trainer has before its first update, and decide whether it may train."""
        if trial.is_pilot:
            return Decision(Action.CONTINUE, "a pilot has less data, and is compared with no trial")
        self.record.add(SetUp(trial.id, setup))
        if trial.is_side_run:
            return Decision(Action.CONTINUE, "the past run is compared with it")
        if reason := self.setup_checks.fault(trial, setup):
            return self._refuse(trial, reason)
        has_more_to_train = setup.training > 0 and trial.epochs < self.spec.max_epochs
        if has_more_to_train and not self.planner.ledger.can_finish(trial):
            return self._end_for_the_budget(trial)
        if setups.needs_a_witness(self.spec, self.record):
            self.requeue({trial: 0}, cause="a value is not the one asked for")
            return Decision(Action.STOP, "it waits for another trial to show whether the values arrive")
        return Decision(Action.CONTINUE, "its trainer has what it should")

    def _refuse(self, trial: Trial, reason: str) -> Decision:
        """End a trial whose setup is at fault, and with it all that could not be ranked either."""
        for other in list(self.record.unended.values()):
            if other.is_confirmation or not trial.is_confirmation:
                self._end(other, "failed", f"{trial.label} was refused: {reason}", "setup", blamed=False)
        return Decision(Action.STOP, trial.reason)

    def report(
        self,
        trial: Trial,
        metrics: Mapping[str, float],
        checkpoint: str | None = None,
        can_resume: bool = True,
        torch_seed: int | None = None,
        origin: Origin = "own",
    ) -> Decision:
        """Take a report, and decide whether the trial goes on.

        Args:
            trial: A trial that `next` has handed out.
            metrics: What it reports. Without the search's metric they are kept, but are no epoch.
            checkpoint: The name under which it has stored one, if it has.
            can_resume: False for a function that would start over after a pause, whatever it has saved.
            torch_seed: The seed that the trial says it has.
            origin: Whose evaluation it is.
        """
        if trial.is_side_run:
            return self._report_of_side_run(trial, dict(metrics))
        report = Reported(trial.id, trial.epochs + 1, dict(metrics), checkpoint, can_resume, torch_seed, origin)
        why_no_epoch = self._reader.read(trial, report)
        if len(trial.surplus) >= EPOCHS_PAST_THE_END:
            return self._complete(trial, f"stopped {len(trial.surplus)} epochs past max_epochs ({trial.epochs})")
        if why_no_epoch:
            return Decision(Action.CONTINUE, why_no_epoch)
        if twin := twin_of(self.spec, self.record, trial):
            reason = f"gave the very same curve as trial {twin.number}, with other values"
            return self._end(trial, "failed", reason, "same curve", blamed=False)
        return self._decide(trial)

    def _report_of_side_run(self, run: Trial, metrics: Metrics) -> Decision:
        if side_runs.is_of_a_whole_training(self.spec, run, metrics):
            self.record.add(Surplus(run.id, metrics))
            if len(run.surplus) >= EPOCHS_PAST_THE_END:  # one may be of the untrained model
                return self.finish(run)
        elif figures := side_runs.epoch_in(self.spec, run, metrics):
            self.record.add(Reported(run.id, run.epochs + 1, figures, can_resume=False))
            return self._decide(run)
        return Decision(Action.CONTINUE, "that was no score of its own")

    def _decide(self, trial: Trial) -> Decision:
        """Decide on the trial's latest epoch, and carry the decision out."""
        name = trial.goal.metric
        if not math.isfinite(value := trial.reports[-1][name]):
            return self._end(trial, "diverged", f"{name} became {value} at {trial.epoch_name} {trial.epochs}")
        if trial.is_side_run:
            return self._decide_on_side_run(trial)
        if trial.done > 1 or (trial.share < 1 and self.record.share_of(trial) >= 1):
            return self._end(trial, "pruned", "it does not take its length from its config", blamed=False)
        awaits_save = self._reader.saves.is_awaited(trial)
        if not awaits_save and (reason := self._reason_to_complete(trial)):
            return self._complete(trial, reason)
        if has_trained_all(self.spec, trial):
            return Decision(Action.CONTINUE, "its training is over, and it runs on to its own end")
        peak_rate = configured_peak(self.spec.trial_config(trial.params)) if self.spec.patience else None
        if not awaits_save and self.record.goal.out_of_patience(trial.reports, peak_rate):
            return self._end(trial, "converged", self.record.goal.patience_reason(trial.epoch_name))
        decision = Decision(Action.CONTINUE, "it has yet to save") if awaits_save else self.planner.prune(trial)
        if decision.action is Action.STOP:
            self._end(trial, "pruned", decision.reason)
        elif decision.action is Action.PAUSE:
            self.record.add(Paused(trial.id, decision.reason))
            self._prune_paused(keep=MOST_PAUSED)
        elif not self.planner.ledger.can_finish(trial):
            self._end_for_the_budget(trial)
        return Decision(Action.STOP, trial.reason, decision.details) if trial.has_ended else decision

    def _decide_on_side_run(self, run: Trial) -> Decision:
        if run.done >= 1:
            return self.finish(run)
        if self.record.share_of(run) > LARGEST_SHARE:
            return self._end(run, "pruned", "the training is too small to have pilots", blamed=False)
        if not self.planner.ledger.can_finish(run):
            return self._end_for_the_budget(run)
        return Decision(Action.CONTINUE, "a pilot is never pruned")

    def _reason_to_complete(self, trial: Trial) -> str | None:
        """Return why a running trial is whole although it has not returned, where one more epoch is not paid for."""
        if not self.spec.search.trainings or trial.state != "running" or trial.share < 1:
            return None
        if trial.epochs >= self.spec.max_epochs:
            never_ends = any(other.ran_past_the_end for other in self.record.trials)
            return f"stopped at max_epochs ({self.spec.max_epochs})" if never_ends else None
        lengths = [other.epochs for other in self.record.trials if other.state == "completed" and other.is_full_size]
        is_at_usual_end = len(lengths) > 1 and set(lengths) == {trial.epochs}
        is_unpaid = is_at_usual_end and not self.planner.ledger.can_finish(trial)
        return "search.trainings ran out at its last epoch" if is_unpaid else None

    def rewind(self, trial: Trial, epoch: int, is_reread: bool = False, difference: str = "") -> Decision:
        """Void what the trial reported after this epoch.

        Args:
            trial: A running trial.
            epoch: The last epoch that stays.
            is_reread: Whether the later ones are only read again from its output, and not trained again.
            difference: What a resume had changed, if that is why it starts over.
        """
        if difference and not self.record.has_resumed_otherwise:
            self.say(_RESUMED_OTHERWISE.format(label=trial.label, difference=difference))
        if difference and not self.planner.ledger.can_finish(trial, from_epoch=0):
            self.record.add(Restarted(trial.id, trial.epochs, difference=difference))  # so it keeps its epochs
            return self._end_for_the_budget(trial)
        self.record.add(Restarted(trial.id, epoch, is_reread=is_reread, difference=difference))
        return Decision(Action.CONTINUE, f"it goes on from epoch {epoch}")

    # How a trial ends

    def finish(self, trial: Trial) -> Decision:
        """End a trial whose function has returned. It fails if it never reported the metric."""
        if trial.kind == "check":
            doubt = self.past_runs.doubt_after(trial)
            return self.fail(trial, doubt) if doubt else self._end(trial, "completed", "")
        if trial.is_pilot and trial.reports:
            return self._end(trial, "completed", "")
        if trial.is_pilot and (trial.surplus or shrinks_by_itself(self.spec)):
            return self.fail(trial, "no hook could shrink and score this training. With pilot.scale, its own keys do")
        if not trial.reports:
            others = f"only {', '.join(trial.extras)}" if trial.extras else "nor anything else"
            return self.fail(trial, f"never reported '{self.spec.metric}', {others}")
        for name in self.spec.side_metrics:
            if trial.value is not None and trial.reported(name) is None:
                loss = "cannot win" if name in self.spec.constraints else "is not on the front"
                self.say(f"A trial did not report '{name}', and so {loss}. {suggest(name, trial.best_report)}")
        # Only now is it known that no further training of the program takes the values.
        lost = self.setup_checks.lost_value(trial, has_ended=True)
        return self._refuse(trial, lost) if lost else self._complete(trial, "")

    def fail(self, trial: Trial, reason: str, cause: EndCause | None = None) -> Decision:
        if trial.is_side_run:  # a fault of the set-up is left for a trial to show
            return self._end(trial, "failed", reason)
        return self._refuse(trial, reason) if cause == "setup" else self._end(trial, "failed", reason, cause)

    def time_out(self, trial: Trial) -> Decision:
        limit = f"trial_timeout ({self.spec.search.trial_timeout:g} s)"
        if trial.epochs >= self.spec.max_epochs and not trial.is_side_run:
            return self._complete(trial, f"ended by {limit} after its last epoch")
        return self.fail(trial, f"timed out: no epoch within {limit}")

    def stop(self, trial: Trial, by: str) -> Decision:
        """End a trial for a person. Their reason is not known, so the sampler holds nothing against its config."""
        return self._end(trial, "pruned", f"stopped by {by}", blamed=False, by=by)

    def lose(self, trial: Trial, cause: str, crashed: bool = False) -> Decision:
        """Retry a trial whose worker died, or fail it once its retries are used up.

        That counts against its config only if the trial itself `crashed` every time, and more than once.
        """
        if trial.workers_lost < self.spec.search.retries:
            self.record.add(Lost(trial.id, cause, crashed))
            return Decision(Action.STOP, "will be retried")
        deaths = trial.workers_lost + 1
        if crashed and trial.crashes == trial.workers_lost > 0:
            return self.fail(trial, f"crashed {deaths} times: {cause}", "crashed")
        return self._end(trial, "failed", f"lost {deaths} times: {cause}", blamed=False)

    def _complete(self, trial: Trial, reason: str) -> Decision:
        sign = sign_of_longer_training(self.spec, trial)
        if sign and "cut short" not in self.record.waived:
            reason = f"cut short at max_epochs ({self.spec.max_epochs}): {sign}"
            return self._end(trial, "failed", reason, "cut short", blamed=False)
        return self._end(trial, "completed", reason)

    def _end_for_the_budget(self, trial: Trial) -> Decision:
        reason = "search.trainings has too little left to finish it"
        return self._end(trial, "pruned", reason, "out of budget", blamed=trial.is_prunable)

    def _end(
        self,
        trial: Trial,
        state: EndState,
        reason: str,
        cause: EndCause | None = None,
        blamed: bool = True,
        by: str | None = None,
    ) -> Decision:
        is_whole = state in ("completed", "converged") or trial.epochs >= self.spec.max_epochs
        self._reader.saves.close(trial, is_whole)
        past_the_end = len(trial.surplus) if len(trial.surplus) >= EPOCHS_PAST_THE_END else 0
        self.record.add(Ended(trial.id, state, reason, blamed, by, past_the_end, cause))
        if trial.kind == "check" and trial.is_bad:
            self.say(f"The past run {trial.source} only informs the sampler, as {reason}.")
            self.planner = self._new_planner()
        return Decision(Action.STOP, reason)
