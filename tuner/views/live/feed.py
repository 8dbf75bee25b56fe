"""Supply the page's data: follow the record, and send each reader only what is new to that reader."""

import contextlib
import uuid
from pathlib import Path
from typing import Any

from rich.text import Text

from tuner.errors import InputError
from tuner.lock import is_locked
from tuner.record.events import TrialEvent
from tuner.record.folder import RUN_FILE, RunFolder
from tuner.record.trial import Trial
from tuner.search.budget import Ledger
from tuner.space import secrets
from tuner.space.changes import BUDGET_KEYS, with_settings
from tuner.space.params import Param
from tuner.space.spec import Spec
from tuner.steering.inbox import Inbox
from tuner.steering.requests import Add, Set
from tuner.steering.wording import TOO_LOW_A_BUDGET, price_of_stop
from tuner.views import page
from tuner.views.page import Row, cell
from tuner.views.plots import figures
from tuner.views.plots.style import Figure
from tuner.views.status import Status, phase_of_driver
from tuner.views.text import printable

_LOG_BYTES = 200_000


class Feed:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._start_over()
        self._catch_up()

    def _start_over(self) -> None:
        self._settings_written_at = self._stamp()
        self.run = RunFolder.unread(self._path)
        self._log = self.run.event_log()
        self._edition = uuid.uuid4().hex
        """An id that changes whenever all rows are rebuilt."""
        self._version = 0
        self._facts: object = None
        self._is_live = False
        self._idle_phase = (-1, "")
        """The phase as of that version, which takes long to work out."""
        self._columns: object = None
        self._stale: dict[Trial, None] = {}
        self._rows: dict[Trial, tuple[int, Row]] = {}
        """Each row, with the version at which it last changed."""
        self.run.record.listeners.append(self._on_event)

    def _stamp(self) -> int | None:
        path = self._path / RUN_FILE
        return path.stat().st_mtime_ns if path.exists() else None

    def _on_event(self, trial: Trial, event: TrialEvent) -> None:
        if not trial.is_side_run:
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
            self._stale |= dict.fromkeys([*record.trials, *record.confirmations])
        phase = phase_of_driver(self.run) if self._is_live else None
        counts = (len(record.steering), len(record.scorings), len(record.soups))
        facts = (phase, counts, [pilot.state for pilot in record.pilots], Inbox(self._path).waiting())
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
        status = Status.of(self.run, self._is_live)
        curves = [row["curve"] for _, row in self._rows.values() if row["curve"]]
        return figures.of_progress(self.run, status.leader, status.result.front, curves)

    def _row(self, trial: Trial) -> Row:
        return page.row_of(self.run, trial) | {"label": trial.label, "price_of_stop": price_of_stop(self.run, trial)}

    def _overview(self) -> dict[str, Any]:
        run = self.run
        status = Status.of(run, self._is_live)
        return {
            "phase": status.phase,
            "warning": status.warning,
            "parts": page.parts(run, status),
            "columns": page.columns(run, status),
            "waiting_rows": _waiting_rows(run, status),
            "settings": _settings(_after_waiting_requests(run.spec, status)),
            "settings_now": _settings(run.spec),
        }

    def log(self, name: str, start: int) -> dict[str, Any]:
        """Return a trial's log from byte `start` on, or only its end if that would be too long.

        `text` has whole lines, up to byte `end`. The `last_line` may yet be drawn again, as a progress bar is.
        """
        trial = next((trial for trial in self._rows if trial.name == name), None)
        path = self.run.log(trial).resolve() if trial else None
        if not (path and path.is_relative_to(self._path.resolve()) and path.is_file()):  # a link may lead anywhere
            return {"text": "", "last_line": "", "start": 0, "end": 0}
        size = path.stat().st_size
        start = max(start if 0 <= start <= size else 0, size - _LOG_BYTES)
        with path.open("rb") as file:
            file.seek(start)
            lines, newline, last_line = file.read(_LOG_BYTES).rpartition(b"\n")
        text = self._as_a_terminal_shows(lines + newline)
        end = start + len(lines + newline)
        return {"text": text, "last_line": self._as_a_terminal_shows(last_line), "start": start, "end": end}

    def _as_a_terminal_shows(self, output: bytes) -> str:
        """Drop colour codes, and all but the last state of a line that was drawn again."""
        text = secrets.masked(output.decode(errors="replace"), self.run.find_secrets())
        lines = [Text.from_ansi(line.rstrip("\r")).plain for line in text.split("\n")]
        return printable("\n".join(lines))

    def has_ended(self) -> bool:
        self._catch_up()
        return not self._is_live and self._phase_without_driver() == "ended"

    def _phase_without_driver(self) -> str:
        if self._idle_phase[0] != self._version:
            self._idle_phase = (self._version, Status.of(self.run, False).phase)
        return self._idle_phase[1]


def _after_waiting_requests(spec: Spec, status: Status) -> Spec:
    for envelope in status.waiting:
        if isinstance(envelope.request, Set):
            with contextlib.suppress(InputError):  # the driver will refuse it too
                spec = with_settings(spec, envelope.request.values)
    return spec


def _waiting_rows(run: RunFolder, status: Status) -> list[Row]:
    """Return a row for each config that has been added and has not started."""
    ledger = Ledger(run.spec, run.record)
    configs = []
    for place, config in enumerate(run.record.waiting_configs, 1):
        outlook = "it takes the next free worker" if ledger.pays_for_added(place) else TOO_LOW_A_BUDGET
        configs.append((config.params, f"added; {outlook}"))
    for envelope in status.waiting:
        if isinstance(request := envelope.request, Add):
            like = "the best trial" if request.like is None else f"trial {request.like}"
            configs.append(
                (request.values, f"added by {envelope.by}, and otherwise like {like}; it waits for a driver")
            )
    blank: Row = dict.fromkeys(("number", "epochs", "best_epoch", "cost"))
    blank |= {"state": "waiting", "has_ended": False, "is_finished": False, "scores": {}}
    return [
        blank | {"name": f"waiting_{index}", "note": note, "settings": {key: cell(values[key]) for key in values}}
        for index, (values, note) in enumerate(configs)
    ]


def _settings(spec: Spec) -> dict[str, Any]:
    """Return what the forms can change."""
    budget = {key: getattr(spec.search, key) for key in BUDGET_KEYS}
    return {"budget": budget, "space": [_range(key, param) for key, param in spec.space.items()]}


def _range(key: str, param: Param) -> dict[str, Any]:
    choices = param.choices and list(map(cell, param.choices))
    return {"key": key, "low": param.low, "high": param.high, "choices": choices, "when": param.describe_when()}
