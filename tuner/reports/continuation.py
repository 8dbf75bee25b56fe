"""A program that was cut off finds its folder as it left it. Its first epoch then shows whether it went on from there.

A file beside the folder lists the epochs so far, each with the epoch and the step that the program gave it.
"""

import contextlib
import json
import shutil
from pathlib import Path
from typing import NamedTuple, Protocol

from tuner import session
from tuner.record.events import Origin
from tuner.record.folder import progress_file
from tuner.record.setup import Setup
from tuner.reports.logs.line import Position

_NO_POSITION = (
    "A trial starts over, as its program does not say which epoch or step a score is of. "
    "One that prints it, and resumes from ${trial_dir}, goes on after a kill."
)


class ProgramSession(session.Session, Protocol):
    """What a program's reports go to."""

    def rewind(self, epoch: int, difference: str = "") -> None:
        """Void what came after this epoch, since the program trains on from there."""

    def reread(self) -> None:
        """Void the epochs of this attempt, which are about to be read in another way."""

    def report(self, metrics: dict[str, float], checkpoint: Path | None, origin: Origin = "own") -> None: ...

    def set_up(self, setup: Setup) -> None: ...


class CannotGoOn(Exception):
    """What the program left behind is in its way, so it must run again in an empty folder."""

    def __init__(self, difference: str = "") -> None:
        self.difference = difference


class _Epoch(NamedTuple):
    position: Position | None
    value: float


class Continuation:
    def __init__(self, trial: ProgramSession, folder: Path, settings: str) -> None:
        """`settings` stands for the trial's config and seed. What was left under other settings is of no use."""
        self.is_resumed = False
        """It is true if the program has found the folder of an earlier attempt."""
        self._trial = trial
        self._folder = folder
        self._settings = settings
        self._earlier: list[_Epoch] = []
        self._new: list[_Epoch] = []
        self._is_placed = True
        """It is false until the first epoch of a resumed program has shown where it stands."""

    def begin(self, epochs: int) -> None:
        """Keep the folder of a trial that has this many epochs and no checkpoint, if the program can go on from it."""
        with contextlib.suppress(OSError, ValueError):
            settings, rows = json.loads(progress_file(self._folder).read_bytes())
            self._earlier = [_Epoch(*row) for row in rows[:epochs]]
            is_its_own = settings in (self._settings, None)  # a file that names none holds for any
            self.is_resumed = is_its_own and len(rows) >= epochs and any(self._folder.glob("*"))
        if self.is_resumed and not all(epoch.position for epoch in self._earlier):
            self._trial.note("no position", _NO_POSITION)
            self.is_resumed = False
        self._is_placed = False
        if not self.is_resumed:
            self.start_over(is_untrained=not epochs)

    def start_over(self, is_untrained: bool = False, difference: str = "") -> None:
        if not is_untrained:
            self._trial.rewind(0, difference)
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(parents=True, exist_ok=True)
        self.is_resumed = False
        self._is_placed = True
        self._earlier, self._new = [], []
        self._save()

    def report(
        self,
        metrics: dict[str, float],
        checkpoint: Path | None,
        position: Position | None,
        value: float,
        origin: Origin,
    ) -> None:
        """Report an epoch, whose metric has this value."""
        is_doubtful = not self._is_placed and self._place(position, value)
        self._new.append(_Epoch(position, value))
        self._save()
        self._trial.report(metrics, checkpoint, origin)
        if is_doubtful:
            raise CannotGoOn

    def _place(self, position: Position | None, value: float) -> bool:
        """Void the epochs that the program trains again. Say whether it may only have begun its count anew."""
        self._is_placed = True
        earlier = self._earlier
        self._earlier = [epoch for epoch in earlier if _order(epoch.position) < _order(position)]
        if len(self._earlier) < len(earlier):
            self._trial.rewind(len(self._earlier))
        if self._earlier or not earlier:
            return False
        return position is None or abs(value - earlier[-1].value) < abs(value - earlier[0].value)

    def reread(self) -> None:
        self._new = []
        self._trial.reread()

    def check_ending(self, has_failed: bool, max_epochs: int) -> None:
        """Raise if a resumed program ended with no new epoch. The last one may have been saved and not yet printed."""
        if not self._is_placed and (has_failed or len(self._earlier) < max(1, max_epochs - 1)):
            raise CannotGoOn

    def _save(self) -> None:
        progress_file(self._folder).write_text(json.dumps([self._settings, self._earlier + self._new]))


def _order(position: Position | None) -> tuple[float, float]:
    epoch, step = position or (None, None)
    return epoch or 0, step or 0
