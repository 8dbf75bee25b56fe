"""Keeps disk use bounded: the best checkpoint of the top trials and the baseline, and what live trials need."""

import contextlib
import json
import shutil
import uuid
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from tuner.checkpoints.ownership import own_store
from tuner.errors import SettingError, is_disk_full, listing
from tuner.files import atomic_folder
from tuner.record.events import Ended, Noted, Reported, Started, TrialEvent
from tuner.record.folder import BEST_CHECKPOINT, RunFolder
from tuner.record.trial import ConfirmationTrial, Trial
from tuner.search.confirm import seeds_of
from tuner.search.ranking import best_checkpoint, by_value, ranked

_LARGE_BYTES = 2**20


class Retention:
    def __init__(self, run: RunFolder, say: Callable[[str], None] = lambda note: None) -> None:
        self.stored: dict[str, Trial] = {}
        """The trial of each checkpoint in the store."""
        self._run = run
        confirm = run.spec.confirm
        self._top = max(run.spec.search.keep_checkpoints, confirm.top if confirm else 0)
        self._with_large_files = set(run.record.by_id.values()) if run.spec.command else set()
        """The trials in whose own folder a program may have left its models."""
        self._say = say
        self._published: str | None = None
        """The checkpoint that this driver has put into `best_checkpoint/`."""
        summary = _last_summary(run)
        self._published_trial: int | None = (summary.get("best") or {}).get("trial")
        self._set_aside_files_of_forgotten_endings(summary)
        try:
            self.store = own_store(run, say)
            self.sweep()
            unknown = self.store.names() - set(self.stored)
        except (OSError, ValueError) as error:
            if run.spec.search.storage is None or is_disk_full(error):
                raise
            raise SettingError(("search", "storage"), f"cannot be used: {error}") from None
        if unknown:
            say(
                f"The record does not name all that {self.store.location} holds, as after it was cut off. "
                f"These are left for you to keep or delete:{listing(sorted(unknown), most=5)}"
            )
        run.record.listeners.append(self._on_event)

    def is_stored(self, name: str) -> bool:
        return name in self.stored

    def sweep(self) -> None:
        """Drop what a worker saved but never came to report. Only while no trial runs."""
        known = {name: trial for trial in self._run.record.by_id.values() for name in trial.saved_ever}
        for name in self.store.unrecorded():
            if name in known:
                self.store.mark_recorded(name)
            else:
                self.store.delete(name)
        self.stored = {name: known[name] for name in self.store.names() & set(known)}
        self._trim()

    def _on_event(self, trial: Trial, event: TrialEvent) -> None:
        match event:
            case Started() if self._run.spec.command:
                self._with_large_files.add(trial)
                # After the record was cut off, a new trial has the number of one that it no longer knows.
                _set_aside(self._run.trial_dir(trial))
            case Reported(checkpoint=str(name)) | Noted(checkpoint=str(name)):
                self.store.mark_recorded(name)
                self.stored[name] = trial
                self._trim()
            case Ended():
                self._trim()

    def _set_aside_files_of_forgotten_endings(self, summary: dict[str, Any]) -> None:
        """A program that starts over gets an empty folder, and this one's holds a whole run."""
        finished = {row["trial"] for row in summary.get("trials", []) if row["state"] in ("completed", "converged")}
        for trial in self._run.record.trials:
            if trial.number in finished and not trial.has_ended and not trial.checkpoints:
                _set_aside(self._run.trial_dir(trial))

    def _trim(self) -> None:
        wanted = set()
        for trial in self._worth_keeping(set(self.stored.values())):
            wanted.add(_best_name(trial))
            if not trial.has_ended:
                wanted.add(trial.checkpoints.get(trial.last_saved_epoch))
        for name in set(self.stored) - wanted:
            self.store.delete(name)
            del self.stored[name]
        for trial in self._with_large_files - self._worth_keeping(self._with_large_files):
            self._with_large_files.remove(trial)
            self._delete_large_files(trial)

    def _worth_keeping(self, trials: Collection[Trial]) -> set[Trial]:
        top = self._top_and_baseline(trials)
        live = {trial for trial in trials if not trial.has_ended}
        return top | live | self._stand_ins(trials, top)

    def _top_and_baseline(self, trials: Collection[Trial]) -> set[Trial]:
        searched = [trial for trial in trials if not isinstance(trial, ConfirmationTrial)]
        searched.sort(key=lambda trial: trial.number)
        kept: set[Trial] = set()
        # With and without the constraints, so that a slip in editing those costs no checkpoint.
        for able in (ranked(self._run.spec, searched), by_value(searched)):
            kept.update([trial for trial in able if not trial.is_baseline][: self._top])
            kept.update(trial for trial in able if trial.is_baseline)
        return kept

    def _stand_ins(self, trials: Collection[Trial], top: set[Trial]) -> set[Trial]:
        """Confirmation that was added late may crown a trial whose own checkpoint is gone. Its first rerun serves."""
        numbers = {trial.number for trial in top}
        first_seed = seeds_of(self._run.spec)[:1]
        reruns = [trial for trial in trials if isinstance(trial, ConfirmationTrial) and trial.seed in first_seed]
        return {trial for trial in reruns if trial.is_finished and trial.number not in numbers}

    def _delete_large_files(self, trial: Trial) -> None:
        for file in self._run.trial_dir(trial).rglob("*"):
            with contextlib.suppress(OSError):
                if file.is_file() and not file.is_symlink() and file.stat().st_size > _LARGE_BYTES:
                    file.unlink()

    def best_of(self, number: int) -> str | None:
        """The stored checkpoint that stands for a trial: its own best, or else that of a confirmation run."""
        owners = [trial for trial in self._run.record.by_id.values() if trial.number == number]
        return next((name for name in map(_best_name, owners) if name in self.stored), None)

    def publish(self, winner: int | None) -> None:
        """Make `best_checkpoint/` the winner's, or take it away if there is no winner or it has none."""
        name = None if winner is None else self.best_of(winner)
        target = self._run.path / BEST_CHECKPOINT
        if name:
            if name != self._published:
                with atomic_folder(target) as draft:
                    self.store.get(name, draft, link=True)
        elif winner is None or not self._run.record.trials[winner].checkpoints:
            shutil.rmtree(target, ignore_errors=True)
        elif self._published_trial not in (None, winner) and (aside := _set_aside(target)):
            self._say(f"Trial {winner} has no checkpoint left. That of trial {self._published_trial} is in {aside}.")
        self._published = name
        self._published_trial = winner


def _last_summary(run: RunFolder) -> dict[str, Any]:
    """What the last driver knew, which is more than the record has if that was cut off."""
    try:
        return json.loads((run.path / "summary.json").read_bytes())
    except (OSError, ValueError):
        return {}


def _set_aside(folder: Path) -> Path | None:
    """Rename it, if it holds anything. Returns where it is now."""
    if not any(folder.glob("*")):
        return None
    return folder.rename(folder.with_name(f"{folder.name}-earlier-{uuid.uuid4().hex[:8]}"))


def _best_name(trial: Trial) -> str | None:
    return trial.checkpoints.get(best_checkpoint(trial) or 0)
