"""Work out how much disk the rest of a search needs, from what its first trial really took."""

import dataclasses
import json
import math
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rich.filesize import decimal

from tuner.checkpoints.retention import top_count
from tuner.checkpoints.store import Store
from tuner.files import bytes_in, strict_json, write_atomic
from tuner.parts import only_to_resume
from tuner.published import BEST_CHECKPOINT
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.search.budget import Ledger

_SIZES_FILE = ".sizes.json"
_LEAST_BYTES = 10**7  # a search whose trials take less is neither told of nor checked


@dataclass
class Sizes:
    """What the first trial took, in bytes."""

    trial: str | None = None
    """Its name."""
    checkpoint: int = 0
    model: int = 0
    """A checkpoint without the files that only serve to resume."""
    in_store: int = 0
    """Its checkpoints at their most, without what they share with its own folder."""
    folder: int = 0
    """Its own folder at its largest."""
    folder_left: int = 0
    """Its own folder once it has ended."""


class Need(NamedTuple):
    """The bytes that the search has yet to write to one disk, and those that are free there."""

    place: Path
    needed: int
    free: int

    def __str__(self) -> str:
        return f"about {decimal(self.needed)} more in {self.place}, where {decimal(self.free)} is free"


class Room:
    """The estimate. It outlasts the driver, so that a search which has stopped for room checks again as it resumes."""

    def __init__(self, run: RunFolder, store: Store) -> None:
        self._run = run
        self._store = store
        self._file = run.path / _SIZES_FILE
        self._sizes = Sizes(**json.loads(self._file.read_bytes())) if self._file.exists() else Sizes()

    def measure(self, trial: Trial, checkpoint: str | None) -> None:
        """Note the first trial's sizes as it reports or returns, before anything of it is deleted."""
        first = self._first()
        is_first = first is None or first is trial or first.is_bad  # one that broke down may have saved nothing
        if trial.is_side_run or not is_first:
            return
        sizes = dataclasses.replace(self._sizes, trial=trial.name)
        folder, in_store = self._taken_by(trial, checkpoint)
        sizes.folder = max(sizes.folder, folder)
        sizes.in_store = max(sizes.in_store, in_store)
        if checkpoint:
            files = self._store.sizes(checkpoint)
            whole = sum(files.values())
            sizes.checkpoint = max(sizes.checkpoint, whole)
            sizes.model = max(sizes.model, whole - sum(files[name] for name in only_to_resume(files)))
        self._keep(sizes)

    def _first(self) -> Trial | None:
        return next((run for run in self._run.record.by_id.values() if run.name == self._sizes.trial), None)

    def _taken_by(self, trial: Trial, checkpoint: str | None = None) -> tuple[int, int]:
        """Return the bytes that a trial has now in its own folder, and those that it has in a local store besides."""
        own = self._run.trial_dir(trial)
        in_folder = bytes_in(own)
        if self._store.folder is None:
            return in_folder, 0
        stored = [self._store.folder / name for name in [*trial.saved_ever, checkpoint] if name]
        return in_folder, max(0, bytes_in(own, *stored) - in_folder)

    def _keep(self, sizes: Sizes) -> None:
        is_news = sizes != self._sizes
        self._sizes = sizes
        if is_news and self._is_large():
            write_atomic(self._file, strict_json(dataclasses.asdict(sizes)))

    def _is_large(self) -> bool:
        return self._sizes.checkpoint + self._sizes.folder >= _LEAST_BYTES

    def needs(self, at_once: int) -> list[Need]:
        """Return what each disk has yet to take at the peak, with this many trials running.

        The list is empty until the first trial has left its worker. A remote store is taken to have room.
        """
        first = self._first() if self._is_large() else None
        if first is None or first.state in ("running", "cut off"):
            return []
        if first.has_ended and not self._sizes.folder_left:
            self._keep(dataclasses.replace(self._sizes, folder_left=bytes_in(self._run.trial_dir(first))))
        sizes = self._sizes
        to_keep = self._yet_to_keep(at_once)
        in_run_folder = at_once * sizes.folder + to_keep * sizes.folder_left
        in_store = at_once * sizes.in_store + to_keep * sizes.model
        if self._run.spec.max_epochs > 2:  # a trial may hold its best beside its latest and the next
            in_store += at_once * sizes.model
        if not (self._run.path / BEST_CHECKPOINT).exists():
            in_run_folder += sizes.model
        under_way = [trial for trial in self._run.record.unended.values() if trial.state != "paused"]
        for folder, stored in map(self._taken_by, under_way[:at_once]):
            in_run_folder -= min(folder, sizes.folder)
            in_store -= min(stored, sizes.in_store)
        wanted = [(self._run.path, in_run_folder)]
        if self._store.folder and self._store.folder.exists():
            wanted.append((self._store.folder, in_store))
        return _by_disk(wanted)

    def _runs_left(self) -> float:
        """Return how many trials have yet to end, if each takes a whole training."""
        record = self._run.record
        ledger = Ledger(self._run.spec, record)
        allowed = ledger.most_trials - len(record.trials)
        affordable = ledger.left() / ledger.price
        return len(record.unended) + min(allowed, affordable)

    def _yet_to_keep(self, at_once: int) -> int:
        """Return how many more trials will have ended and be kept, while the last ones run."""
        ended = [trial for trial in self._run.record.fresh_trials if trial.has_ended]
        kept = sum(not (trial.is_baseline or trial.is_bad) for trial in ended)
        free_places = top_count(self._run.spec) - kept
        to_end_first = self._runs_left() - at_once
        return math.floor(max(0, min(to_end_first, free_places)))

    def forecast(self, slots: int) -> str:
        """Return what to tell the user, where Ray has this many slots."""
        at_once = 1 if self._run.spec.search.is_auto else math.floor(max(1, min(slots, self._runs_left())))
        return f"The search needs {', and '.join(map(str, self.needs(at_once)))}: {self._grounds()}."

    def refusal(self, need: Need) -> str:
        text = (
            f"The search has stopped before the disk is full. It needs {need}: {self._grounds()}. "
            f"Nothing is lost: once {decimal(need.needed - need.free)} more is free, the same command goes on."
        )
        if need.place == self._run.path:
            text += f" Or move {need.place} to a larger disk, and give its new path as --out."
        return text

    def _grounds(self) -> str:
        sizes = self._sizes
        parts = []
        if sizes.checkpoint:
            at_the_end = f" ({decimal(sizes.model)} without the optimizer)" if sizes.model < sizes.checkpoint else ""
            parts.append(f"a checkpoint takes {decimal(sizes.checkpoint)}{at_the_end}")
        if sizes.folder >= _LEAST_BYTES / 2:
            parts.append(f"a trial's own folder takes up to {decimal(sizes.folder)}")
        return ", and ".join(parts)


def _by_disk(wanted: list[tuple[Path, int]]) -> list[Need]:
    """Add up the bytes of the paths that share a disk, under the first of them."""
    places: dict[int, Path] = {}
    needed: Counter[Path] = Counter()
    for path, size in wanted:
        place = places.setdefault(path.stat().st_dev, path)
        needed[place] += size
    disks = {place: shutil.disk_usage(place) for place in needed}
    return [Need(place, needed[place], disk.free) for place, disk in disks.items() if disk.total]  # some tell no sizes
