"""Read and clean a run folder of format 3 or older, which holds the secrets of its config in clear."""

import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path

from tuner.files import write_atomic
from tuner.published import OWNER_ONLY
from tuner.record.events import Ended, Event, Lost, Restarted
from tuner.record.log import EventLog, decode, encode
from tuner.space import secrets

_DERIVED = ("summary.json", "trials.csv", "report.html", "optuna.log")  # which the driver writes anew


class MaskedLog(EventLog):
    """An event log whose reasons are masked as they are read."""

    def __init__(self, path: Path, found: Collection[str]) -> None:
        super().__init__(path)
        self._found = found

    def replay(self, apply: Callable[[float, Event], object]) -> None:
        super().replay(lambda time, event: apply(time, _masked(event, self._found)))


def clean(folder: Path, found: Collection[str]) -> None:
    """Take these secrets out of all that tuner wrote, but for the settings and the configs that the user takes away."""
    from tuner.masking import Masker  # which loads numpy

    for path in folder.glob("events*.jsonl"):
        lines = path.read_bytes().splitlines(keepends=True)
        write_atomic(path, b"".join(_masked_line(line, found) for line in lines))
    Masker({}, found).mask_files([*folder.glob("logs/*"), *folder.glob("trials/trial_*.*")])
    for name in _DERIVED:
        (folder / name).unlink(missing_ok=True)
    for path in [*folder.glob("best_config*.yaml"), *folder.glob("challenger_config*.yaml")]:
        path.chmod(OWNER_ONLY)


def _masked(event: Event, found: Collection[str]) -> Event:
    if isinstance(event, Ended):
        return dataclasses.replace(event, reason=secrets.masked(event.reason, found))
    if isinstance(event, Lost | Restarted) and event.cause:
        return dataclasses.replace(event, cause=secrets.masked(event.cause, found))
    return event


def _masked_line(line: bytes, found: Collection[str]) -> bytes:
    try:
        time, event = decode(line)
    except (ValueError, KeyError):  # a torn last line, which is about to be dropped
        return line
    masked = _masked(event, found)
    return line if masked == event else f"{encode(time, masked)}\n".encode()
