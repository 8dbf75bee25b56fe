"""`events.jsonl`: one JSON object a line, only ever appended to."""

import dataclasses
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pydantic

from tuner.errors import InputError
from tuner.record.events import (
    Added,
    Changed,
    Ended,
    Event,
    Finished,
    Finishing,
    Lost,
    Noted,
    Opened,
    Paused,
    Reported,
    Requeued,
    Restarted,
    Started,
    Steering,
    TrialId,
)
from tuner.space.changes import Changes

_CLASSES: dict[str, type[Event]] = {
    "open": Opened,
    "start": Started,
    "report": Reported,
    "note": Noted,
    "lost": Lost,
    "pause": Paused,
    "restart": Restarted,
    "end": Ended,
    "add": Added,
    "change": Changed,
    "finishing": Finishing,
    "finished": Finished,
}
_NAMES = {kind: name for name, kind in _CLASSES.items()} | {Requeued: "restart"}
_VALIDATORS: dict[type[Event], pydantic.TypeAdapter[Event]] = {kind: pydantic.TypeAdapter(kind) for kind in _NAMES}


class EventLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._bytes_read = 0
        self._lines_read = 0

    def replay(self, apply: Callable[[float, Event], object]) -> None:
        """Hand over each event since the last call, with its time. A last line without its end is not yet an event."""
        whole_lines = self._bytes(self._bytes_read).split(b"\n")[:-1]
        for line in whole_lines:
            try:
                if line.strip():
                    apply(*decode(line))
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise InputError(
                    f"{self.path}:{self._lines_read + 1}: this line of the record is damaged ({_fault(error):.80}). "
                    "Restore the file, or cut it off before that line."
                ) from None
            self._bytes_read += len(line) + 1
            self._lines_read += 1

    def drop_torn_line(self) -> None:
        data = self._bytes()
        whole = data.rfind(b"\n") + 1
        if whole < len(data):
            os.truncate(self.path, whole)

    def append(self, time: float, event: Event) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(encode(time, event) + "\n")
            if isinstance(event, Steering) or _frees_checkpoints(event):
                file.flush()
                os.fsync(file.fileno())

    def _bytes(self, start: int = 0) -> bytes:
        if not self.path.exists():
            return b""
        with self.path.open("rb") as file:
            file.seek(start)
            return file.read()


def encode(time: float, event: Event) -> str:
    """A field that has its default is left out."""
    row: dict[str, Any] = {"event": _NAMES[type(event)], "time": time}
    for field in dataclasses.fields(event):
        value = getattr(event, field.name)
        if isinstance(value, TrialId):
            row["trial"] = value.number
            if value.seed is not None:
                row["seed"] = value.seed
        elif isinstance(value, Changes):
            row["changes"] = dataclasses.asdict(value)
        elif field.name == "metrics":  # "nan" and "inf" in quotes keep each line strict JSON
            row["metrics"] = {name: number if math.isfinite(number) else str(number) for name, number in value.items()}
        elif value != field.default:
            row[field.name] = value
    return json.dumps(row)


def decode(line: bytes) -> tuple[float, Event]:
    row = json.loads(line)
    kind = _CLASSES[row["event"]]
    if kind is Restarted and "cause" in row:  # the two are stored under one name
        kind = Requeued
    if "trial" in row:
        row["trial"] = {"number": row["trial"], "seed": row.get("seed")}
    return float(row["time"]), _VALIDATORS[kind].validate_python(row)


def _frees_checkpoints(event: Event) -> bool:
    """Older checkpoints are deleted after such an event, so it must be on disk first."""
    if isinstance(event, Reported | Noted):
        return event.checkpoint is not None
    return isinstance(event, Ended)


def _fault(error: Exception) -> str:
    if isinstance(error, pydantic.ValidationError):
        first = error.errors()[0]
        return f"{first['loc'][0]}: {first['msg']}"
    return repr(error)
