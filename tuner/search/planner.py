"""The planner says what to run next: a retry, a pilot, a promotion, a new trial, a confirmation run, or nothing.

Part of `search.trainings` is held back for confirmation. Whatever that does not use is released to the search.
"""

from collections.abc import Callable, Sequence

from tuner.record.events import Added, Restarted, Started, TrialId
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.reports import saves, setups
from tuner.search.budget import Ledger
from tuner.search.enqueued import next_enqueued
from tuner.search.forecast.forecaster import Forecaster
from tuner.search.narrowing import narrowed
from tuner.search.past_runs import PastRuns
from tuner.search.pruners import create_pruner
from tuner.search.pruners.base import Action, Decision
from tuner.search.samplers import create_sampler
from tuner.search.walk import Walk
from tuner.space.spec import Spec

_MOST_PROBES = 12


class Planner:
    """Plan from the record. Asking changes nothing in it.

    Args:
        spec: The space file, as it was understood.
        record: The events so far.
        warm_start: An earlier search's trials, for the sampler alone.
        is_stored: Whether a checkpoint is still there.
        past_runs: The runs that the user has made already.
    """

    def __init__(
        self,
        spec: Spec,
        record: Record,
        warm_start: Sequence[Trial],
        is_stored: Callable[[str], bool],
        past_runs: PastRuns,
    ) -> None:
        self.ledger = Ledger(spec, record)
        self.forecaster = Forecaster(spec, record.trials)
        self.sampler = create_sampler(spec, self.forecaster, [*warm_start, *past_runs.for_the_sampler()])
        self.pruner = create_pruner(spec, self.forecaster)
        self._record = record
        self._is_stored = is_stored
        self._past_runs = past_runs

    def next(self) -> Started | Restarted | None:
        """Return the run to start, or the trial to resume and its epoch."""
        needs_a_witness = setups.needs_a_witness(self.ledger.spec, self._record) and self.ledger.allows_new_trial()
        if needs_a_witness and (witness := self._sampled(None)):
            return witness
        for trial in self._record.in_state("cut off"):
            return Restarted(trial.id, self._epoch_to_resume_from(trial))
        check = self._past_runs.check_due()
        if check or not all(run.has_ended for run in self._record.checks):
            return check
        if step := self._search(held=self.ledger.held_back()):
            return step
        running = self._record.in_state("running")
        if any(run.seed is None for run in running):  # any trial might yet be on top
            return None
        for run in self.ledger.affordable_confirmation_runs():
            return run
        return None if running else self._search(held=0)

    def has_work(self) -> bool:
        is_waiting = self._record.in_state("cut off") or self._promotion(held=0, can_start_another=False)
        if is_waiting or self._past_runs.check_due() or self._past_runs.to_admit():
            return True
        return self.ledger.has_runs_to_start()

    def _search(self, held: float) -> Started | Restarted | None:
        step: Started | Restarted | None = self._added_trial()
        if not self._is_probing():
            step = step or self._promotion(held, can_start_another=True)
        return step or self._new_trial(held) or self._promotion(held, can_start_another=False)

    # New trials

    def _added_trial(self) -> Started | None:
        awaits_baseline = self.ledger.spec.baseline and not self._record.trials
        if awaits_baseline or not self.ledger.allows_added_trial():
            return None
        return self._sampled(self._record.waiting_configs[0])

    def _new_trial(self, held: float) -> Started | None:
        spec = self.ledger.spec
        if spec.baseline and not self._record.trials and self.ledger.is_open:
            return Started(TrialId(0), spec.baseline, baseline=True)
        walk = Walk(spec, self._record)
        if (pilot := walk.pilots.due()) and self.ledger.allows_pilot(pilot):
            return pilot
        if walk.pilots.are_awaited or not self._has_room_for_another(held):
            return None
        if enqueued := next_enqueued(spec, self._record):
            return self._sampled(enqueued) if self.ledger.allows_new_trial(held) else None
        is_any_running = any(run.seed is None for run in self._record.in_state("running"))
        if spec.search.is_auto and is_any_running:  # what it shows may save the next
            return None
        if step := walk.next():
            return step if self.ledger.allows_new_trial(held, step.share) else None
        is_wanted = not spec.search.is_auto or walk.leaves_it_to_the_sampler
        return self._sampled(None) if is_wanted and self.ledger.allows_new_trial(held) else None

    def _has_room_for_another(self, held: float) -> bool:
        """Whether one more trial may run beside the others. Half of what is left waits for what they will show."""
        running = sum(trial.is_prunable for trial in self._record.in_state("running"))
        return running * self.ledger.price <= self.ledger.left() - held

    def _sampled(self, config: Added | None) -> Started | None:
        params = self.sampler.suggest(config.params if config else None)
        if params is None:
            return None
        trial = TrialId(len(self._record.trials))
        if config:
            return Started(trial, params, chosen=config.request)
        return narrowed(self.ledger.spec, self._record, Started(trial, params), self.sampler.is_new)

    # Trials that have begun

    def _promotion(self, held: float, can_start_another: bool) -> Restarted | None:
        paused = self._record.in_state("paused")
        if not (paused and self._may_promote()):
            return None
        for trial in self.pruner.best_first(paused):
            if self.pruner.review(trial, can_start_another).goes_on and self.can_resume(trial, held):
                return Restarted(trial.id, self._epoch_to_resume_from(trial))
        return None

    def _may_promote(self) -> bool:
        """Whether a paused trial may resume. A limit on time or epochs still lets one searched config finish."""
        record = self._record
        has_one = any(trial.is_prunable and (trial.is_finished or trial.state == "running") for trial in record.trials)
        return self.ledger.is_open or not (has_one or record.is_finishing or record.is_void)

    def _epoch_to_resume_from(self, trial: Trial) -> int:
        if self._may_resume_itself(trial):
            return trial.epochs
        if saves.is_unproven(self._record, trial):
            return 0
        return max((epoch for epoch, name in trial.checkpoints.items() if self._is_stored(name)), default=0)

    def _may_resume_itself(self, trial: Trial) -> bool:
        """Whether it is a program that may resume from its own folder. If it does not, it will void its epochs."""
        return (
            bool(self.ledger.spec.command)
            and not trial.is_side_run
            and trial.state == "cut off"
            and not trial.checkpoints
        )

    def can_resume(self, trial: Trial, held: float = 0) -> bool:
        """Whether the budget pays for the rest of a trial that has no worker."""
        if self._may_resume_itself(trial):  # with no epoch left to train, only a start from nothing would cost any
            starts_over = trial.epochs >= self.ledger.spec.max_epochs
        else:
            starts_over = not trial.can_resume or self._record.has_resumed_otherwise
        return self.ledger.can_finish(trial, 0 if starts_over else self._epoch_to_resume_from(trial), held)

    def prune(self, trial: Trial) -> Decision:
        """Decide whether a running trial keeps its worker."""
        if not trial.is_prunable:
            return Decision(Action.CONTINUE, "the baseline and confirmation runs are never pruned")
        if trial.share < 1:
            return Decision(
                Action.CONTINUE, "a shortened run is cheap, and does not compare with the others until its end"
            )
        is_saved = trial.last_saved_epoch == trial.epochs and not saves.is_unproven(self._record, trial)
        can_pause = is_saved and trial.can_resume and not self._record.has_resumed_otherwise
        decision = self.pruner.prune(trial, can_pause)
        is_probe = can_pause and not (trial.was_paused or trial.chosen)
        if decision.goes_on and is_probe and self._is_probing(but=trial) and self.pruner.can_tell_apart(trial):
            return Decision(Action.PAUSE, "other configs get their first epochs before any is finished")
        return decision

    def _is_probing(self, but: Trial | None = None) -> bool:
        """Whether a new trial gets only its first epochs, so that several are compared before any is finished.

        Up to half of the search's share of `search.trainings` goes to that, unless pilots have done it better.
        """
        ledger = self.ledger
        if not ledger.spec.search.trainings or ledger.spec.search.is_auto or self._record.pilots:
            return False
        probes = [trial for trial in self._record.trials if trial.is_prunable and trial is not but]
        if len(probes) >= _MOST_PROBES:
            return False
        share = ledger.limit - ledger.held_back()
        baseline = self._record.baseline
        if baseline and not baseline.is_past:
            share -= ledger.price
        return sum(map(ledger.charge, probes)) < share / 2
