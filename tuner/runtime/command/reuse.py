"""Keep a program's process after a pilot or a check, so that the next need not import, load and tokenize again."""

import dataclasses
from dataclasses import dataclass

import psutil

from tuner.runtime.command.invocation import Invocation
from tuner.runtime.command.process import Process, Question


@dataclass(frozen=True)
class Offer:
    """The side runs that a hook can make in its process: the `names` in which they may differ, and perhaps the seed."""

    names: list[str]
    takes_seeds: bool


@dataclass(frozen=True)
class IdleProgram:
    """A program that has made its `last` side run, and waits for the answer to its `question`."""

    process: Process
    offer: Offer
    question: Question
    last: Invocation

    def can_make(self, wanted: Invocation) -> bool:
        first = self.process.invocation
        if not wanted.brief.is_a_side_run or self.process.code is not None:
            return False
        keys = first.settings.keys() | wanted.settings.keys()
        differing = [key for key in keys if first.settings.get(key) != wanted.settings.get(key)]
        if any(wanted.brief.searched.get(key) not in self.offer.names for key in differing):
            return False
        if wanted.brief.fresh_seed == self.last.brief.fresh_seed:
            return True
        has_seed_in_command = (wanted.words, wanted.variables) != (first.words, first.variables)
        return self.offer.takes_seeds and wanted.brief.fresh_seed is not None and not has_seed_in_command

    def as_reused(self, wanted: Invocation) -> Invocation:
        """Tell the hook which values to replace. A program that was sent its settings still has those of its start."""
        brief = wanted.brief
        replaces = brief.replaces if brief.is_a_script else self.process.invocation.brief.values
        return dataclasses.replace(wanted, brief=dataclasses.replace(brief, replaces=replaces, is_reused=True))


class Shelf:
    """A worker's place for one idle program."""

    def __init__(self) -> None:
        self._idle: IdleProgram | None = None

    def put(self, idle: IdleProgram) -> None:
        self._idle = idle

    def take(self, wanted: Invocation) -> IdleProgram | None:
        """Return the idle program if it can make this run. Else end it, as the run needs its memory."""
        if self._idle and not self._idle.can_make(wanted):
            self.clear()
        idle, self._idle = self._idle, None
        return idle

    def clear(self) -> None:
        idle, self._idle = self._idle, None
        if idle:
            idle.question.answer(None)
            idle.process.end()
            idle.process.close()

    def processes(self) -> set[psutil.Process]:
        return self._idle.process.family() if self._idle else set()
