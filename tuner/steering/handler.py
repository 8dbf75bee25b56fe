"""Take requests from the inbox, carry them out and answer them, in the driver."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Iterator
from typing import assert_never

from tuner.errors import InputError, first_line
from tuner.record.events import Changed, Finishing
from tuner.record.folder import RunFolder
from tuner.search.search import Search
from tuner.steering import rules, wording
from tuner.steering.inbox import Inbox
from tuner.steering.requests import Add, Envelope, Finish, Reply, Set, StopRun, StopTrial

_POLL_SECONDS = 0.1


class RequestHandler:
    def __init__(self, run: RunFolder, search: Search, say: Callable[[str], None]) -> None:
        self._run = run
        self._search = search
        self._say = say
        self._inbox = Inbox(run.path.absolute())
        self._inbox.drop_old_answers()
        self._due = 0.0
        self._older_than_edits = set(self._inbox.waiting())
        """The requests that were waiting for this driver. The space file was read after them, so its edits win."""

    def tick(self) -> None:
        if time.monotonic() > self._due:
            self.answer_all()
            self._due = time.monotonic() + _POLL_SECONDS

    def answer_all(self) -> None:
        for request_id in self._inbox.waiting():
            try:
                envelope = self._inbox.read(request_id)
            except FileNotFoundError:
                continue
            except (ValueError, OSError) as error:
                self._inbox.answer(request_id, Reply(False, f"The request cannot be read: {first_line(error)}"))
                continue
            try:
                answer = Reply(True, self._carry_out(envelope))
            except InputError as error:
                answer = Reply(False, str(error))
            self._say(f"{envelope.by}: {answer.text}" if answer.is_granted else f"Refused {envelope.by}: {answer.text}")
            self._inbox.answer(request_id, answer)
            self._search.adopt(self._run.spec)  # after the answer, as it may read every trial again

    def _carry_out(self, envelope: Envelope) -> str:
        record = self._run.record
        match request := envelope.request:
            case StopTrial() | StopRun():
                trials = rules.runs_to_stop(self._run, request)
                for trial in trials:
                    self._search.stop(trial, envelope.by)
                return wording.of_stop(self._run, trials)
            case Finish():
                finishing = Finishing(envelope.by)
                record.write(finishing)
                return wording.describe(finishing)
            case Add() | Set():
                if rules.is_on_record(self._run, envelope):
                    return "That was done before the last driver ended."
                event = rules.event_of(self._run, envelope, request)
                if isinstance(event, Changed) and envelope.id in self._older_than_edits:
                    event = dataclasses.replace(event, changes=event.changes.without(self._run.edits))
                record.write(event)
                return wording.with_caveats(self._run, event)
            case _:
                assert_never(request)

    @contextlib.contextmanager
    def in_background(self) -> Iterator[None]:
        """Answer while the caller waits for something else. The caller must leave the search alone meanwhile."""
        is_over = threading.Event()

        def serve() -> None:
            with contextlib.suppress(OSError):  # the caller's next tick meets it again
                while not is_over.wait(_POLL_SECONDS):
                    self.answer_all()

        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()
