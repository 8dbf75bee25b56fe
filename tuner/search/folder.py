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
from tuner.files import read_text, strict_json, write_atomic
from tuner.result import FORMAT
from tuner.search.record import Record, Trial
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
            facts = json.loads(read_text(path / RUN_FILE))
            spec, origin, run_id = validate(Spec, facts["spec"]), Path(facts["origin"]), facts["id"]
        except (json.JSONDecodeError, SettingError, KeyError, TypeError) as error:
            raise InputError(f"{path / RUN_FILE} is damaged ({error}). Restore it from a copy.") from None
        return cls(path, spec, Record.read(path / _EVENTS, spec.goal), origin, run_id)

    @classmethod
    def begin(cls, path: Path, space: Space) -> Self:
        """Start a search here, or go on with the one that is here. The caller holds the lock."""
        spec, run_id, seed_key = space.spec, uuid.uuid4().hex[:12], None
        if (path / RUN_FILE).exists():
            earlier = cls.read(path)
            run_id, seed_key = earlier.id, earlier.spec.confirm.seed_key if earlier.spec.confirm else None
            if changes := dotted.differences(_identity(earlier.spec), _identity(spec)):
                if any(trial.reports for trial in earlier.record.trials):
                    raise InputError(
                        f"{path} holds a different search, and was left as it is:{listing(changes)}\n"
                        f"Undo that to resume, or give another --out. With search.warm_start: {path.absolute()} "
                        "the new search learns from this one."
                    )
                (path / _EVENTS).unlink(missing_ok=True)  # no trial gave an epoch, so the change is a repair
        elif taken := sorted(_WRITTEN & {entry.name for entry in path.iterdir()}):
            raise InputError(f"{path} is not a run folder, but already holds {taken[0]}. Give another --out.")
        for leftover in [*path.glob(".tune-*"), *path.glob(".best_checkpoint.*")]:  # of a search that was killed
            shutil.rmtree(leftover, ignore_errors=True)
        record = Record.read(path / _EVENTS, spec.goal, append=True)
        if spec.confirm and seed_key not in (None, spec.confirm.seed_key):
            for rerun in [trial for trial in record.runs.values() if trial.seed is not None]:
                record.add("restart", rerun, epoch=0, cause="confirm.seed_key changed")
        facts = {"format": FORMAT, "id": run_id, "origin": str(space.folder), "spec": spec.model_dump()}
        write_atomic(path / RUN_FILE, json.dumps(facts, indent=1) + "\n")
        write_atomic(path / "space.yaml", space.document.text)
        write_atomic(path / "versions.json", strict_json(_versions()))
        return cls(path, spec, record, space.folder, run_id)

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
    for name in ("schedule-tuner", "ray", "optuna", "torch", "numpy", "transformers", "jiwer", "sacrebleu"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def foreign_trials(space: Space) -> list[Trial]:
    """The ended trials of `search.warm_start`, with their values for the keys that are searched now."""
    spec, key = space.spec, ("search", "warm_start")
    if spec.search.warm_start is None:
        return []
    try:
        old = RunFolder.read(space.folder / Path(spec.search.warm_start).expanduser())
    except InputError as error:
        raise SettingError(key, str(error)) from None
    if (old.spec.metric, old.spec.goal.mode) != (spec.metric, spec.goal.mode):
        raise SettingError(key, f"that search had the metric {old.spec.metric} ({old.spec.goal.mode}), not this one's.")
    trials = []
    for trial in old.record.trials:
        config = old.spec.trial_config(trial.params)
        params = {name: dotted.get(config, name) for name in spec.space}
        if absent := [name for name, value in params.items() if value is dotted.MISSING]:
            raise SettingError(key, f"that search did not set {absent[0]}, so its trials have no place in this space.")
        if trial.state != "running":
            trials.append(dataclasses.replace(trial, params=params))
    return trials
