"""Decide whose reports of a program count, and where they stand after it was cut off.

Its own calls come first, then a hook's, and else what its output says. A program that was cut off finds its folder as
it left it, and its first epoch then shows whether it resumed from there.

An epoch that it had saved but not yet printed is missing from its curve.
"""

import contextlib
import functools
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pydantic

from tuner import session
from tuner.curves import find_key
from tuner.record.events import Origin
from tuner.record.folder import progress_file
from tuner.record.setup import Setup
from tuner.reports.logs.line import Line, MatchRank, Position, is_marked_held_out, matches
from tuner.space.spec import Spec

_SETUP = pydantic.TypeAdapter(Setup)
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


class Refused(Exception):
    """A hook has found that the program cannot be ranked as it is."""


class CannotGoOn(Exception):
    """What the program left behind is in its way, so it starts over. The text is what its resume has changed."""


class _Epoch(NamedTuple):
    position: Position | None
    value: float


class Continuation:
    """The epochs so far, with the epoch and the step that the program gave each. A file beside its folder has them."""

    def __init__(self, trial: ProgramSession, folder: Path, settings: str) -> None:
        """`settings` stands for the trial's config and seed. What was left under other settings is of no use."""
        self.is_resumed = False
        """Whether the program has found the folder of an earlier attempt."""
        self._trial = trial
        self._folder = folder
        self._settings = settings
        self._earlier: list[_Epoch] = []
        self._new: list[_Epoch] = []
        self._is_placed = True
        """Whether the first epoch of a resumed program has shown where it stands."""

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
        """Void the epochs that the program trains again. Return whether it may only have begun its count anew."""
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


class Reports:
    """Take what the log parser finds, and answer the program's questions."""

    def __init__(self, spec: Spec, trial: ProgramSession, continuation: Continuation) -> None:
        self.reads_output = True
        self._spec = spec
        self._trial = trial
        self._continuation = continuation
        self._has_read_an_epoch = False
        self._has_read_in_training = False
        """The same, since a hook said that the training begins."""
        self._held: list[Callable[[], None]] | None = None
        """What the parser has found while a hook may yet report the same."""
        self._hooks_key: str | None = None

    # From the parser

    def report(self, metrics: dict[str, float], position: Position | None) -> None:
        self._pass_or_hold(functools.partial(self._report_read, metrics, position))

    def reread(self) -> None:
        self._pass_or_hold(self._continuation.reread)

    def note(self, kind: str, text: str) -> None:
        self._pass_or_hold(functools.partial(self._trial.note, kind, text))

    def _pass_or_hold(self, call: Callable[[], None]) -> None:
        if self._held is None:
            call()
        else:
            self._held.append(call)

    def release(self) -> None:
        held, self._held = self._held or [], None
        for call in held:
            call()

    def _report_read(self, metrics: dict[str, float], position: Position | None) -> None:
        if find_key(self._spec.metric, metrics):
            self._has_read_an_epoch = self._has_read_in_training = True
        self._send(metrics, None, position)

    def _send(
        self, metrics: dict[str, float], checkpoint: Path | None, position: Position | None, origin: Origin = "own"
    ) -> None:
        if key := find_key(self._spec.metric, metrics):
            self._continuation.report(metrics, checkpoint, position, metrics[key], origin)
        else:
            self._trial.report(metrics, checkpoint)

    # From the program

    def answer(self, question: dict[str, Any]) -> Any:
        """Answer a call of `tuner.report` or its neighbours, or a question of `hooks/program.py`."""
        match question:
            case {"metrics": metrics, "checkpoint": checkpoint}:
                self._report_own(metrics, checkpoint and Path(checkpoint), question.get("origin", "own"))
            case {"last_checkpoint": _}:
                return str(self._trial.last_checkpoint() or "")
            case {"drafts_folder": _}:
                return str(self._trial.drafts_folder() or "")
            case {"note": [kind, text]}:
                self._trial.note(kind, text)
            case {"setup": fields}:
                self._trial.set_up(_SETUP.validate_python(fields | {"follows_a_score": self._hooks_key is not None}))
            case {"refuse": reason}:
                raise Refused(reason)
            case {"start_over": difference}:
                raise CannotGoOn(difference)
            case {"training_begins": _}:
                self._has_read_in_training = False
            case {"hold": True} if self.reads_output and not self._has_read_in_training:
                self._held = self._held or []
            case {"hold": False}:
                self.release()
            case {"offer": scores}:
                return self._spec.goal.cost(scores[str(self._hooks_key)]) if self._accepts(scores) else None
        return True

    def _accepts(self, scores: dict[str, float]) -> bool:
        """Whether a hook's scores are epochs. They are not if the program prints something that they lack."""
        if self._hooks_key:
            return self._hooks_key in scores
        found = [match.key for match in matches(self._spec.metric, Line("", scores)) if match.rank < MatchRank.OF_TEST]
        if not (found and self._spec.has_side_metrics(scores) and self.reads_output) or self._has_read_in_training:
            return False
        held_out = [key for key in found if is_marked_held_out(key)]
        self._hooks_key = (held_out or found)[0]
        self._stop_reading()
        return True

    def _report_own(self, metrics: dict[str, float], checkpoint: Path | None, origin: Origin) -> None:
        metric = self._spec.metric
        if self._hooks_key in metrics and find_key(metric, metrics) != self._hooks_key:
            if not find_key(metric, [self._hooks_key]):
                self._trial.note(
                    "one set", f"{metric} is taken from {self._hooks_key}. For another, name it as `metric`."
                )
            metrics = metrics | {metric: metrics[self._hooks_key]}
        if self.reads_output and find_key(metric, metrics):
            self._stop_reading()
        self._send(metrics, checkpoint, Line("", metrics).position, origin)

    def _stop_reading(self) -> None:
        self.reads_output = False
        self._held = None
        if self._has_read_an_epoch:  # which must not count beside what is reported
            self._continuation.reread()
