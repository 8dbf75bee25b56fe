"""Bring the user's past runs into the record. One that counts is a finished trial that cost nothing."""

import math
from collections.abc import Sequence

from tuner.record.events import Ended, EndState, Reported, Started, TrialId
from tuner.record.past_run import PastRun
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.reports.past_runs import doubt_after_check, epochs_of
from tuner.space.spec import Spec


class PastRuns:
    def __init__(self, spec: Spec, record: Record, runs: Sequence[PastRun]) -> None:
        self._spec = spec
        self._record = record
        self._runs = {run.name: run for run in runs}

    def _check_of(self, run: PastRun) -> Trial | None:
        return next((check for check in self._record.checks if check.source == run.name), None)

    def _trial_of(self, run: PastRun) -> Trial | None:
        return next((trial for trial in self._record.trials if trial.source == run.name), None)

    def _counts(self, run: PastRun) -> bool:
        check = self._check_of(run)
        return not run.doubt and (run.traces is None or (check is not None and check.state == "completed"))

    # Checks

    def check_due(self) -> Started | None:
        for run in self._runs.values():
            if run.traces and not run.doubt and self._check_of(run) is None:
                check = TrialId(len(self._record.checks), kind="check")
                return Started(check, run.params, share=0.0, epochs=1, source=run.name)
        return None

    def model_of(self, check: Trial) -> str | None:
        run = self._runs.get(check.source or "")
        return run.traces.model if run and run.traces else None

    def doubt_after(self, check: Trial) -> str | None:
        run = self._runs.get(check.source or "")
        return doubt_after_check(self._spec, run, check) if run else "it is no longer in search.past_runs"

    # What comes of them

    def to_admit(self) -> list[PastRun]:
        """Return the runs that count and are not yet whole in the record. The baseline must be the first trial."""
        spec, record = self._spec, self._record
        if self.check_due() or any(not check.has_ended for check in record.checks):
            return []
        runs = [run for run in self._runs.values() if self._counts(run)]
        runs = [run for run in runs if not (trial := self._trial_of(run)) or not trial.has_ended]
        runs.sort(key=lambda run: not self._has_baselines_values(run))
        awaits_baseline = spec.baseline and not record.trials
        return [] if runs and awaits_baseline and not self._has_baselines_values(runs[0]) else runs

    def _has_baselines_values(self, run: PastRun) -> bool:
        baseline = self._spec.baseline
        return baseline is not None and self._spec.key_of(run.params) == self._spec.key_of(baseline)

    def admit(self) -> None:
        """Write the runs that count into the record. After a kill, this goes on where it was."""
        record = self._record
        for run in self.to_admit():
            is_baseline = not record.trials and self._has_baselines_values(run)
            start = Started(TrialId(len(record.trials)), run.params, is_baseline, origin="past", source=run.name)
            trial = self._trial_of(run) or record.add(start)
            epochs = epochs_of(self._spec, run, self._check_of(run))
            for metrics in epochs[trial.epochs :]:
                record.add(Reported(trial.id, trial.epochs + 1, metrics, can_resume=False))
            record.add(Ended(trial.id, _state_after(epochs[-1][self._spec.metric]), f"past run {run.name}"))

    def for_the_sampler(self) -> list[Trial]:
        """Return the runs that have a score but do not count, as the trials of another search."""
        other = Record(self._spec.goal)
        for run in self._runs.values():
            check = self._check_of(run)
            is_refused = run.doubt or (check is not None and check.is_bad)
            if is_refused and run.reports and not self._spec.conditions.missing(run.params):
                trial = other.add(Started(TrialId(len(other.trials)), run.params, origin="past"))
                best = min(run.reports, key=self._spec.goal.rank)
                other.add(Reported(trial.id, 1, best))
                other.add(Ended(trial.id, _state_after(best[self._spec.metric]), ""))
        return other.trials


def _state_after(last_value: float) -> EndState:
    return "completed" if math.isfinite(last_value) else "diverged"
