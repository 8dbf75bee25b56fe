"""The search as a state machine: it hands out trials, takes their reports, and answers go on or stop."""

import math
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from tuner.curves import find_key, plain_name
from tuner.result import State
from tuner.search import confirm
from tuner.search.asha import Asha
from tuner.search.proposer import Proposer
from tuner.search.record import Record, Trial
from tuner.space.spec import Spec

_GIVE_UP_AFTER = 5  # first trials that all fail the same way
_MOST_BARREN = 25  # trials in a row without one epoch, which no budget of epochs would ever stop


class Search:
    def __init__(
        self,
        spec: Spec,
        record: Record,
        foreign: Sequence[Trial] = (),
        is_stored: Callable[[str], bool] = lambda checkpoint: True,
    ) -> None:
        """Go on from what the record holds. `foreign` are an earlier search's trials, for the sampler to learn from."""
        self.spec, self.record, self.goal, self._is_stored = spec, record, spec.goal, is_stored
        self.active: set[Trial] = set()
        self.is_over = False
        """Set by `next` once no trial is running and none will start."""
        self._barren = 0
        self._used_up = False
        # A second attempt goes a little further than the first, in case those configs really were all bad.
        self._give_up_at = max(_GIVE_UP_AFTER, len(record.trials) + 2)
        if all(trial.state in ("failed", "running") for trial in record.trials):
            for trial in record.trials:
                if trial.state == "failed":  # the function may have been mended since
                    record.add("restart", trial, epoch=0, cause="every trial had failed")

        self.asha = Asha(spec)
        for trial in foreign:
            self.asha.marks[trial] = self.asha.marks_of(trial)  # read by the sampler, but on no rung
        self.proposer = Proposer(spec, self.asha, foreign)
        for trial in record.trials:
            self.asha.update(trial)
            self.proposer.add(trial)
        for trial in record.runs.values():
            if trial.state == "running" and trial.reports:  # the decision on its last report may have been cut off
                self._judge(trial)
        self._waiting = deque(trial for trial in record.runs.values() if trial.state == "running")

    def next(self) -> Trial | None:
        """A trial to run now, from the checkpoint of its last epoch if it has epochs."""
        trial = self._resumed() or self._new_trial() or self._new_confirmation()
        if trial:
            self.active.add(trial)
        self.is_over = not self.active
        return trial

    def _resumed(self) -> Trial | None:
        if not self._waiting:
            return None
        trial = self._waiting.popleft()
        self.rewind(
            trial, max((epoch for epoch, name in trial.checkpoints.items() if self._is_stored(name)), default=0)
        )
        return trial

    def has_work(self) -> bool:
        return bool(self._waiting or self._may_start() or confirm.missing_runs(self.spec, self.record))

    def _may_start(self) -> bool:
        record, budget = self.record, self.spec.search
        return not (
            self._used_up
            or len(record.trials) >= self.spec.most_trials
            or (budget.epochs and record.epochs >= budget.epochs)
            or (budget.time_limit and record.seconds >= budget.time_limit)
            or self.gave_up()
        )

    def _new_trial(self) -> Trial | None:
        if not self._may_start():
            return None
        record = self.record
        baseline = None if record.trials else self.spec.baseline
        params = baseline or self.proposer.propose()
        if params is None:
            self._used_up = True
            return None
        record.add("start", Trial(len(record.trials), params), params=params, baseline=bool(baseline) or None)
        self.proposer.add(record.trials[-1])
        return record.trials[-1]

    def _new_confirmation(self) -> Trial | None:
        if any(trial.seed is None for trial in self.active):
            return None
        for original, seed in confirm.missing_runs(self.spec, self.record):
            run = Trial(original.number, original.params, seed=seed)
            self.record.add("start", run, params=run.params, baseline=original.is_baseline or None)
            return self.record.runs[run.name]
        return None

    def gave_up(self) -> str | None:
        """Why no more trials start although there is budget left, if that is so."""
        if self._barren >= _MOST_BARREN:
            return f"{self._barren} trials in a row failed before their first epoch"
        failed = []
        for trial in self.record.trials:
            if trial.state == "failed":
                failed.append(trial)
            elif trial.state != "running":
                return None
        ways = {re.sub(r"[-+.\de]*\d", "#", trial.reason) for trial in failed}
        return "the first trials all failed alike" if len(failed) >= self._give_up_at and len(ways) == 1 else None

    def report(self, trial: Trial, metrics: Mapping[str, float], checkpoint: str | None = None) -> bool:
        """Take a report, and say whether the trial goes on. One without the metric is kept, but is no epoch."""
        key = find_key(self.goal.metric, metrics)
        if trial.epochs >= self.spec.max_epochs and key:
            return True
        if key is None:
            is_wanted = trial.epochs and trial.epochs not in trial.checkpoints  # a save just after the epoch's report
            self.record.add("note", trial, metrics=dict(metrics), checkpoint=checkpoint if is_wanted else None)
            return True
        # Trainers log the rate and the norm with the training loss, apart from their evaluations.
        carried = {k: v for k, v in trial.extras.items() if plain_name(k) in ("learning_rate", "grad_norm")}
        values = carried | dict(metrics) | {self.goal.metric: metrics[key]}
        self.record.add("report", trial, epoch=trial.epochs + 1, metrics=values, checkpoint=checkpoint)
        self._judge(trial)
        return trial.state == "running"

    def _judge(self, trial: Trial) -> None:
        value = trial.reports[-1][self.goal.metric]
        if not math.isfinite(value):
            self._end(trial, "diverged", f"{self.goal.metric} became {value} at epoch {trial.epochs}")
            return
        self._update_rungs(trial)
        if trial.epochs < self.spec.max_epochs and self.goal.out_of_patience(trial.reports):
            self._end(trial, "converged", self.goal.patience_reason())
        elif trial.seed is None and (reason := self.asha.verdict(trial)):
            self._end(trial, "pruned", reason)

    def finish(self, trial: Trial) -> None:
        """The trial's function returned."""
        if trial.reports:
            self._end(trial, "completed", "")
        else:
            keys = f"only {', '.join(trial.extras)}" if trial.extras else "nor anything else"
            self.fail(trial, f"never reported '{self.goal.metric}', {keys}")

    def fail(self, trial: Trial, reason: str) -> None:
        self._end(trial, "failed", reason)

    def time_out(self, trial: Trial) -> None:
        limit = f"trial_timeout ({self.spec.search.trial_timeout:g} s)"
        if trial.epochs >= self.spec.max_epochs:
            self._end(trial, "completed", f"ended by {limit} after its last epoch")
        else:
            self.fail(trial, f"timed out: no epoch within {limit}")

    def lose(self, trial: Trial, cause: str) -> None:
        """The trial's worker or node died. It is tried again, and its config is not blamed."""
        if trial.losses >= self.spec.search.retries:
            self._end(trial, "failed", f"lost {trial.losses + 1} times: {cause}", blamed=False)
        else:
            self.record.add("lost", trial, cause=cause)
            self.active.remove(trial)
            self._waiting.append(trial)

    def rewind(self, trial: Trial, epoch: int) -> None:
        """The trial goes on from this epoch, and what it reported later is void."""
        self.record.add("restart", trial, epoch=epoch)
        self._update_rungs(trial)

    def _end(self, trial: Trial, state: State, reason: str, blamed: bool = True) -> None:
        self.record.add("end", trial, state=state, reason=reason, blamed=None if blamed else False)
        self._barren = 0 if trial.reports else self._barren + 1
        self.active.discard(trial)
        self._update_rungs(trial)

    def _update_rungs(self, trial: Trial) -> None:
        if trial.seed is None:
            self.asha.update(trial)
