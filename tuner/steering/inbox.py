"""Manage a run folder's `requests/`, which has a file for each pending request and then one for its answer."""

import contextlib
import dataclasses
import json
import time
import uuid
from pathlib import Path

import pydantic

from tuner.files import write_atomic
from tuner.record.folder import REQUESTS
from tuner.steering.requests import Envelope, Reply

_ENVELOPE = pydantic.TypeAdapter(Envelope)
_ANSWER_SECONDS = 600  # after which nobody is waiting for it


def new_id() -> str:
    """Return a new request id. Ids sort by age."""
    return f"{time.time_ns()}-{uuid.uuid4().hex[:8]}"


class Inbox:
    def __init__(self, run_path: Path) -> None:
        self._folder = run_path / REQUESTS

    def post(self, envelope: Envelope) -> None:
        write_atomic(self._folder / f"{envelope.id}.json", json.dumps(dataclasses.asdict(envelope)))

    def waiting(self) -> list[str]:
        """Return the ids of the waiting requests, oldest first."""
        return sorted(path.stem for path in self._folder.glob("*.json"))

    def read(self, request_id: str) -> Envelope:
        """Read a request. Raise ValueError if the file is not one, and FileNotFoundError if it was withdrawn."""
        return _ENVELOPE.validate_python(json.loads((self._folder / f"{request_id}.json").read_bytes()))

    def envelopes(self) -> list[Envelope]:
        envelopes = []
        for request_id in self.waiting():
            with contextlib.suppress(FileNotFoundError, ValueError):
                envelopes.append(self.read(request_id))
        return envelopes

    def remove(self, request_id: str) -> None:
        (self._folder / f"{request_id}.json").unlink(missing_ok=True)

    def answer(self, request_id: str, answer: Reply) -> None:
        write_atomic(self._folder / f"{request_id}.answer", json.dumps(dataclasses.asdict(answer)))
        self.remove(request_id)

    def take_answer(self, request_id: str) -> Reply | None:
        path = self._folder / f"{request_id}.answer"
        if not path.exists():
            return None
        answer = Reply(**json.loads(path.read_bytes()))
        path.unlink()
        return answer

    def drop_old_answers(self) -> None:
        for path in self._folder.glob("*.answer"):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ANSWER_SECONDS:
                    path.unlink()
