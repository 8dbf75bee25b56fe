"""Mirror a search in W&B: a group, with a run for each trial.

A run's id follows from its trial. Online, it is resumed. Offline, where W&B cannot resume, its file is written anew.
"""

import hashlib
import json
import os
import shlex
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tuner.files import write_atomic
from tuner.hooks.loggers import has_wandb_account
from tuner.views.trackers.snapshot import SearchSnapshot, TrialSnapshot

_AXIS = "tuner/epoch"
# These speak of another run, such as that of the notebook from which the search was started.
_OF_ANOTHER_RUN = ("SERVICE", "RUN_ID", "RESUME", "RESUME_FROM", "FORK_FROM", "SWEEP_ID", "SWEEP_PARAM_PATH", "NOTES")
# By itself W&B would also send this process's command, output, code, packages, git remote and machine.
_SETTINGS: dict[str, Any] = {
    "console": "off",
    "silent": True,
    "save_code": False,
    "disable_git": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


@dataclass
class _Sent:
    """What one run has been given, kept in the run folder, since W&B cannot be asked offline."""

    rows: list[tuple[int, str]] = field(default_factory=list)
    """The epoch and the digest of each row of its history."""
    closed_as: str = ""
    """The digest of the snapshot with which it was finished."""


class WandbTracker:
    def __init__(self, path: Path) -> None:
        for name in _OF_ANOTHER_RUN:
            os.environ.pop(f"WANDB_{name}", None)
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        if not has_wandb_account() and os.environ.get("WANDB_MODE") != "disabled":
            os.environ["WANDB_MODE"] = "offline"
        import wandb

        self._wandb = wandb
        settings = wandb.setup().settings
        self._project = settings.project or "tuner"
        self._is_offline = settings.mode in ("offline", "dryrun")
        self._folder = path / "wandb"
        self._sent_folder = self._folder / f".sent-{settings.mode}-{_digest([settings.entity, self._project])}"
        self._open: dict[str, Any] = {}
        self.place = f"the group {path.name} in the project {self._project}"
        if self._is_offline:
            self.place += f", offline. To upload it: wandb sync {shlex.quote(str(self._folder))}/offline-run-*"

    def begin(self, search: SearchSnapshot, trials: list[TrialSnapshot]) -> None:
        self._search = search
        keys = tuple(trial.key for trial in trials)
        for folder in self._folder.glob(f"offline-run-*-{search.key}-*"):
            if not folder.name.endswith(keys):  # the search has started over
                shutil.rmtree(folder)

    def send(self, trial: TrialSnapshot) -> None:
        file = self._sent_folder / f"{trial.key}.json"
        sent = _Sent(**json.loads(file.read_bytes())) if file.exists() else _Sent()
        digest = _digest(asdict(trial))
        if sent.closed_as == digest:
            return
        run = self._run_of(trial, sent)
        latest = dict(sent.rows)
        for epoch, row in enumerate(trial.curve, 1):
            if latest.get(epoch) != _digest(row):
                run.log(row | {_AXIS: epoch})
                sent.rows.append((epoch, _digest(row)))
        run.summary.update(trial.best | {"state": trial.state, "reason": trial.reason, "winner": trial.is_winner})
        others = [tag for tag in run.tags or () if tag != "winner"]
        run.tags = (*others, "winner") if trial.is_winner else tuple(others)
        sent.closed_as = ""
        if trial.state != "running":
            self._open.pop(trial.key).finish(exit_code=int(trial.state in ("diverged", "failed")))
            sent.closed_as = digest
        write_atomic(file, json.dumps(asdict(sent)))

    def end(self, search: SearchSnapshot) -> None:
        self._wandb.teardown()

    def _run_of(self, trial: TrialSnapshot, sent: _Sent) -> Any:
        """Return the trial's open run, and cut `sent` down to the rows that it has."""
        if self._is_offline and trial.key in self._open and _has_discarded_rows(sent, trial):
            self._open.pop(trial.key).finish()
        if trial.key not in self._open:
            run = self._open[trial.key] = self._start(trial)
            del sent.rows[0 if self._is_offline else run.step :]
        return self._open[trial.key]

    def _start(self, trial: TrialSnapshot) -> Any:
        if self._is_offline:
            for folder in self._folder.glob(f"offline-run-*-{trial.key}"):
                shutil.rmtree(folder)
        run = self._wandb.init(
            project=self._project,
            dir=self._folder.parent,
            id=trial.key,
            name=trial.name,
            group=self._search.name,
            job_type=trial.role,
            config=trial.params,
            resume=None if self._is_offline else "allow",
            reinit="create_new",
            settings=self._wandb.Settings(**_SETTINGS),
        )
        run.define_metric("*", step_metric=_AXIS)
        return run


def _has_discarded_rows(sent: _Sent, trial: TrialSnapshot) -> bool:
    """Whether the run shows an epoch that a restart has discarded."""
    return any(epoch > len(trial.curve) or digest != _digest(trial.curve[epoch - 1]) for epoch, digest in sent.rows)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
