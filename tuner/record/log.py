"""The event log, `events.jsonl`, holds one JSON object a line, and is only ever appended to."""

import dataclasses
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pydantic

from tuner.errors import InputError
from tuner.files import sync
from tuner.record.events import (
    Added,
    Averaged,
    Changed,
    Concluded,
    Confirming,
    Ended,
    Event,
    Finished,
    Finishing,
    Lost,
    Noted,
    Opened,
    Paused,
    Reported,
    Restarted,
    Scored,
    SetUp,
    Slept,
    Started,
    Stored,
    Surplus,
    TrialId,
    Waived,
)
from tuner.record.setup import Setup
from tuner.result import Confirmation, DevNoise, Score, Scores
from tuner.space.changes import Changes

_CLASSES: dict[str, type[Event]] = {
    "open": Opened,
    "slept": Slept,
    "start": Started,
    "setup": SetUp,
    "report": Reported,
    "note": Noted,
    "surplus": Surplus,
    "lost": Lost,
    "pause": Paused,
    "restart": Restarted,
    "end": Ended,
    "stored": Stored,
    "waived": Waived,
    "confirming": Confirming,
    "concluded": Concluded,
    "scores": Scored,
    "soup": Averaged,
    "add": Added,
    "change": Changed,
    "finishing": Finishing,
    "finished": Finished,
}
_NAMES = {kind: name for name, kind in _CLASSES.items()}
_VALIDATORS: dict[type[Event], pydantic.TypeAdapter[Event]] = {kind: pydantic.TypeAdapter(kind) for kind in _NAMES}


class EventLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._bytes_read = 0
        self._lines_read = 0

    def replay(self, apply: Callable[[float, Event], object]) -> None:
        """Hand over each event since the last call, with its time."""
        whole_lines = _without_torn_line(self._bytes(self._bytes_read)).split(b"\n")[:-1]
        for line in whole_lines:
            try:
                if line.strip():
                    apply(*self._decode(line))
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise InputError(
                    f"{self.path}:{self._lines_read + 1}: this line of the record is damaged ({_fault(error):.80}). "
                    "Restore the file, or cut it off before that line. The later trials' checkpoints then stay."
                ) from None
            self._bytes_read += len(line) + 1
            self._lines_read += 1

    def _decode(self, line: bytes) -> tuple[float, Event]:
        return decode(line)

    def drop_torn_line(self) -> None:
        data = self._bytes()
        whole = len(_without_torn_line(data))
        if whole < len(data):
            os.truncate(self.path, whole)

    def append(self, time: float, event: Event) -> None:
        """Append an event. The line is on the disk when this returns, and if it raises no part of the line is left."""
        line = (encode(time, event) + "\n").encode()
        with self.path.open("ab", buffering=0) as file:
            size = file.tell()
            try:
                while line:  # a disk that is nearly full takes a part
                    line = line[file.write(line) :]
            except OSError:
                file.truncate(size)
                raise
            if not _is_minor(event):
                os.fsync(file.fileno())
        if size == 0:
            sync(self.path.parent)

    def _bytes(self, start: int = 0) -> bytes:
        if not self.path.exists():
            return b""
        with self.path.open("rb") as file:
            file.seek(start)
            return file.read()


def encode(time: float, event: Event) -> str:
    """Return the event as a line of JSON, without the fields that have their default."""
    row: dict[str, Any] = {"event": _NAMES[type(event)], "time": time}
    for field in dataclasses.fields(event):
        value = getattr(event, field.name)
        if isinstance(value, TrialId):
            row["trial"] = value.number if value.kind == "trial" else f"{value.kind} {value.number}"
            if value.seed is not None:
                row["seed"] = value.seed
        elif isinstance(value, Changes | Setup | Confirmation | Score | Scores | DevNoise):
            row[field.name] = dataclasses.asdict(value)
        elif field.name == "metrics":  # "nan" and "inf" in quotes keep each line strict JSON
            row["metrics"] = {name: number if math.isfinite(number) else str(number) for name, number in value.items()}
        elif value != field.default:
            row[field.name] = value
    return json.dumps(row)


def decode(line: bytes) -> tuple[float, Event]:
    row = json.loads(line)
    kind = _CLASSES[row["event"]]
    if "trial" in row:
        of_the_run, _, number = str(row["trial"]).rpartition(" ")
        row["trial"] = {"number": number, "seed": row.get("seed"), "kind": of_the_run or "trial"}
    return float(row["time"]), _VALIDATORS[kind].validate_python(row)


def _without_torn_line(data: bytes) -> bytes:
    """Drop a last line that has no newline yet, or that holds the zeros that a power cut leaves."""
    whole = data[: data.rfind(b"\n") + 1]
    last_start = whole.rfind(b"\n", 0, -1) + 1
    return whole[:last_start] if b"\0" in whole[last_start:] else whole


def _is_minor(event: Event) -> bool:
    """Whether the event needs no fsync: a function may send one at every update, and nothing rests on it."""
    return isinstance(event, Noted) and event.checkpoint is None


def _fault(error: Exception) -> str:
    if isinstance(error, pydantic.ValidationError):
        first = error.errors()[0]
        return f"{first['loc'][0]}: {first['msg']}"
    return repr(error)
