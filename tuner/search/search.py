"""The search is a state machine: it hands out trials, takes their reports, and answers each with a decision.

It asks a sampler what to try and a pruner what to stop, and writes every step to the record before it acts on it.
"""

import functools
import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from tuner.curves import find_key, lookup, plain_name
from tuner.errors import suggest
from tuner.rates import is_rate, rate_in
from tuner.record.events import (
    EndCause,
    Ended,
    EndState,
    Finished,
    Lost,
    Noted,
    Origin,
    Paused,
    Reported,
    Restarted,
    SetUp,
    Started,
    Suggestion,
    TrialId,
)
from tuner.record.record import Record, Told
from tuner.record.setup import Setup
from tuner.record.trial import Trial
from tuner.search import pending, save_order, setups
from tuner.search.attempt_reports import AttemptReports, Save
from tuner.search.budget import Budget
from tuner.search.confirmation import rounds
from tuner.search.forecast.forecaster import Forecaster, likely_winners
from tuner.search.pruners import create_pruner
from tuner.search.pruners.base import Action, Decision, PausingPruner
from tuner.search.pruners.forecast import MOST_PAUSED
from tuner.search.pruners.patience import PatiencePruner
from tuner.search.same_curves import curves_differ, twin_of
from tuner.search.samplers import create_sampler
from tuner.space.spec import Spec

_EPOCHS_PAST_THE_END = 2  # one more is often a last evaluation, of the best checkpoint or of the test set
_CRASHES_TO_BLAME = 2
_OUT_OF_BUDGET = "search.trainings has too little left to finish it"
_STRAY_SAVE = (
    "A checkpoint came between two epochs, and cannot be told to be the model of either, so it is not kept. "
    "Give it to the same tuner.report as the metric, or give both the same `step`."
)
_RESUMED_OTHERWISE = (
    "When {label} resumed, {difference} was not what it had been. "
    "So it can only start over, and from now on no trial is paused."
)
_NO_RATE = (
    "No learning rate is reported, so a long warmup or a late decay may count against a trial. "
    "Report it as learning_rate, or under a name such as train/lr."
)


class Search:
    """A search makes every decision about its trials, and goes on from whatever the record holds.

    Args:
        spec: The space file, as it was understood.
        record: The events so far, to which it adds.
        warm_start: An earlier search's trials, for the sampler alone.
        is_stored: It says whether a checkpoint is still there.
        say: It tells the user a note.
        accepts_changes: Whether trials may have other data or libraries than those of earlier drivers had.
    """

    def __init__(
        self,
        spec: Spec,
        record: Record,
        warm_start: Sequence[Trial] = (),
        is_stored: Callable[[str], bool] = lambda checkpoint: True,
        say: Callable[[str], None] = lambda note: None,
        accepts_changes: bool = False,
    ) -> None:
        self.spec = spec
        self.record = record
        self.goal = spec.goal
        self.is_over = False
        """`next` sets it once no trial is running and none will start."""
        self._is_stored = is_stored
        self._warm_start = warm_start
        self._running: set[Trial] = set()
        self._reports_of_attempt: dict[Trial, AttemptReports] = {}
        self._saves_late = False
        """It says whether any trial has sent a checkpoint after its epoch's report."""
        self._have_curves_differed = bool(spec.task)
        self._say_once = functools.cache(say)
        self._notes: dict[str, str] = {}
        self._patience = PatiencePruner(spec)

        self._first_driver_to_compare = record.drivers + 1 if accepts_changes else 0
        self._needs_a_witness: bool | None = None
        """Whether a second trial is to tell its setup before the first trains. It is None until that is in doubt."""

        for trial in record.by_id.values():
            if trial.cause == "setup":
                record.add(Restarted(trial.id, epoch=0, cause="its setup was refused", overrules=accepts_changes))
        self._requeue_if_all_failed()
        self.budget = Budget(spec, record)
        self._requeue_what_can_now_be_afforded()
        self._learn_from_record()
        self._decide_on_cut_off_trials()
        self._waiting = deque(trial for trial in record.by_id.values() if trial.state == "cut off")

    def _requeue_if_all_failed(self) -> None:
        """Run the ended trials again if all of them failed, since the cause may have been mended."""
        ended = [trial for trial in self.record.trials if trial.has_ended]
        if all(trial.state == "failed" for trial in ended):
            for trial in ended:
                self.record.add(Restarted(trial.id, epoch=0, cause="every trial had failed"))

    def _requeue_what_can_now_be_afforded(self) -> None:
        for trial in self.record.by_id.values():
            if trial.role != "search" and trial.cause == "out of budget" and self.budget.allows_runs(1):
                self.record.add(Restarted(trial.id, epoch=0, cause="search.trainings was raised"))

    def _learn_from_record(self) -> None:
        self.forecaster = Forecaster(self.spec, self.record.trials)
        self.sampler = create_sampler(self.spec, self.forecaster, self._warm_start)
        self.pruner = create_pruner(self.spec, self.forecaster)
        self._is_space_used_up = False

    def _decide_on_cut_off_trials(self) -> None:
        """Decide on the last report of each trial that was cut off, as the last driver may have gone before it did."""
        for trial in self.record.by_id.values():
            if trial.state == "cut off" and trial.reports:
                may_have_been_about_to_save = trial.can_resume and trial.last_saved_epoch < trial.epochs
                is_unsure = trial.checkpoints and (trial.can_resume is None or may_have_been_about_to_save)
                self._decide(trial, may_prune=not is_unsure)

    def adopt(self, spec: Spec) -> None:
        """Go on with another budget, concurrency or range."""
        has_new_ranges = spec.space != self.spec.space
        self.spec = spec
        self.budget.spec = spec
        if has_new_ranges:
            self._learn_from_record()

    def note(self, kind: str, text: str) -> None:
        """Tell the user, unless something of this kind has been told."""
        self._say_once(self._notes.setdefault(kind, text))

    # What to run next

    def has_work(self) -> bool:
        """Say whether the search needs a worker."""
        return self._has_search_trials_left() or bool(self.budget.affordable_runs())

    def _has_search_trials_left(self) -> bool:
        return bool(self._waiting or self._added() or self._may_start() or self._trial_to_promote())

    def prune_leftovers(self) -> None:
        """End the paused trials, if no trial will start or go on. Call it while none is running."""
        if not self._has_search_trials_left():
            self._prune_paused(keep=0)

    def close(self) -> None:
        """Record that a request to finish, if there was one, is done. Call it when there is no work left."""
        if self.record.is_finishing:
            self.record.steer(Finished())

    def next(self) -> Trial | None:
        """Return a trial to run now. If it has epochs, it goes on from the checkpoint of the last."""
        trial = self._start_witness() or self._start_added() or self._resume_waiting()
        trial = trial or self._promote() or self._start_new()
        if trial is None:  # the space may just have proved to be used up, which lowers the bar for promotion
            trial = self._promote() or self._start_confirmation()
        if trial:
            self._running.add(trial)
            self._begin_attempt(trial)
        self.is_over = not self._running
        return trial

    def _begin_attempt(self, trial: Trial) -> None:
        self._reports_of_attempt[trial] = AttemptReports(self.spec, trial, save_order.is_irregular(self.record))

    def _start_witness(self) -> Trial | None:
        if not self._needs_a_witness:
            return None
        self._needs_a_witness = False
        return self._start_new()

    def _resume_waiting(self) -> Trial | None:
        while self._waiting:
            trial = self._waiting.popleft()
            if self._can_resume(trial):
                return self._resume(trial)
            if trial.epochs >= self.spec.max_epochs:
                self._end(trial, "completed", "it was cut off after its last epoch")
            else:
                self._end_for_the_budget(trial)
        return None

    def _promote(self) -> Trial | None:
        trial = self._trial_to_promote()
        return self._resume(trial) if trial else None

    def _trial_to_promote(self) -> Trial | None:
        if not isinstance(self.pruner, PausingPruner):
            return None
        allows_any = self.budget.allows_promotion()
        if not (allows_any or self.budget.owes_a_whole_trial()):
            return None
        may_start = self._may_start()
        if may_start and self.budget.is_probing():
            return None
        favourite = self._favourite()
        if favourite and favourite.state == "paused" and self._can_resume(favourite):
            return favourite
        return next(filter(self._can_resume, self.pruner.trials_to_promote(may_start) if allows_any else []), None)

    def _favourite(self) -> Trial | None:
        """Return the trial for whose end `search.trainings` holds epochs back: the likely winner, if it can end."""
        if not self.spec.search.trainings:
            return None
        hopefuls = likely_winners(self.spec, self.forecaster)
        return next(
            (trial for trial in hopefuls if self.budget.can_finish(trial, self._epochs_to_go_on_from(trial))), None
        )

    def _epochs_to_go_on_from(self, trial: Trial) -> int:
        if trial.state == "running" or self._may_resume_itself(trial):
            return trial.epochs
        if save_order.is_unproven(self.record, trial):
            return 0
        stored = [epoch for epoch, name in trial.checkpoints.items() if self._is_stored(name)]
        return max(stored, default=0)

    def _may_resume_itself(self, trial: Trial) -> bool:
        """Say whether it is a program that may go on from its own folder. If it does not, it will void its epochs."""
        return bool(self.spec.command) and trial.state == "cut off" and not trial.checkpoints

    def _can_resume(self, trial: Trial) -> bool:
        if self._may_resume_itself(trial):  # with no epoch left to train, only a start from nothing would cost any
            starts_over = trial.epochs >= self.spec.max_epochs
        else:
            starts_over = trial.can_resume is False or self.record.has_resumed_otherwise
        return self.budget.allows_epoch(
            trial, self._favourite(), 0 if starts_over else self._epochs_to_go_on_from(trial)
        )

    def _resume(self, trial: Trial) -> Trial:
        self._restart(trial, self._epochs_to_go_on_from(trial))
        return trial

    def _prune_paused(self, keep: int) -> None:
        for trial, reason in self.pruner.paused_beyond(keep) if isinstance(self.pruner, PausingPruner) else []:
            is_likely = trial in likely_winners(self.spec, self.forecaster)
            if is_likely and not self._can_resume(trial):
                self._end_for_the_budget(trial)
            elif is_likely and not self.budget.allows_promotion():
                self._end(trial, "pruned", "the search ended while it was paused", blamed=False)
            else:
                self._end(trial, "pruned", reason)

    def _may_start(self) -> bool:
        is_allowed = not self._is_space_used_up and self.budget.allows_new_trial()
        return is_allowed and (not self.record.trials or self.budget.spares_an_epoch(self._favourite()))

    def _added(self) -> list[pending.PendingConfig]:
        """Return the configs that people added. Only `search.trainings` and the baseline hold them back."""
        awaits_baseline = not self.record.trials and self.spec.baseline
        added = [] if self.record.is_finishing or awaits_baseline else pending.added(self.record)
        is_affordable = added and self.budget.allows_added_trial() and self.budget.spares_an_epoch(self._favourite())
        return added if is_affordable else []

    def _start_added(self) -> Trial | None:
        added = self._added()
        return self._start_sampled(added[0]) if added else None

    def _start_new(self) -> Trial | None:
        if not (self._may_start() and self.budget.has_room_for_another()):
            return None
        if not self.record.trials and (baseline := self.spec.baseline):
            return self._start(Suggestion(baseline, "baseline"))
        # An enqueued config that is whole may have been tried, as the baseline.
        enqueued = pending.enqueued(self.spec, self.record)
        untried = (
            one for one in enqueued if self.spec.conditions.missing(one.params) or self.sampler.is_new(one.params)
        )
        trial = self._start_sampled(next(untried, None))
        self._is_space_used_up = trial is None
        return trial

    def _start_sampled(self, chosen: pending.PendingConfig | None) -> Trial | None:
        params = self.sampler.suggest(chosen.params if chosen else None)
        return None if params is None else self._start(Suggestion(params), chosen=chosen.id if chosen else None)

    def _start_confirmation(self) -> Trial | None:
        """Start a confirmation run if one is due. It waits for the search to end, as any trial might yet be on top."""
        if any(trial.role != "confirmation" for trial in self._running):
            return None
        self._prune_paused(keep=0)
        round_ = rounds.next_round(self.spec, self.record)
        missing = self.budget.affordable_runs()
        if not (round_ and missing):
            return None
        self.record.add_round(round_)
        original, seed = missing[0]
        return self._start(Suggestion(original.params, "confirmation", seed), number=original.number)

    def _start(self, suggestion: Suggestion, number: int | None = None, chosen: str | None = None) -> Trial:
        trial_id = TrialId(len(self.record.trials) if number is None else number, suggestion.seed)
        trial = self.record.add(Started(trial_id, suggestion.params, suggestion.role == "baseline", chosen))
        self._track(trial)
        if trial.role != "confirmation":
            self.sampler.add(trial)
        return trial

    # What a running trial says

    def changes_in(self, trial: Trial, setup: Setup) -> list[str]:
        """Name what this setup has otherwise than earlier trials, for no reason of the search's."""
        return setups.changes(self.spec, self.record, trial, setup, self._earlier_setups(setup))

    def _earlier_setups(self, setup: Setup) -> list[Told]:
        compared = (told for told in self.record.setups if told.driver >= self._first_driver_to_compare)
        return [told for told in compared if told.setup.training == setup.training]

    def set_up(self, trial: Trial, setup: Setup) -> Decision:
        """Take what a program's trainer has before its first update, and decide whether it may train."""
        earlier = self._earlier_setups(setup)
        self.record.add(SetUp(trial.id, setup))
        if reason := setups.fault(self.spec, self.record, trial, setup, earlier):
            return self._refuse(trial, reason)
        has_more_to_train = setup.training > 0 and trial.epochs < self.spec.max_epochs
        if has_more_to_train and not self.budget.allows_epoch(trial, self._favourite()):
            return self._end_for_the_budget(trial)
        is_alone = len(self.record.by_id) == 1 and not trial.epochs and self._needs_a_witness is None
        if is_alone and setups.is_in_doubt(self.spec, self.record, trial):
            self._needs_a_witness = True
            self.requeue({trial: 0}, cause="a value is not the one asked for")
            return Decision(Action.STOP, "it waits for another trial to show whether the values arrive")
        return Decision(Action.CONTINUE, "its trainer has what it should")

    def _refuse(self, trial: Trial, reason: str) -> Decision:
        """End a trial whose setup is at fault, and with it all that could not be ranked either."""
        for other in list(self.record.by_id.values()):
            is_concerned = other.role == "confirmation" or trial.role != "confirmation"
            if other is trial or (is_concerned and not other.has_ended):
                self._end(other, "failed", f"{trial.label} was refused: {reason}", "setup", blamed=False)
        self._waiting = deque(other for other in self._waiting if not other.has_ended)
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
            can_resume: It is false of a function that would start over after a pause, whatever it has saved.
            torch_seed: The seed that torch has now, which shows a function that sets one of its own.
            origin: Whose evaluation it is.
        """
        attempt = self._reports_of_attempt[trial]
        key = find_key(self.goal.metric, metrics)
        if key is None:
            return self._report_without_metric(trial, metrics, checkpoint)
        values = self._carried_over(trial, metrics) | dict(metrics) | {self.goal.metric: metrics[key]}
        if repeated := attempt.repeated_epoch(metrics):
            brings_a_model = checkpoint or attempt.waiting
            if repeated == trial.last_saved_epoch and not brings_a_model:
                attempt.skip_repeat()
                return Decision(Action.CONTINUE, f"it has validated the checkpoint of epoch {repeated} again")
            self._restart(trial, repeated - 1)
        if trial.epochs >= self.spec.max_epochs:
            return self._report_past_the_end(trial, values)
        had_save = attempt.waiting is not None
        checkpoint = attempt.add_epoch(metrics, checkpoint)
        self._record_save_order(trial)
        if had_save and checkpoint is None:
            self.note("stray save", _STRAY_SAVE)
        first_seed = None if trial.epochs else torch_seed
        self.record.add(Reported(trial.id, trial.epochs + 1, values, checkpoint, can_resume, first_seed, origin))
        self._track(trial)
        self._note_if_no_rate(trial)
        if trial.role != "confirmation" and (twin := self._twin_of(trial)):
            reason = f"gave the very same curve as trial {twin.number}, with other values"
            return self._end(trial, "failed", reason, "same curve", blamed=False)
        needs_save = can_resume or trial.save_order == "after"
        awaits_save = needs_save and self._saves_late and trial.last_saved_epoch == trial.epochs - 1
        return self._decide(trial, may_prune=not awaits_save)

    def _twin_of(self, trial: Trial) -> Trial | None:
        self._have_curves_differed = self._have_curves_differed or curves_differ(self.spec, self.record.trials)
        return None if self._have_curves_differed else twin_of(self.spec, trial, self.record.trials)

    def _decide(self, trial: Trial, may_prune: bool = True) -> Decision:
        """Decide on the trial's latest epoch, and carry the decision out."""
        value = trial.reports[-1][self.goal.metric]
        if not math.isfinite(value):
            return self._end(trial, "diverged", f"{self.goal.metric} became {value} at epoch {trial.epochs}")
        if trial.epochs >= self.spec.max_epochs:
            if may_prune and trial in self._running and self.budget.stops_trials_at_max_epochs():
                return self._complete(trial, f"stopped at max_epochs ({self.spec.max_epochs})")
            return Decision(Action.CONTINUE, "that was its last epoch, and it runs on to its own end")
        if self._has_made_its_last_update(trial):
            return Decision(Action.CONTINUE, "its training is over, and it runs on to its own end")
        if not (decision := self._patience.prune(trial)).goes_on and not self._awaits_proof_of_order(trial):
            return self._end(trial, "converged", decision.reason)
        is_saved = trial.last_saved_epoch == trial.epochs and not save_order.is_unproven(self.record, trial)
        can_pause = bool(trial.can_resume) and is_saved and not self.record.has_resumed_otherwise
        decision = self._ask_pruner(trial, can_pause) if may_prune else Decision(Action.CONTINUE, "it has yet to save")
        if decision.goes_on and not self.budget.allows_epoch(trial, self._favourite()):
            if may_prune and trial in self._running and self.budget.ends_with(trial):
                return self._complete(trial, "search.trainings ran out at its last epoch")
            if not (can_pause and trial.role == "search" and isinstance(self.pruner, PausingPruner)):
                return self._end_for_the_budget(trial)
            decision = Decision(Action.PAUSE, _OUT_OF_BUDGET)
        if decision.action is Action.STOP:
            self._end(trial, "pruned", decision.reason, blamed=trial.role == "search")
        elif decision.action is Action.PAUSE:
            self.record.add(Paused(trial.id, decision.reason))
            self._running.discard(trial)
            self._prune_paused(keep=MOST_PAUSED)
        return Decision(Action.STOP, trial.reason, decision.details) if trial.has_ended else decision

    def _has_made_its_last_update(self, trial: Trial) -> bool:
        report = trial.reports[-1]
        return bool(trial.setups) and 0 < report.get("total_steps", 0) <= report.get("step", 0)

    def _awaits_proof_of_order(self, trial: Trial) -> bool:
        """Return whether a running trial should get to its last save, without which its others would not count."""
        if trial not in self._running or trial.last_saved_epoch == trial.epochs:
            return False
        if not save_order.is_unproven(self.record, trial):
            return False
        return self.budget.allows_epoch(trial, self._favourite())  # no save may come, but another epoch

    def _ask_pruner(self, trial: Trial, can_pause: bool) -> Decision:
        if self.pruner is None:
            return Decision(Action.CONTINUE, "asha is off")
        if trial.role != "search":
            return Decision(Action.CONTINUE, f"a {trial.role} run is never pruned")
        if not self.spec.search.trainings:
            return self.pruner.prune(trial, can_pause)
        is_probe = not (trial.was_paused or trial.chosen) and self.budget.is_probing(but=trial)
        if not is_probe and trial is self._favourite() and not self._may_start():
            return Decision(Action.CONTINUE, "it is the likely winner, and no other trial can start")
        decision = self.pruner.prune(trial, can_pause)
        may_wait = decision.goes_on and is_probe and can_pause
        if may_wait and isinstance(self.pruner, PausingPruner) and self.pruner.can_tell_apart(trial):
            return Decision(Action.PAUSE, "other configs get their first epochs before any is finished")
        return decision

    def _report_without_metric(self, trial: Trial, metrics: Mapping[str, float], checkpoint: str | None) -> Decision:
        attempt = self._reports_of_attempt[trial]
        is_late_save = False
        if checkpoint and not attempt.past_the_end:
            is_late_save = attempt.add_save(Save(checkpoint, dict(metrics)))
            self._record_save_order(trial)
        self.record.add(Noted(trial.id, dict(metrics), checkpoint if is_late_save else None))
        if not is_late_save:
            return Decision(Action.CONTINUE, f"a report without {self.goal.metric} is no epoch")
        self._saves_late = True
        return self._decide(trial)

    def _record_save_order(self, trial: Trial) -> None:
        order = self._reports_of_attempt[trial].save_order
        if order == trial.save_order:
            return
        if order != "irregular":
            self.record.add(Noted(trial.id, {}, save_order=order))
        elif not save_order.is_irregular(self.record):
            self.note("stray save", _STRAY_SAVE)
            save_order.give_up(self.record, trial)
            for attempt in self._reports_of_attempt.values():
                attempt.save_order = "irregular"

    def _disown_unproven_saves(self, trial: Trial, state: EndState) -> None:
        """Take the checkpoints from a trial that ends before its order of saves is shown, by itself or another."""
        if not save_order.is_unproven(self.record, trial):
            return
        is_whole = state in ("completed", "converged") or trial.epochs >= self.spec.max_epochs
        if is_whole and trial.last_saved_epoch == trial.epochs:
            return
        if is_whole:
            self.note("stray save", _STRAY_SAVE)
        self.record.add(Noted(trial.id, {}, disowns_checkpoints=True))

    def _report_past_the_end(self, trial: Trial, metrics: Mapping[str, float]) -> Decision:
        extra = self._reports_of_attempt[trial].past_the_end
        extra.append(metrics)
        limit = f"max_epochs ({self.spec.max_epochs})"
        if len(extra) < _EPOCHS_PAST_THE_END:
            return Decision(Action.CONTINUE, f"a report past {limit} is ignored")
        return self._complete(trial, f"stopped {_EPOCHS_PAST_THE_END} epochs past {limit}")

    def waiting_checkpoint(self, trial: Trial) -> str | None:
        """Return the checkpoint that the record does not name yet, but that may belong to the trial's next epoch."""
        save = self._reports_of_attempt[trial].waiting if trial in self._running else None
        return save.name if save else None

    def _carried_over(self, trial: Trial, metrics: Mapping[str, float]) -> dict[str, float]:
        """Return what an epoch takes from the reports without the metric that came before it."""
        # Trainers log the rate and the norm with the training loss, apart from their evaluations.
        extras = trial.extras
        carried = {name: value for name, value in extras.items() if is_rate(name) or plain_name(name) == "grad_norm"}
        for name in self.spec.side_metrics:
            if find_key(name, metrics) is None and (value := lookup(extras, name)) is not None:
                carried[name] = value
        return carried

    def _note_if_no_rate(self, trial: Trial) -> None:
        """Warn if no learning rate has come by the second epoch. A trainer may log it less often than it evaluates."""
        needs_rate = self.spec.warmup_aware and (self.spec.asha or self.spec.patience)
        if needs_rate and trial.epochs == 2 and all(rate_in(report) is None for report in trial.reports):
            self._say_once(_NO_RATE)

    def rewind(self, trial: Trial, epoch: int, is_reread: bool = False, difference: str = "") -> Decision:
        """Void what the trial reported after this epoch. With `is_reread`, it is only read again from its output."""
        if difference:
            self.note("resumed otherwise", _RESUMED_OTHERWISE.format(label=trial.label, difference=difference))
        if difference and not self.budget.allows_epoch(trial, self._favourite(), from_epoch=0):
            self._restart(trial, trial.epochs, difference=difference)  # so it keeps the epochs that it has
            return self._end_for_the_budget(trial)
        self._restart(trial, epoch, is_reread, difference)
        self._begin_attempt(trial)
        return Decision(Action.CONTINUE, f"it goes on from epoch {epoch}")

    # How a trial ends

    def finish(self, trial: Trial) -> Decision:
        """End a trial whose function has returned. It fails if it never reported the metric."""
        if not trial.reports:
            others = f"only {', '.join(trial.extras)}" if trial.extras else "nor anything else"
            return self.fail(trial, f"never reported '{self.goal.metric}', {others}")
        for name in self.spec.side_metrics:
            if trial.value is not None and trial.reported(name) is None:
                loss = "cannot win" if name in self.spec.constraints else "is not on the front"
                self._say_once(f"A trial did not report '{name}', and so {loss}. {suggest(name, trial.best_report)}")
        # Only now is it known that no further training of the program takes the values.
        lost = setups.lost_value(self.spec, self.record, trial, has_ended=True)
        return self._refuse(trial, lost) if lost else self._complete(trial, "")

    def fail(self, trial: Trial, reason: str, cause: EndCause | None = None) -> Decision:
        return self._refuse(trial, reason) if cause == "setup" else self._end(trial, "failed", reason, cause)

    def time_out(self, trial: Trial) -> Decision:
        limit = f"trial_timeout ({self.spec.search.trial_timeout:g} s)"
        if trial.epochs >= self.spec.max_epochs:
            return self._complete(trial, f"ended by {limit} after its last epoch")
        return self.fail(trial, f"timed out: no epoch within {limit}")

    def stop(self, trial: Trial, by: str) -> Decision:
        """End a trial for a person. Their reason is not known, so the sampler holds nothing against its config."""
        if trial in self._waiting:
            self._waiting.remove(trial)
        return self._end(trial, "pruned", f"stopped by {by}", blamed=False, by=by)

    def lose(self, trial: Trial, cause: str, crashed: bool = False) -> Decision:
        """Retry a trial whose worker died, or fail it once its retries are used up.

        Its config is blamed, so that the sampler counts it as bad, only if the trial itself `crashed` every time.
        """
        if trial.workers_lost < self.spec.search.retries:
            self.record.add(Lost(trial.id, cause, crashed))
            self._running.remove(trial)
            self._waiting.append(trial)
            return Decision(Action.STOP, "will be retried")
        deaths = trial.workers_lost + 1
        if crashed and trial.crashes == trial.workers_lost and deaths >= _CRASHES_TO_BLAME:
            return self.fail(trial, f"crashed {deaths} times: {cause}", "crashed")
        return self._end(trial, "failed", f"lost {deaths} times: {cause}", blamed=False)

    def requeue(self, epochs: Mapping[Trial, int], cause: str) -> None:
        """Have each trial run again from the given epoch, whether it is running or has ended."""
        for trial, epoch in epochs.items():
            self.record.add(Restarted(trial.id, epoch, cause))
            self._running.discard(trial)
            if trial not in self._waiting:
                self._waiting.append(trial)
        self._learn_from_record()

    def redo_runs_that_ignored_their_seed(self) -> None:
        """Confirm again if the seed had no effect. Call it when the code has changed, as it may use the seed now."""
        evidence = rounds.conclude(self.spec, self.record)
        if self.spec.confirm and evidence and evidence.is_seed_ignored:
            self.requeue(dict.fromkeys(self.record.confirmations, 0), cause="the code may use the seed now")

    def _complete(self, trial: Trial, reason: str) -> Decision:
        attempt = self._reports_of_attempt[trial]
        attempt.end()
        self._record_save_order(trial)
        if attempt.waiting and trial.last_saved_epoch < trial.epochs:
            self.note("stray save", _STRAY_SAVE)
        sign = attempt.sign_of_longer_training()
        # Formats 1 and 2 took such trials for whole ones, and their result must not be voided.
        if sign and not any(other.format < 3 and other.is_finished for other in self.record.trials):
            reason = f"cut short at max_epochs ({self.spec.max_epochs}): {sign}"
            return self._end(trial, "failed", reason, "cut short", blamed=False)
        return self._end(trial, "completed", reason)

    def _end_for_the_budget(self, trial: Trial) -> Decision:
        return self._end(trial, "pruned", _OUT_OF_BUDGET, "out of budget", blamed=trial.role == "search")

    def _end(
        self,
        trial: Trial,
        state: EndState,
        reason: str,
        cause: EndCause | None = None,
        blamed: bool = True,
        by: str | None = None,
    ) -> Decision:
        self._disown_unproven_saves(trial, state)
        extra = len(self._reports_of_attempt[trial].past_the_end) if trial in self._running else 0
        self.record.add(
            Ended(trial.id, state, reason, blamed, by, extra if extra >= _EPOCHS_PAST_THE_END else 0, cause)
        )
        if not by:
            self.budget.count_ending(trial)
        self._running.discard(trial)
        self._track(trial)
        return Decision(Action.STOP, reason)

    def _restart(self, trial: Trial, epoch: int, is_reread: bool = False, difference: str = "") -> None:
        self.record.add(Restarted(trial.id, epoch, is_reread=is_reread, difference=difference))
        self._track(trial)

    def _track(self, trial: Trial) -> None:
        if trial.role != "confirmation":
            self.forecaster.update(trial)
