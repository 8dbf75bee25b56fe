"""The files that are derived from the record, kept fresh while a search runs."""

import dataclasses
import time
from collections.abc import Callable

from tuner.files import strict_json, write_atomic
from tuner.record.events import Requeued, Restarted, TrialEvent
from tuner.record.folder import BEST_CONFIG, CHALLENGER_CONFIG, RunFolder
from tuner.record.trial import Trial
from tuner.result import Result
from tuner.search.outcome import summarize
from tuner.space import yaml_io
from tuner.views.report import write_report
from tuner.views.spreadsheet import trials_csv
from tuner.views.study import journal
from tuner.views.tensorboard import Curves

_LEAST_PAUSE_SECONDS = 2
_SHARE_OF_TIME = 0.02  # the most of the driver's that writing the results may take


class Outputs:
    def __init__(self, run: RunFolder, publish: Callable[[int | None], None]) -> None:
        """`publish` is told the winner's number whenever its config is written."""
        self.run = run
        self._publish = publish
        self._curves = Curves(run)
        self._changed = set(run.record.by_id.values())
        self._due = time.monotonic()
        run.record.listeners.append(self._on_event)

    def _on_event(self, trial: Trial, event: TrialEvent) -> None:
        self._changed.add(trial)
        if isinstance(event, Restarted | Requeued):
            self._curves.forget(trial)

    def tick(self) -> None:
        if self._changed and time.monotonic() > self._due:
            self._write_curves()
            began = time.monotonic()
            self._write_results()
            seconds = time.monotonic() - began
            self._due = time.monotonic() + max(_LEAST_PAUSE_SECONDS, seconds / _SHARE_OF_TIME)

    def finish(self) -> Result:
        result = self._write_results()
        self._write_curves()
        write_atomic(self.run.path / "optuna.log", journal(self.run))
        write_report(self.run, result)
        return result

    def _write_curves(self) -> None:
        while self._changed:
            self._curves.write(self._changed.pop())

    def _write_results(self) -> Result:
        result = summarize(self.run)
        path = self.run.path
        if result.best:
            write_atomic(path / BEST_CONFIG, yaml_io.dump(result.best.config))
        else:  # a stricter constraint has ruled the winner out
            (path / BEST_CONFIG).unlink(missing_ok=True)
        self._write_challenger(result)
        self._publish(result.best.trial if result.best else None)
        write_atomic(path / "summary.json", strict_json(dataclasses.asdict(result)))
        write_atomic(path / "trials.csv", trials_csv(self.run))
        return result

    def _write_challenger(self, result: Result) -> None:
        """Only while it is not the winner."""
        path = self.run.path / CHALLENGER_CONFIG
        found = result.confirmation
        if found and found.challenger is not None and found.challenger != found.winner:
            write_atomic(path, yaml_io.dump(self.run.config_of(self.run.record.trials[found.challenger])))
        else:
            path.unlink(missing_ok=True)
