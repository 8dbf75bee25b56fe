"""Send a request to a search's driver, and wait for the answer."""

import contextlib
import getpass
import time
from pathlib import Path

from tuner.errors import InputError
from tuner.record.folder import RunFolder
from tuner.record.heartbeat import takes_requests
from tuner.steering.inbox import Inbox, new_id
from tuner.steering.requests import Add, Envelope, Reply, Request, Set

_PATIENCE_SECONDS = 30
_POLL_SECONDS = 0.05


def send(path: Path, request: Request, through: str) -> str:
    """Send a request and return what was done, or raise InputError. `through` names the command or page that asks."""
    RunFolder.unread(path)  # which refuses what is no run folder
    envelope = Envelope(new_id(), f"{_user()} ({through})", request)
    answer = _ask_driver(path, envelope)
    if answer is None:
        return _leave_for_the_next_driver(path, envelope)
    if not answer.is_granted:
        raise InputError(answer.text)
    return answer.text


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "someone"


def _ask_driver(path: Path, envelope: Envelope) -> Reply | None:
    if not takes_requests(path):
        return None
    inbox = Inbox(path)
    inbox.post(envelope)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    try:
        while takes_requests(path) and time.monotonic() < deadline:
            if answer := inbox.take_answer(envelope.id):
                return answer
            time.sleep(_POLL_SECONDS)
    finally:
        inbox.remove(envelope.id)
    return inbox.take_answer(envelope.id)


def _leave_for_the_next_driver(path: Path, envelope: Envelope) -> str:
    """Queue a request that no driver answered. It is checked now, as if those queued before it had been granted."""
    from tuner.steering import rules, wording  # slow to load, and a live driver has them

    is_live = takes_requests(path)
    why = f"The driver gave no answer in {_PATIENCE_SECONDS} s" if is_live else f"No trials are running in {path}"
    if not isinstance(envelope.request, Add | Set):
        raise InputError(f"{why}, so nothing was stopped.")
    run = RunFolder.read(path)  # its record writes nothing
    if rules.is_on_record(run, envelope):
        return f"{why} now, but the request is on record."
    inbox = Inbox(path)
    for earlier in inbox.envelopes():
        if isinstance(earlier.request, Add | Set) and not rules.is_on_record(run, earlier):
            with contextlib.suppress(InputError):
                run.record.write(rules.event_of(run, earlier, earlier.request))
    event = rules.event_of(run, envelope, envelope.request)
    run.record.write(event)
    inbox.post(envelope)
    driver = "it" if is_live else "the next `tuner run`"
    return f"{wording.with_caveats(run, event)} {why}, so this waits for {driver}."
