"""Give an older record the fields and the events that it lacks.

Migrating a record twice does no harm. So the record is written before `run.json` gets today's format, and a driver
that is killed between the two leaves a folder that reads the same.
"""

import contextlib
import json
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pydantic

from tuner.files import write_atomic
from tuner.published import BEST_CHECKPOINT
from tuner.record.events import Concluded, Confirming, Event, Finished, Stored, TrialId, Waived
from tuner.record.log import EventLog, encode
from tuner.record.migrations import secrets, stored, tasks
from tuner.record.record import Record
from tuner.result import FORMAT, Confirmation
from tuner.space.load import Space
from tuner.space.spec import ConfirmSettings, Spec

_CAUSES = {"crashed ": "crashed", "ran out of GPU memory": "out of GPU memory"}  # by the first words of the reason


def open_log(path: Path, spec: Spec, record: Record) -> EventLog:
    """Return a log of today's events for `record` to catch up with. `spec` is as the folder stores it."""
    is_older = stored.format_of(path.with_name("run.json")) < FORMAT
    return _OlderLog(path, spec, record) if is_older else EventLog(path)


def migrate(path: Path, spec: Spec, space: Space, accepts_changes: bool) -> None:
    """Write an older log anew, or raise if its search cannot go on. The caller then writes `run.json`."""
    record = Record(spec.goal)
    log = open_log(path, spec, record)
    if isinstance(log, _OlderLog):
        record.catch_up(log)
        configs = [spec.trial_config(trial.params) for trial in record.trials if trial.id in log.started_by_1x]
        if spec.task and configs and record.epochs:
            advice = f"With search.warm_start: {path.parent.absolute()} a new search learns from this one."
            tasks.refuse_to_mix(path.parent, configs, spec.side_metrics, space.folder, accepts_changes, advice)
        write_atomic(path, "".join(f"{line}\n" for line in log.lines))
        secrets.clean(path.parent, spec, space, record)


class _OlderLog(EventLog):
    """A log that is migrated in memory, line by line as it is read."""

    def __init__(self, path: Path, spec: Spec, record: Record) -> None:
        super().__init__(path)
        self.lines: list[str] = []
        """The migrated lines so far."""
        self.started_by_1x: set[TrialId] = set()
        self._spec = spec
        self._record = record
        self._secrets = spec.find_secrets()
        self._is_driver_of_1x = True

    def replay(self, apply: Callable[[float, Event], object]) -> None:
        is_first_reading = not self.lines
        super().replay(apply)
        time = self._record.latest_at  # so that the search takes no longer than it did
        for event in self._missing_events() if is_first_reading else ():
            self.lines.append(encode(time, event))
            apply(time, event)

    def _decode(self, line: bytes) -> tuple[float, Event]:
        row = secrets.masked(json.loads(line), self._secrets)
        trial = TrialId(row.get("trial", -1), row.get("seed"))
        if row["event"] == "open":
            self._is_driver_of_1x = "format" not in row
        if row["event"] == "start" and self._is_driver_of_1x:
            self.started_by_1x.add(trial)
        if trial in self.started_by_1x:
            row |= self._missing_fields(trial, row)
        self.lines.append(json.dumps(row))
        return super()._decode(self.lines[-1].encode())

    def _missing_fields(self, trial: TrialId, row: dict[str, Any]) -> dict[str, Any]:
        """Return what a line lacks, for a trial that 1.x started."""
        if row["event"] == "report" and row["metrics"][self._spec.metric] == self._record.by_id[trial].value:
            return {"breaks_ties": False}  # the first of equal epochs was the best
        for words, cause in _CAUSES.items():
            if row["event"] == "end" and row["reason"].startswith(words):
                return {"cause": cause}
        return {}

    def _missing_events(self) -> Iterator[Event]:
        record = self._record
        summary = stored.read_json(self.path.with_name("summary.json"))
        if self.started_by_1x:
            yield Waived("config spelling")
        if any(record.by_id[trial].is_finished for trial in self.started_by_1x):
            yield Waived("cut short")  # 1.x took a training that outlasts max_epochs for complete
        if any(trial.reports for trial in record.trials):
            yield Waived("dev split")  # those trials had the dev set that the program chose
        if self._is_driver_of_1x and self._spec.search.storage is None:  # a driver will look into other storage
            yield from _checkpoints_left(self.path.parent, record)
        if record.confirmations and not record.rounds:
            settings = self._spec.confirm or ConfirmSettings(seeds=2)  # which may have been lowered since the runs
            seeds = Counter(run.number for run in record.confirmations)
            yield Confirming(max(settings.most_seeds, *seeds.values()), settings.seed_key)
        with contextlib.suppress(pydantic.ValidationError):
            yield Concluded(pydantic.TypeAdapter(Confirmation).validate_python(summary.get("confirmation")))
        if _shows_an_end(summary, record):
            yield Finished()


def _checkpoints_left(folder: Path, record: Record) -> Iterator[Stored]:
    """Yield an event for each trial that has lost a checkpoint, as 1.x did not record what it deleted."""
    names: set[str | None] = {entry.name for entry in folder.glob("checkpoints/*")}
    if not names:  # the folder was copied without them
        return
    if (folder / BEST_CHECKPOINT).exists():
        names.add(stored.published_checkpoint(folder, record))
    for trial in record.by_id.values():
        if not names.issuperset(trial.saved_ever):
            yield Stored(trial.id, [name for name in trial.saved_ever if name in names])


def _shows_an_end(summary: dict[str, Any], record: Record) -> bool:
    """Whether the release that wrote the summary had nothing more to run."""
    is_just_steered = any(time == record.latest_at for time, _ in record.steering)
    if record.unended or record.is_finishing or is_just_steered:
        return False
    is_current = summary.get("epochs_trained") == record.epochs
    return is_current and "has not ended" not in str(summary.get("conclusion"))
