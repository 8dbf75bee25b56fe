"""A run folder holds the settings of a search and its record."""

import contextlib
import dataclasses
import importlib.metadata
import json
import platform
import shutil
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tuner.errors import InputError, SettingError, listing
from tuner.files import set_aside, strict_json, write_atomic
from tuner.lock import is_locked
from tuner.published import BEST_CHECKPOINT, OWNER_ONLY
from tuner.record import comparable, origin
from tuner.record.events import Added, Changed, Restarted
from tuner.record.log import EventLog
from tuner.record.migrations import config_file
from tuner.record.migrations.events import migrate, open_log
from tuner.record.migrations.secrets import clean
from tuner.record.migrations.stored import format_of
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.result import FORMAT, Result
from tuner.space import secrets
from tuner.space.changes import Changes
from tuner.space.document import Document, validate
from tuner.space.load import GivenAs, Space
from tuner.space.paths import with_absolute_paths, with_moved_paths
from tuner.space.spec import Spec

RUN_FILE = "run.json"
BEST_CONFIG = "best_config.yaml"
CHALLENGER_CONFIG = "challenger_config.yaml"
CHECKPOINTS = "checkpoints"
TRIAL_FILES = "trials"
REQUESTS = "requests"
INPUTS_FILE = "inputs.json"
STORAGE_FILE = "storage.json"
_EVENTS = "events.jsonl"
# A folder that holds one of these but no RUN_FILE is somebody else's, and a search would write over it.
_WRITTEN = {
    *(_EVENTS, INPUTS_FILE, STORAGE_FILE, REQUESTS, origin.JOB_FILES, "space.yaml", "versions.json"),
    *(BEST_CONFIG, CHALLENGER_CONFIG, BEST_CHECKPOINT, "summary.json", "trials.csv", "report.html", "optuna.log"),
    *(TRIAL_FILES, CHECKPOINTS, "logs", "tensorboard"),
}


@dataclass
class RunFolder:
    path: Path
    given: Spec
    """The spec as the space file and its flags had it at the last `tuner run`, with secrets hidden."""
    record: Record
    origin: Path
    """The space file's folder."""
    id: str
    edits: Changes = field(default_factory=Changes)
    """The settings that the space file and its flags changed as this driver began."""
    given_as: GivenAs = field(default_factory=GivenAs)
    with_secrets: Spec | None = field(default=None, repr=False)
    """The given spec in clear. A driver has it, and so does a reader if `run.json` holds a secret."""

    def __post_init__(self) -> None:
        self._spec = self.given
        self._changes = Changes()

    @property
    def spec(self) -> Spec:
        """Return the given spec with the changes in the record applied."""
        if self._changes is not self.record.changes:
            self._spec = self.record.changes.applied_to(self.given)
            self._changes = self.record.changes
        return self._spec

    @classmethod
    def unread(cls, path: Path) -> Self:
        """Open the folder with an empty record, for a reader that follows `events` by itself."""
        if not (path / RUN_FILE).is_file():
            raise InputError(f"{path} is not a run folder: it has no {RUN_FILE}. A search writes one to runs/<name>.")
        check_format(path)
        try:
            facts = json.loads((path / RUN_FILE).read_bytes())
            spec = validate(Spec, facts["spec"])
            overrides = secrets.hidden(facts.get("overrides", {}), spec.find_secrets())
            given_as = GivenAs(facts.get("space_file"), overrides, facts.get("config_file"), facts.get("address"))
            run = cls(path, spec.hidden(), Record(spec.goal), origin.origin_now(facts, path), facts["id"])
        except (ValueError, SettingError, KeyError, TypeError) as error:
            raise InputError(f"{path / RUN_FILE} is damaged ({error}). Restore it from a copy.") from None
        run.given_as = given_as
        run.with_secrets = spec if spec.find_secrets() else None
        return run

    @classmethod
    def read(cls, path: Path) -> Self:
        """Open a live or finished search without changing it."""
        run = cls.unread(path)
        run.record.catch_up(run.event_log())
        if not is_locked(path):
            run.record.cut_off()
        return run

    @classmethod
    def begin(cls, path: Path, space: Space, changed_inputs: Sequence[str] = (), accepts_changes: bool = False) -> Self:
        """Start a search here, or go on with the one that is here. The caller holds the lock.

        `changed_inputs` describes the code and data that are no longer what the earlier trials had.
        With `accepts_changes`, the user vouches that the earlier trials are comparable all the same.
        """
        hidden = space.hidden()
        if (path / RUN_FILE).exists():
            run = cls._resume(path, hidden, () if accepts_changes else changed_inputs, accepts_changes)
        elif taken := sorted(_WRITTEN & {entry.name for entry in path.iterdir()}):
            raise InputError(f"{path} is not a run folder, but already holds {taken[0]}. Give another --out.")
        else:
            run = cls._empty(path, hidden, uuid.uuid4().hex[:12])
        for leftover in path.glob(".tune-*"):  # of a search that was killed
            shutil.rmtree(leftover, ignore_errors=True)
        run.origin = origin.lasting_origin(space.folder, path)
        run._keep_job_files_private(space)
        run.given_as = hidden.given_as
        run.with_secrets = space.spec
        run._write_settings()
        write_atomic(path / "space.yaml", hidden.document.text)
        write_atomic(path / "versions.json", strict_json(_versions()))
        return run

    @classmethod
    def _empty(cls, path: Path, space: Space, run_id: str) -> Self:
        run = cls(path, space.spec, Record(space.spec.goal), space.folder, run_id)
        run.record.append_to(run.events)
        return run

    @classmethod
    def _resume(cls, path: Path, space: Space, changed_inputs: Sequence[str], accepts_changes: bool) -> Self:
        earlier = cls.read(path)
        record = earlier.record
        rounds = record.rounds
        searched = {*space.spec.space, *earlier.spec.space}
        stored, spec = config_file.with_one_reading(earlier.given, space, record)
        spec = comparable.with_earlier_config(stored, spec, searched)
        spec = comparable.with_earlier_seed_key(spec, rounds)
        differences = comparable.differences(stored, spec)
        edits = comparable.edits_between(earlier.given, spec, record)
        has_new_ranges_before_any_epoch = edits.space and not any(run.reports for run in record.by_id.values())
        has_mended_a_range = edits.space and any(trial.cause == "setup" for trial in record.trials)
        is_a_repair = (differences or changed_inputs) and comparable.is_a_repair(record)
        if has_new_ranges_before_any_epoch or has_mended_a_range or is_a_repair:
            return cls._start_over(earlier, space, edits)
        if differences:
            raise InputError(
                f"{path} holds a different search, and was left as it is:{listing(differences)}\n"
                f"Undo that to resume, or give another --out. With search.warm_start: {path.absolute()} "
                "the new search learns from this one."
            )
        if changed_inputs:
            raise InputError(comparable.refusal_of_changes(path, changed_inputs))
        try:
            (record.changes | edits).applied_to(spec)
        except SettingError as error:
            raise InputError(f"The space file does not go with what `tuner set` changed in {path}: {error}") from None
        migrate(earlier.events, earlier._stored_spec, space, accepts_changes)
        earlier._write_settings()  # in this format, before the record gains an event of it
        run = cls(path, spec, record, space.folder, earlier.id, edits)
        record.cut_off()
        record.append_to(earlier.events)
        if edits:  # an event like any other, so the later of an edit and a `tuner set` holds
            record.write(Changed(edits, by="the space file or its flags"))
        if rounds and spec.confirm and spec.confirm.seed_key != rounds[-1].seed_key:
            for trial in record.confirmations:
                record.add(Restarted(trial.id, epoch=0, cause="confirm.seed_key changed"))
            record.write(dataclasses.replace(rounds[-1], seed_key=spec.confirm.seed_key))
        return run

    @classmethod
    def _start_over(cls, earlier: "RunFolder", space: Space, edits: Changes) -> Self:
        if any(trial.reports for trial in earlier.record.trials):
            set_aside(earlier.events)
        earlier.events.unlink(missing_ok=True)
        clean(earlier.path, earlier._stored_spec, space, earlier.record)
        run = cls._empty(earlier.path, space, earlier.id)
        run.edits = edits
        run._keep_requests(earlier.record)
        return run

    def _keep_requests(self, earlier: Record) -> None:
        """Carry over the earlier record's requests that still go with the space file."""
        for _, event in earlier.steering:
            if isinstance(event, Added):
                self.record.write(event)
            elif isinstance(event, Changed) and event.request:
                changes = event.changes.without(self.edits)
                with contextlib.suppress(SettingError):
                    changes.applied_to(self.spec)
                    self.record.write(dataclasses.replace(event, changes=changes))

    def _keep_job_files_private(self, space: Space) -> None:
        """Let only their owner read the copies of a Ray job's settings, if those hold a secret."""
        copies = (self.path / origin.JOB_FILES).resolve()
        for name in space.files_with_secrets():
            file = (self.origin / name).resolve()
            if file.is_relative_to(copies) and file.is_file():
                file.chmod(OWNER_ONLY)

    def _write_settings(self) -> None:
        facts = {
            "format": FORMAT,
            "id": self.id,
            **origin.facts_of(self.origin, self.path, self.given_as.file),
            "overrides": self.given_as.overrides,
            "config_file": self.given_as.config_file,
            "address": self.given_as.address,
            "spec": self.given.model_dump(),
        }
        write_atomic(self.path / RUN_FILE, json.dumps(facts, indent=1) + "\n")

    @property
    def events(self) -> Path:
        return self.path / _EVENTS

    @property
    def _stored_spec(self) -> Spec:
        return self.with_secrets or self.given

    def event_log(self) -> EventLog:
        return open_log(self.events, self._stored_spec, self.record)

    def find_secrets(self) -> set[str]:
        return self.with_secrets.find_secrets() if self.with_secrets else set()

    def log(self, trial: Trial) -> Path:
        return self.path / "logs" / f"{trial.name}.log"

    def trial_dir(self, trial: Trial) -> Path:
        return self.path / TRIAL_FILES / trial.name

    def config_of(self, trial: Trial) -> dict[str, Any]:
        """Return the whole config that it takes to train this trial again, from any working directory.

        Its secrets are hidden, and `usable` puts them back.
        """
        return self._taken_away(self.spec.trial_config(trial.params))

    def usable(self, config: dict[str, Any]) -> dict[str, Any]:
        """Put the secrets back into a trial's config. One that this user cannot read is left out."""
        if self.with_secrets:
            config = secrets.restored(config, self._taken_away(self.with_secrets.config))
        if secrets.MARK in str(config):
            with contextlib.suppress(InputError):
                config = secrets.restored(config, Document.read(self.path / BEST_CONFIG).data)
        return secrets.without_marks(config)

    def usable_result(self, result: Result) -> Result:
        if result.best is None:
            return result
        best = dataclasses.replace(result.best, config=self.usable(result.best.config))
        return dataclasses.replace(result, best=best)

    def _taken_away(self, config: dict[str, Any]) -> dict[str, Any]:
        if self.spec.command:
            return _for_production(config, {"seed": self.spec.search.seed, "max_epochs": self.spec.max_epochs})
        return with_absolute_paths(config, self.origin) if self.spec.task else config


def _for_production(value: Any, numbers: dict[str, int]) -> Any:
    """Fill in the placeholders of a program's config, and leave out each setting that names the trial's folder."""
    if isinstance(value, dict):
        kept = {
            key: inner for key, inner in value.items() if isinstance(inner, dict) or "${trial_dir}" not in str(inner)
        }
        return {key: _for_production(inner, numbers) for key, inner in kept.items()}
    if isinstance(value, list):
        return [_for_production(inner, numbers) for inner in value]
    for name, number in numbers.items():
        if isinstance(value, str):
            value = number if value == f"${{{name}}}" else value.replace(f"${{{name}}}", str(number))
    return value


def asked_marker(trial_dir: Path) -> Path:
    """Return the file which says that a function has asked for this folder with `tuner.trial_dir()`."""
    return trial_dir.with_name(f".{trial_dir.name}.asked")


def progress_file(trial_dir: Path) -> Path:
    """Return the file which lists the epochs of a program that has yet to end."""
    return trial_dir.with_name(f".{trial_dir.name}.progress")


def with_current_paths(config: dict[str, Any], path: Path) -> dict[str, Any]:
    """Update the paths in a config from the run folder at `path`, which may since have moved with its project."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # then it is no run folder
        facts = json.loads((path / RUN_FILE).read_bytes())
        task = config.get("task")
        if task is not None and task == facts["spec"]["train"]:
            return with_moved_paths(config, Path(facts["origin"]), origin.origin_now(facts, path))
    return config


def check_format(path: Path) -> None:
    for name in (RUN_FILE, "summary.json"):
        if (version := format_of(path / name)) > FORMAT:
            raise InputError(f"{path} has format {version}, and this tuner reads up to format {FORMAT}. Upgrade tuner.")


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("schedule-tuner", "ray", "optuna", "torch", "numpy", "transformers", "peft", "jiwer", "sacrebleu"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found
