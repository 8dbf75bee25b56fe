"""A run folder: what was searched, and the record of it."""

import contextlib
import dataclasses
import importlib.metadata
import json
import platform
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tuner.errors import InputError, SettingError, listing
from tuner.files import is_locked, strict_json, write_atomic
from tuner.record.events import Requeued
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.result import FORMAT
from tuner.space import dotted
from tuner.space.document import validate
from tuner.space.load import Space
from tuner.space.paths import with_absolute_paths
from tuner.space.spec import Spec

RUN_FILE = "run.json"
BEST_CONFIG = "best_config.yaml"
BEST_CHECKPOINT = "best_checkpoint"
TRIAL_FILES = "trials"
_EVENTS = "events.jsonl"
_WRITTEN = {_EVENTS, BEST_CONFIG, BEST_CHECKPOINT, "space.yaml", "summary.json", "trials.csv", "report.html"}
_WRITTEN |= {"checkpoints", "logs", TRIAL_FILES, "tensorboard", "versions.json", "optuna.log"}


@dataclass
class RunFolder:
    path: Path
    spec: Spec
    record: Record
    origin: Path
    """The space file's folder."""
    id: str

    @classmethod
    def read(cls, path: Path) -> Self:
        """Open a live or finished search without changing it."""
        if not (path / RUN_FILE).is_file():
            raise InputError(f"{path} is not a run folder: it has no {RUN_FILE}. A search writes one to runs/<name>.")
        check_format(path)
        try:
            facts = json.loads((path / RUN_FILE).read_bytes())
            spec = validate(Spec, facts["spec"])
            origin = Path(facts["origin"])
            run_id = facts["id"]
        except (ValueError, SettingError, KeyError, TypeError) as error:
            raise InputError(f"{path / RUN_FILE} is damaged ({error}). Restore it from a copy.") from None
        record = Record.read(path / _EVENTS, spec.goal)
        if not is_locked(path):
            record.cut_off()
        return cls(path, spec, record, origin, run_id)

    @classmethod
    def begin(cls, path: Path, space: Space) -> Self:
        """Start a search here, or go on with the one that is here. The caller holds the lock."""
        if (path / RUN_FILE).exists():
            run = cls._resume(path, space)
        elif taken := sorted(_WRITTEN & {entry.name for entry in path.iterdir()}):
            raise InputError(f"{path} is not a run folder, but already holds {taken[0]}. Give another --out.")
        else:
            run = cls(path, space.spec, Record(space.spec.goal), space.folder, uuid.uuid4().hex[:12])
            run.record.append_to(path / _EVENTS)
        for leftover in [*path.glob(".tune-*"), *path.glob(".best_checkpoint.*")]:  # of a search that was killed
            shutil.rmtree(leftover, ignore_errors=True)
        facts = {"format": FORMAT, "id": run.id, "origin": str(run.origin), "spec": run.spec.model_dump()}
        write_atomic(path / RUN_FILE, json.dumps(facts, indent=1) + "\n")
        write_atomic(path / "space.yaml", space.document.text)
        write_atomic(path / "versions.json", strict_json(_versions()))
        return run

    @classmethod
    def _resume(cls, path: Path, space: Space) -> Self:
        earlier = cls.read(path)
        spec = space.spec
        record = earlier.record
        if changes := dotted.differences(_identity(earlier.spec), _identity(spec)):
            if any(trial.reports for trial in record.trials):
                raise InputError(
                    f"{path} holds a different search, and was left as it is:{listing(changes)}\n"
                    f"Undo that to resume, or give another --out. With search.warm_start: {path.absolute()} "
                    "the new search learns from this one."
                )
            # No trial gave an epoch, so the change is a repair.
            (path / _EVENTS).unlink(missing_ok=True)
            record = Record(spec.goal)
        record.cut_off()
        record.append_to(path / _EVENTS)
        if spec.confirm and earlier.spec.confirm and spec.confirm.seed_key != earlier.spec.confirm.seed_key:
            for trial in record.confirmations:
                record.add(Requeued(trial.id, epoch=0, cause="confirm.seed_key changed"))
        return cls(path, spec, record, space.folder, earlier.id)

    def log(self, trial: Trial) -> Path:
        return self.path / "logs" / f"{trial.name}.log"

    def trial_dir(self, trial: Trial) -> Path:
        return self.path / TRIAL_FILES / trial.name

    def config_of(self, trial: Trial) -> dict[str, Any]:
        """All that it takes to train this trial again, from any working directory."""
        config = self.spec.trial_config(trial.params)
        return with_absolute_paths(config, self.origin) if self.spec.task else config


def check_format(path: Path) -> None:
    for name in (RUN_FILE, "summary.json"):
        try:
            version = int(json.loads((path / name).read_bytes())["format"])
        except (OSError, ValueError, KeyError, TypeError):  # whoever needs the file will say so
            continue
        if version > FORMAT:
            raise InputError(f"{path} has format {version}, and this tuner reads up to format {FORMAT}. Upgrade tuner.")


def _identity(spec: Spec) -> dict[str, Any]:
    """What must stay the same for old and new trials to be comparable."""
    keys = {"train", "command", "output", "max_epochs", "config", "space", "asha"}
    search = {"seed": spec.search.seed, "storage": spec.search.storage}
    facts = spec.model_dump(include=keys) | dataclasses.asdict(spec.goal) | {"search": search}
    return json.loads(json.dumps(facts))  # as it would be read back: whole-number keys become text


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("schedule-tuner", "ray", "optuna", "torch", "numpy", "transformers", "peft", "jiwer", "sacrebleu"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found
