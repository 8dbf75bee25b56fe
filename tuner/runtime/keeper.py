"""Keeps disk use bounded: the best checkpoint of the top trials and the baseline, and what live trials need."""

import contextlib
import shutil
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit

from tuner.errors import SettingError
from tuner.files import atomic_folder
from tuner.runtime.store import Store
from tuner.search.confirm import seeds_of
from tuner.search.folder import BEST_CHECKPOINT, RunFolder
from tuner.search.ranking import best_checkpoint, ranked
from tuner.search.record import Event, Trial

_LARGE_BYTES = 2**20


def store_of(run: RunFolder) -> Store:
    storage, own = run.spec.search.storage, f"tuner-{run.id}"
    if storage is None:
        return Store(str(run.path.absolute() / "checkpoints"))
    if "://" not in storage:
        return Store(str(run.origin / Path(storage).expanduser() / own))
    parts = urlsplit(storage)
    return Store(urlunsplit(parts._replace(path=f"{parts.path.rstrip('/')}/{own}")))


class Keeper:
    def __init__(self, run: RunFolder) -> None:
        self.run, self.store = run, store_of(run)
        confirm = run.spec.confirm
        self._top = max(run.spec.search.keep_checkpoints, confirm.top if confirm else 0)
        self.stored: dict[str, Trial] = {}
        self._with_files = [trial for trial in run.record.runs.values() if run.spec.command]
        self._published: str | None = None
        try:
            self.sweep()
        except (OSError, ValueError) as error:
            if run.spec.search.storage is None:
                raise
            raise SettingError(("search", "storage"), f"cannot be used: {error}") from None
        run.record.listeners.append(self._on_event)

    def sweep(self) -> None:
        """Drop what the record does not know: copies that were cut off. Only while no trial runs."""
        known = {name: trial for trial in self.run.record.runs.values() for name in trial.checkpoints.values()}
        names = self.store.names()
        for name in names - set(known):
            self.store.delete(name)
        self.stored = {name: known[name] for name in names & set(known)}
        self._trim()

    def _on_event(self, trial: Trial, event: Event) -> None:
        if "checkpoint" in event:
            self.stored[event["checkpoint"]] = trial
        if event["event"] == "start" and self.run.spec.command:
            self._with_files.append(trial)
        if "checkpoint" in event or event["event"] == "end":
            self._trim()

    def _worth_keeping(self, trials: set[Trial]) -> set[Trial]:
        searched = sorted((trial for trial in trials if trial.seed is None), key=lambda trial: trial.number)
        able = ranked(searched, self.run.record.goal)
        kept = {*[trial for trial in able if not trial.is_baseline][: self._top]}
        kept |= {trial for trial in able if trial.is_baseline}
        # Confirmation that was added late may crown a trial whose own checkpoint is gone. Its first rerun stands in.
        have, first = {trial.number for trial in kept}, seeds_of(self.run.spec)[:1]
        kept |= {run for run in trials if run.seed in first and run.number not in have and run.is_finished}
        return kept | {trial for trial in trials if trial.state == "running"}

    def _trim(self) -> None:
        wanted = set()
        for trial in self._worth_keeping(set(self.stored.values())):
            wanted.add(self._best_of(trial))
            if trial.state == "running" and trial.checkpoints:
                wanted.add(trial.checkpoints[max(trial.checkpoints)])
        for name in set(self.stored) - wanted:
            self.store.delete(name)
            del self.stored[name]
        kept = self._worth_keeping(set(self._with_files))
        for trial in set(self._with_files) - kept:
            self._with_files.remove(trial)
            for file in self.run.trial_dir(trial).rglob("*"):
                with contextlib.suppress(OSError):
                    if file.is_file() and not file.is_symlink() and file.stat().st_size > _LARGE_BYTES:
                        file.unlink()

    def _best_of(self, trial: Trial) -> str | None:
        return trial.checkpoints.get(best_checkpoint(trial, self.run.record.goal) or 0)

    def publish(self, winner: int | None) -> None:
        """Make `best_checkpoint/` the winner's, or take it away if the winner has none."""
        owners = sorted((t for t in set(self.stored.values()) if t.number == winner), key=lambda t: t.seed or 0)
        name = next((name for name in map(self._best_of, owners) if name in self.stored), None)
        target = self.run.path / BEST_CHECKPOINT
        if name and name != self._published:
            with atomic_folder(target) as draft:
                self.store.get(name, draft, link=True)
        elif not name and winner is not None and not self.run.record.trials[winner].checkpoints:
            shutil.rmtree(target, ignore_errors=True)
        self._published = name
