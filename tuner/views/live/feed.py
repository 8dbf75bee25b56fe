"""Supplies the page's data. It follows the record, and sends each reader only what that reader has not seen."""

import json
import uuid
from pathlib import Path
from typing import Any

from tuner.lock import is_locked
from tuner.record.events import TrialEvent
from tuner.record.folder import RUN_FILE, RunFolder
from tuner.record.log import EventLog
from tuner.record.trial import Trial
from tuner.result import Result
from tuner.search.budget import epoch_limit, most_trials
from tuner.search.constraints import violation
from tuner.search.ranking import leader
from tuner.space.changes import BUDGET_KEYS
from tuner.space.params import Param
from tuner.steering.inbox import Inbox
from tuner.views.history import history
from tuner.views.leaderboard import note_of, settings_of, shown_metrics, tally
from tuner.views.plots import figures
from tuner.views.plots.curves import curve_of
from tuner.views.plots.style import Figure
from tuner.views.status import Status
from tuner.views.text import duration, printable, show

Row = dict[str, Any]
_LOG_BYTES = 200_000


class Feed:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._start_over()
        self._catch_up()

    def _start_over(self) -> None:
        self._settings_written_at = self._stamp()
        self.run = RunFolder.unread(self._path)
        self._log = EventLog(self.run.events)
        self._edition = uuid.uuid4().hex
        """The edition changes whenever all rows are rebuilt."""
        self._version = 0
        self._facts: object = None
        self._is_live = False
        self._columns: object = None
        self._stale: dict[Trial, None] = {}
        self._rows: dict[Trial, tuple[int, Row]] = {}
        """Each row is kept with the version at which it last changed."""
        self.run.record.listeners.append(self._on_event)

    def _stamp(self) -> int | None:
        path = self._path / RUN_FILE
        return path.stat().st_mtime_ns if path.exists() else None

    def _on_event(self, trial: Trial, event: TrialEvent) -> None:
        self._stale[trial] = None

    def _catch_up(self) -> None:
        if self._stamp() != self._settings_written_at:  # a new driver
            self._start_over()
        record = self.run.record
        self._is_live = is_locked(self._path)  # before the record is read, so that a driver's last events are in it
        record.catch_up(self._log)
        if not self._is_live:
            record.cut_off()
        # Being cut off is no event of the trial's.
        self._stale |= dict.fromkeys(trial for trial, (_, row) in self._rows.items() if row["state"] != trial.state)
        if (columns := list(self.run.spec.space)) != self._columns:
            self._columns = columns
            self._stale |= dict.fromkeys(record.by_id.values())
        facts = (self._is_live, len(record.steering), record.is_finishing, Inbox(self._path).waiting())
        if self._stale or facts != self._facts:
            self._version += 1
            self._facts = facts
            self._rows |= {trial: (self._version, self._row(trial)) for trial in self._stale}
            self._stale = {}

    def news(self, edition: str, version: int) -> dict[str, Any]:
        """Return what is new to a reader who has seen everything up to this version of this edition."""
        self._catch_up()
        seen = version if edition == self._edition else 0
        news: dict[str, Any] = {"edition": self._edition, "version": self._version}
        if seen < self._version:
            news["rows"] = [row for changed_at, row in self._rows.values() if changed_at > seen]
            news["overview"] = self._overview()
        return news

    def figures(self) -> list[Figure]:
        result = Status.of(self.run, self._is_live).result
        curves = [row["curve"] for _, row in self._rows.values() if row["curve"]]
        return figures.of_progress(self.run, self._leader(result), result.front, curves)

    def _leader(self, result: Result) -> Trial | None:
        """Return the leading trial. While the search itself goes on, that may be a running trial."""
        record = self.run.record
        if result.best and all(trial.has_ended for trial in record.trials):
            return record.trials[result.best.trial]
        return leader(self.run.spec, record)

    def _row(self, trial: Trial) -> Row:
        run = self.run
        names = [run.spec.metric, "perplexity", *run.spec.side_metrics]
        settings = settings_of(run, trial)
        is_confirmation = trial.role == "confirmation"
        return {
            "name": trial.name,
            "number": trial.number,
            "state": trial.state,
            "has_ended": trial.has_ended,
            "epochs": trial.epochs,
            "cost": None if trial.is_bad or is_confirmation or violation(run.spec, trial) else trial.cost,
            "scores": {name: show(float(value)) for name in names if (value := trial.reported(name)) is not None},
            "settings": {key: _cell(value) for key, value in settings.items()},
            "note": printable(note_of(run, trial)),
            "curve": None if is_confirmation else curve_of(run, trial),
        }

    def _overview(self) -> dict[str, Any]:
        run = self.run
        status = Status.of(run, self._is_live)
        first = self._leader(status.result)
        return {
            "name": printable(run.path.resolve().name),
            "is_live": status.is_live,
            "has_ended": status.has_ended,
            "is_finishing": run.record.is_finishing,
            "conclusion": printable(status.result.conclusion),
            "tally": tally(run),
            "time_left": duration(status.seconds_left) if status.seconds_left else None,
            "budget_used": self._budget_used(),
            "leader": first.name if first else None,
            "baseline": run.record.baseline.name if run.record.baseline else None,
            "metrics": shown_metrics(run, run.record.trials),
            "budget": {key: getattr(run.spec.search, key) for key in BUDGET_KEYS},
            "space": [_range(key, param) for key, param in run.spec.space.items()],
            "history": history(run.record),
            "waiting": status.waiting,
        }

    def _budget_used(self) -> float:
        """Return the used share of whichever budget is nearest to its end."""
        spec = self.run.spec
        record = self.run.record
        shares = [len(record.trials) / most_trials(spec, record)]
        shares.append(record.epochs_spent() / epoch_limit(spec))
        if spec.search.epochs:
            shares.append(record.epochs / spec.search.epochs)
        if spec.search.time_limit:
            shares.append(record.seconds / spec.search.time_limit)
        return min(1, max(shares))

    def log(self, name: str, start: int) -> dict[str, Any]:
        """Return a trial's log from byte `start` on, or only its end if that would be too long."""
        trial = next((trial for trial in self._rows if trial.name == name), None)
        path = self.run.log(trial).resolve() if trial else None
        if not (path and path.is_relative_to(self._path.resolve()) and path.is_file()):  # a link may lead anywhere
            return {"text": "", "start": 0, "end": 0}
        size = path.stat().st_size
        start = max(start if 0 <= start <= size else 0, size - _LOG_BYTES)
        with path.open("rb") as file:
            file.seek(start)
            data = file.read(_LOG_BYTES)
        text = data.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
        return {"text": printable(text), "start": start, "end": start + len(data)}


def _cell(value: Any) -> dict[str, str]:
    """Return the value as the page shows it, and as one would type it after `KEY=`."""
    return {"shown": show(value)[:80], "typed": json.dumps(value, ensure_ascii=False)}


def _range(key: str, param: Param) -> dict[str, Any]:
    choices = param.choices and list(map(_cell, param.choices))
    return {"key": key, "low": param.low, "high": param.high, "choices": choices, "when": param.describe_when()}
