"""The files that are derived from the record, kept fresh while a search runs."""

import dataclasses
import time
from collections.abc import Callable

from tuner.files import strict_json, write_atomic
from tuner.result import Result
from tuner.search.folder import BEST_CONFIG, RunFolder
from tuner.search.outcome import summarize
from tuner.search.record import Event, Trial
from tuner.space import yaml_io
from tuner.views.report import write_report
from tuner.views.spreadsheet import trials_csv
from tuner.views.study import journal
from tuner.views.tensorboard import Curves

_SHARE_OF_TIME = 0.02


class Outputs:
    def __init__(self, run: RunFolder, publish: Callable[[int | None], None]) -> None:
        """`publish` is told the winner's number whenever its config is written."""
        self.run, self._publish = run, publish
        self._curves = Curves(run)
        self._changed = set(run.record.runs.values())
        self._due = time.monotonic()
        run.record.listeners.append(self._on_event)

    def _on_event(self, trial: Trial, event: Event) -> None:
        self._changed.add(trial)
        if event["event"] == "restart":
            self._curves.forget(trial)

    def tick(self) -> None:
        if self._changed and time.monotonic() > self._due:
            self._write_curves()
            began = time.monotonic()
            self._write_results()
            self._due = time.monotonic() + max(2, (time.monotonic() - began) / _SHARE_OF_TIME)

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
        result, path = summarize(self.run), self.run.path
        if result.best:
            write_atomic(path / BEST_CONFIG, yaml_io.dump(result.best.config))
        self._publish(result.best.trial if result.best else None)
        write_atomic(path / "summary.json", strict_json(dataclasses.asdict(result)))
        write_atomic(path / "trials.csv", trials_csv(self.run))
        return result
