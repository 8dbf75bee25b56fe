"""Keep the files that derive from the record fresh while a search runs."""

import dataclasses
import time
from collections.abc import Callable
from typing import Protocol

from tuner.files import strict_json, write_atomic
from tuner.outcome.summary import Outcome, outcome_of
from tuner.published import Published
from tuner.record.events import Ended, Restarted, TrialEvent
from tuner.record.folder import BEST_CONFIG, CHALLENGER_CONFIG, RunFolder
from tuner.record.trial import Trial
from tuner.result import Result
from tuner.space import secrets, yaml_io
from tuner.views.leaderboard import trials_csv
from tuner.views.report import REPORT, write_report
from tuner.views.status import Status
from tuner.views.study import journal
from tuner.views.tensorboard import Curves

_LEAST_PAUSE_SECONDS = 2
_SHARE_OF_TIME = 0.02  # the most of the driver's that writing the results may take, while the winner stays


class Checkpoints(Protocol):
    published: Published

    def withdraw_unless(self, name: str | None) -> bool: ...

    def publish(self, name: str | None) -> None: ...

    def publish_soup(self, name: str | None) -> None: ...


class Outputs:
    """The writer of the result files: at once when the winner changes, and otherwise every few seconds."""

    def __init__(
        self, run: RunFolder, checkpoints: Checkpoints, before_a_copy: Callable[[], None] = lambda: None
    ) -> None:
        self.run = run
        self._checkpoints = checkpoints
        self._before_a_copy = before_a_copy
        self._curves = Curves(run)
        self._changed = set(run.record.by_id.values())
        self._due = time.monotonic()
        self._written: Outcome | None = None
        run.record.listeners.append(self._on_event)

    def _on_event(self, trial: Trial, event: TrialEvent) -> None:
        self._changed.add(trial)
        if isinstance(event, Restarted):
            self._curves.forget(trial)
        is_requeued = isinstance(event, Restarted) and event.cause
        if is_requeued or (isinstance(event, Ended) and self._may_change_the_winner(trial)):
            self.refresh()

    def _may_change_the_winner(self, trial: Trial) -> bool:
        if trial.is_side_run:
            return False
        best = self._written.result.best if self._written else None
        if best is None or not trial.is_prunable or trial.voids_the_search:
            return True
        winner = self.run.record.trials[best.trial]
        has_been_confirmed = bool(self.run.record.confirmations)  # then the winner need not have the best value
        is_ahead = trial.value is not None and (trial.rank, trial.number) < (winner.rank, winner.number)
        return has_been_confirmed or not winner.is_finished or is_ahead

    def tick(self) -> None:
        if self._changed and time.monotonic() > self._due:
            self._write_curves()
            began = time.monotonic()
            self.refresh()
            seconds = time.monotonic() - began
            self._due = time.monotonic() + max(_LEAST_PAUSE_SECONDS, seconds / _SHARE_OF_TIME)

    def refresh(self) -> None:
        """Write the results. A report from an earlier run of the search is written again if its answer has changed."""
        before = self._written
        outcome = self._write_results()
        if (self.run.path / REPORT).exists() and (before is None or _answer(before) != _answer(outcome)):
            write_report(self.run, Status.of(self.run, True, outcome))

    def finish(self, is_interrupted: bool = False) -> Result:
        outcome = self._write_results()
        self._write_curves()
        write_atomic(self.run.path / "optuna.log", journal(self.run))
        status = Status.of(self.run, False, outcome) if is_interrupted else Status.at_the_end(self.run, outcome)
        write_report(self.run, status)
        return outcome.result

    def _write_curves(self) -> None:
        while self._changed:
            self._curves.write(self._changed.pop())

    def _write_results(self) -> Outcome:
        """Write the configs, the summary and the table, and publish the best model.

        The old model is removed first and the new one comes last, so no kill leaves a config beside another's model.
        """
        outcome = outcome_of(self.run)
        if self._checkpoints.withdraw_unless(outcome.checkpoint):
            outcome = outcome_of(self.run)  # that model may have been the last copy of a checkpoint
        self._checkpoints.publish_soup(outcome.soup.checkpoint if outcome.soup else None)
        result = outcome.result
        best_config = result.best.config if result.best else None
        configs = {BEST_CONFIG: best_config, CHALLENGER_CONFIG: outcome.challenger_config}
        for name, config in configs.items():
            text = None if config is None else yaml_io.dump(self.run.usable(config))
            self._checkpoints.published.put_text(name, text, is_private=secrets.MARK in str(config))
        write_atomic(self.run.path / "summary.json", strict_json(dataclasses.asdict(result)))
        write_atomic(self.run.path / "trials.csv", trials_csv(self.run))
        if outcome.checkpoint != self._checkpoints.published.source:
            self._before_a_copy()
        self._checkpoints.publish(outcome.checkpoint)
        self._written = outcome
        return outcome


def _answer(outcome: Outcome) -> tuple[object, ...]:
    result = outcome.result
    return result.best, outcome.checkpoint, result.confirmation and result.confirmation.verdict
