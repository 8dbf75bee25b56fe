"""This module decides whose reports count: the program's own calls, else a hook's, else what its output says."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pydantic

from tuner.curves import find_key
from tuner.record.events import Origin
from tuner.record.setup import Setup
from tuner.reports.continuation import CannotGoOn, Continuation, ProgramSession
from tuner.reports.logs.line import Line, MatchRank, Position, is_marked_held_out, matches
from tuner.space.spec import Spec

_SETUP = pydantic.TypeAdapter(Setup)


class Refused(Exception):
    """A hook has found that the program cannot be ranked as it is."""


class Reports:
    """It is the `Reporter` of the log parser, and it answers the program's questions."""

    def __init__(self, spec: Spec, trial: ProgramSession, continuation: Continuation) -> None:
        self.reads_output = True
        self._spec = spec
        self._trial = trial
        self._continuation = continuation
        self._has_read_an_epoch = False
        self._has_read_in_training = False
        """It leaves out what was printed before a hook said that the training begins."""
        self._held: list[Callable[[], None]] | None = None
        """This is what the parser has found while a hook may yet report the same."""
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
        """Say whether a hook's scores are epochs. They are not if the program prints something that they lack."""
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
