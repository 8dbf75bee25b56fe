"""Start a program once, without Ray, and have its hook say what it trains with before its first update."""

import contextlib
import dataclasses
import json
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

from tuner.checkpoints.store import Store
from tuner.errors import InputError
from tuner.hooks.findings import FINDINGS_FILE, OWN_LOOP, Findings
from tuner.record.events import Origin, TrialId
from tuner.record.setup import Setup
from tuner.reports.logs.epochs import KnownFormat
from tuner.reports.program import Refused
from tuner.runtime.command.invocation import prepare
from tuner.runtime.command.program import CommandError, run_program
from tuner.runtime.environment import temp_root
from tuner.runtime.job import Job
from tuner.runtime.protocol import Assignment, Used
from tuner.session import TrialStopped
from tuner.space.spec import Spec

# Python would leave its caches beside the user's modules, and W&B its folder.
_LEAVING_NOTHING = {"PYTHONDONTWRITEBYTECODE": "1", "WANDB_MODE": "disabled"}
_PROGRESS_SECONDS = 30
_LAST_BYTES = 20_000
_TRACEBACK = "Traceback (most recent call last):"


class CannotStart(InputError):
    """The program ended or was refused before its trainer came to train. The text says how, without its subject."""

    def __init__(self, reason: str, last_output: str = "", is_unknown: bool = False) -> None:
        super().__init__(reason)
        self.last_output = last_output
        self.is_unknown = is_unknown
        """Whether it came to an update or to its end, on no trainer that has a hook."""


def probe(
    spec: Spec, say: Callable[[str], None], config_text: str | None = None, config_suffix: str = ".yaml"
) -> Findings:
    """Return what the spec's command trains with in this folder, or raise `CannotStart`."""
    with tempfile.TemporaryDirectory(prefix="tuner-", dir=temp_root()) as name:
        scratch = Path(name)
        own = scratch / "probe"
        own.mkdir()
        log = scratch / "output"
        job = Job(spec, Path.cwd(), scratch, Store(name), config_text, config_suffix)
        invocation = prepare(job, Assignment(TrialId(0, kind="check"), {}, None), spec.search.seed, own, scratch)
        brief = dataclasses.replace(invocation.brief, is_a_probe=True, values={})
        variables = invocation.own_variables | _LEAVING_NOTHING
        invocation = dataclasses.replace(invocation, brief=brief, own_variables=variables)
        failure = CannotStart("does not train on the Hugging Face Trainer or Lightning", is_unknown=True)
        try:
            with _output_to(log), _telling_of_progress(log, job, say):
                run_program(invocation, job, _Listener(own), KnownFormat())
        except CommandError as error:
            failure = CannotStart(str(error).removeprefix("the command "), _own_error(_end_of(log, job), spec))
        except Refused as refusal:
            if str(refusal) != OWN_LOOP:
                failure = CannotStart(f"cannot be tuned: {refusal}")
        except OSError as error:
            failure = CannotStart(f"could not be started: {error.strerror} ({invocation.words[0]})")
        if not (own / FINDINGS_FILE).exists():
            raise failure
        return Findings(**json.loads((own / FINDINGS_FILE).read_bytes()))


def _end_of(log: Path, job: Job) -> str:
    return job.masker.mask(log.read_bytes())[-_LAST_BYTES:].decode(errors="replace")


def _own_error(output: str, spec: Spec) -> str:
    """Leave out a launcher's tracebacks, which follow that of the user's script."""
    scripts = [f'{Path(word).name}"' for word in spec.command or [] if word.endswith(".py")]
    parts = output.split(_TRACEBACK)
    is_own = [any(script in part for script in scripts) for part in parts[1:]]
    while any(is_own) and not is_own.pop():
        parts.pop()
    return _TRACEBACK.join(parts)


@contextlib.contextmanager
def _telling_of_progress(log: Path, job: Job, say: Callable[[str], None]) -> Iterator[None]:
    """Show the program's last line now and then, since it may download for long, or wait for a login."""
    is_over = threading.Event()

    def tell() -> None:
        while not is_over.wait(_PROGRESS_SECONDS):
            lines = _end_of(log, job).strip().splitlines()
            say(f"It is still starting: {lines[-1].strip():.200}" if lines else "It is still starting.")

    thread = threading.Thread(target=tell, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


@contextlib.contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """Redirect what is copied to a trial's log, which is this process's standard output."""
    own = os.dup(1)
    with log.open("wb") as file:
        os.dup2(file.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(own, 1)
        os.close(own)


class _Listener:
    """A worker that keeps nothing."""

    def __init__(self, folder: Path) -> None:
        self.stopped = threading.Event()
        self._folder = folder

    def trial_dir(self) -> Path:
        return self._folder

    def start_over(self, difference: str) -> NoReturn:
        raise TrialStopped

    def report(self, metrics: dict[str, float], checkpoint: Path | None, origin: Origin = "own") -> None:
        pass

    def last_checkpoint(self) -> None:
        return None

    def drafts_folder(self) -> None:
        return None

    def note(self, kind: str, text: str) -> None:
        pass

    def say(self, line: str) -> None:
        pass

    def has_used(self, used: Used) -> None:
        pass

    def set_up(self, setup: Setup) -> None:
        pass

    def rewind(self, epoch: int, difference: str = "") -> None:
        pass

    def reread(self) -> None:
        pass
