"""Turn what a program logs to W&B or TensorBoard into lines."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tuner.reports.logs.line import Line

LIGHTNING = "Lightning"
WANDB = "W&B"
TENSORBOARD = "TensorBoard"
EVENT_FILES = "TensorBoard's files"
_NEAR = 30  # entries. The rate and the other scores of an epoch are logged around its metric
_SIDE = re.compile(r"train|valid|val|validation|dev|eval|test")


class Entry(NamedTuple):
    source: str
    values: dict[str, float]
    step: float | None
    folder: str = ""
    """The name of the writer's folder. Many trainers have one for each split, with the same names in both."""


def lines_of(entries: Iterable[Entry]) -> Iterator[tuple[str, Line]]:
    """Yield each line with its source. Consecutive entries at one step make one line."""
    held: Entry | None = None
    for entry in entries:
        side = entry.folder if _SIDE.fullmatch(entry.folder) else ""
        values = {f"{side}/{name}" if side else name: value for name, value in entry.values.items()}
        is_same_step = held and entry.step is not None and (held.source, held.step) == (entry.source, entry.step)
        if held and is_same_step and not held.values.keys() & values.keys():
            held.values.update(values)
            continue
        if held:
            yield _line(held)
        held = entry._replace(values=values)
    if held:
        yield _line(held)


def _line(entry: Entry) -> tuple[str, Line]:
    figures = " ".join(f"{name}={value:.6g}" for name, value in entry.values.items())
    at = "" if entry.step is None else f" at step {entry.step:g}"
    of_training = {name.removeprefix("train/"): name for name in entry.values if name.startswith("train/")}
    return entry.source, Line(f"{entry.source}{at}: {figures}", entry.values, step=entry.step, of_training=of_training)


class HookFile:
    """Read the file that `hooks/loggers.py` appends to from inside the program."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._position = 0
        path.touch()

    def read(self, words: list[bytes]) -> Iterator[Entry]:
        """Yield the new entries that have one of these lower-case words, their neighbours, and the last few."""
        with self.path.open("rb") as file:
            file.seek(self._position)
            rows = file.read().split(b"\n")[:-1]
        self._position += sum(map(len, rows)) + len(rows)
        wanted = [index for index, row in enumerate(rows) if any(word in row.lower() for word in words)]
        kept: set[int] = set()
        for index in [*wanted, len(rows)]:
            kept.update(range(max(0, index - _NEAR), min(len(rows), index + _NEAR)))
        for index in sorted(kept):
            with contextlib.suppress(ValueError, TypeError):  # two processes wrote at once
                yield Entry(**json.loads(rows[index]))


class EventFiles:
    """Read the TensorBoard event files below a folder, whatever wrote them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loaders: dict[Path, Any] = {}

    def read(self) -> Iterator[Entry]:
        # Unlike `rglob`, `os.walk` passes over a folder that the program deletes meanwhile.
        found = (Path(parent, name) for parent, _, names in os.walk(self._folder) for name in names)
        paths = [self._folder] if self._folder.is_file() else sorted(path for path in found if "tfevents" in path.name)
        for path in filter(Path.is_file, paths):
            yield from self._entries(path)

    def _entries(self, path: Path) -> Iterator[Entry]:
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
        from tensorboard.util import tensor_util

        if path not in self._loaders:
            self._loaders[path] = LegacyEventFileLoader(str(path))
        for event in self._loaders[path].Load():
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    number = value.simple_value
                elif value.metadata.plugin_data.plugin_name == "scalars":
                    number = tensor_util.make_ndarray(value.tensor).item()
                else:
                    continue
                yield Entry(EVENT_FILES, {value.tag: float(f"{number:.7g}")}, event.step, path.parent.name)
