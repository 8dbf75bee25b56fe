"""Retention bounds disk use. It deletes a checkpoint only when no result and no live trial can have a use for it.

Only the checkpoint from which a trial may yet resume keeps the optimizer's state.
"""

import contextlib
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from tuner.checkpoints import trial_files
from tuner.checkpoints.ownership import blaming_storage, own_store
from tuner.errors import listing
from tuner.files import set_aside
from tuner.hooks.files.overlay import state_folder
from tuner.outcome.final_steps import reruns_for_soup
from tuner.parts import add_parts
from tuner.published import SOUP, Published
from tuner.record.events import Ended, Noted, Reported, Restarted, Started, Stored, TrialEvent
from tuner.record.folder import RunFolder, asked_marker, progress_file
from tuner.record.migrations.best_checkpoint import adopt_in_search
from tuner.record.trial import Trial
from tuner.search.ranking import best_checkpoint, by_value, front, ranked, unfinished_leaders
from tuner.space.spec import Spec


def top_count(spec: Spec) -> int:
    """Return how many of the best searched trials keep their checkpoint."""
    return max(spec.search.keep_checkpoints, spec.confirm.configs if spec.confirm else 0)


class Retention:
    def __init__(self, run: RunFolder, say: Callable[[str], None] = lambda note: None) -> None:
        self.stored: dict[str, Trial] = {}
        """The trial of each checkpoint in the store."""
        self.published = Published(run.path, say)
        self.published_soup = Published(run.path, say, SOUP)
        self._soups: set[str] = set()
        """The soups that are in the store."""
        self._run = run
        self._top = top_count(run.spec)
        self._untidy = {trial for trial in run.record.by_id.values() if self._untidy_marker(trial).exists()}
        """The trials that may hold more than they need. One that an older release has ended is never among them."""
        self._with_large_files = set(filter(self._has_own_folder, run.record.by_id.values()))
        """The trials that may have left their models in their own folder."""
        with blaming_storage(run):
            self.store = own_store(run, say)
            adopt_in_search(self.published, run.record, self._fetch_if_stored)
            self.sweep()
            unknown = self.store.names() - set(self.stored) - self._soups
        self.store.retries = run.spec.search.storage is not None  # it has worked once, so an error may pass
        if unknown:
            say(
                f"The record does not name all that {self.store.location} holds, as after it was cut off or the search "
                f"started over. These are left for you to keep or delete:{listing(sorted(unknown), most=5)}"
            )
        run.record.listeners.append(self._on_event)

    def _fetch_if_stored(self, name: str, folder: Path) -> None:
        if name in self.store.names():
            self.store.get(name, folder, link=True)

    def is_stored(self, name: str) -> bool:
        return name in self.stored or name in self._soups

    def sweep(self) -> None:
        """Drop what a worker saved but never came to report, and tell the record what is left. No trial may run."""
        trials = self._run.record.by_id.values()
        known = {name: trial for trial in trials for name in trial.saved_ever}
        soups = [soup.checkpoint for soup in self._run.record.soups if soup.checkpoint]
        for name in self.store.unrecorded():
            if name in known or name in soups:
                self.store.mark_recorded(name)
            else:
                self.store.delete(name)
        names = self.store.names()
        for name in names.intersection(soups) - set(soups[-1:]):
            self.store.delete(name)
        self._soups = names.intersection(soups[-1:])
        self.stored = {name: known[name] for name in names & set(known)}
        for trial in trials:
            self._record_what_is_left(trial)
        for trial in list(self._untidy):
            self._tidy(trial)
            if trial.has_ended:  # not sooner, as its program may write while it is being stopped
                self._untidy.remove(trial)
                self._untidy_marker(trial).unlink(missing_ok=True)
        self._trim()
        for run in [*self._run.record.pilots, *self._run.record.checks]:
            shutil.rmtree(self._run.trial_dir(run), ignore_errors=True)

    def _on_event(self, trial: Trial, event: TrialEvent) -> None:
        if isinstance(event, Ended) or (isinstance(event, Restarted) and (event.cause or trial.is_side_run)):
            progress_file(self._run.trial_dir(trial)).unlink(missing_ok=True)  # so that a new attempt starts clean
        if isinstance(event, Started | Ended):
            shutil.rmtree(state_folder(self._run.trial_dir(trial)), ignore_errors=True)
        if isinstance(event, Reported | Noted) and (event.checkpoint or self._has_own_folder(trial)):
            self._mark_untidy(trial)
        match event:
            case Started():
                # After the record was cut off, a new trial has the number of one that it no longer knows.
                self._set_aside_own_folder(trial)
            case Restarted(epoch=0, cause=None) if self._whole_run_marker(trial).exists():
                self._set_aside_own_folder(trial)  # or the worker would empty it
            case Reported(checkpoint=str(name)) | Noted(checkpoint=str(name)):
                self.store.mark_recorded(name)
                self.stored[name] = trial
                self._record_what_is_left(trial)
                self._trim()
                self._tidy(trial)
            case Ended():
                if self._has_own_folder(trial):
                    self._with_large_files.add(trial)
                    if not trial.is_side_run and (trial.epochs >= self._run.spec.max_epochs or trial.is_finished):
                        self._whole_run_marker(trial).touch()
                self._record_what_is_left(trial)
                self._tidy(trial)  # while its latest checkpoint is there to compare with
                self._trim()

    def _untidy_marker(self, trial: Trial) -> Path:
        return self._run.trial_dir(trial).with_name(f".{trial.name}.untidy")

    def _mark_untidy(self, trial: Trial) -> None:
        """Note on disk that the trial is to be tidied, so that the next driver does that after a kill."""
        if trial.is_side_run or trial in self._untidy:
            return
        marker = self._untidy_marker(trial)
        marker.parent.mkdir(exist_ok=True)
        marker.touch()
        self._untidy.add(trial)

    def _tidy(self, trial: Trial) -> None:
        """Delete the optimizer's states that the trial will not resume from, and once it has ended, second copies."""
        if trial not in self._untidy:
            return
        stored = [name for name, owner in self.stored.items() if owner is trial]
        to_resume_from = None if trial.has_ended else trial.checkpoints.get(trial.last_saved_epoch)
        for name in set(stored) - {to_resume_from}:
            self.store.keep_only_model(name)
        if trial.has_ended and self._has_own_folder(trial):
            folder = self._run.trial_dir(trial)
            with contextlib.suppress(FileNotFoundError):  # a program that is being stopped may yet delete its files
                trial_files.delete_optimizers(folder)
                if trial.checkpoints.get(trial.best_epoch or 0) in stored:
                    trial_files.delete_second_copies(folder, self.store, stored)

    def _has_own_folder(self, trial: Trial) -> bool:
        folder = self._run.trial_dir(trial)
        return folder.exists() and (bool(self._run.spec.command) or asked_marker(folder).exists())

    def _whole_run_marker(self, trial: Trial) -> Path:
        """Return the file that says that the trial's folder holds a whole run, should the record forget that."""
        return self._run.trial_dir(trial).with_name(f".{trial.name}.whole")

    def _set_aside_own_folder(self, trial: Trial) -> None:
        set_aside(self._run.trial_dir(trial))
        self._whole_run_marker(trial).unlink(missing_ok=True)

    def _record_what_is_left(self, trial: Trial) -> None:
        """Record which checkpoints are left, if the record would offer one that is gone or skip one that is there."""
        left = [name for name in trial.checkpoints.values() if name in self.stored or name == self.published.source]
        best = best_checkpoint(self._run.spec, trial)
        if (best and best.name not in left) or trial.deleted.intersection(left):
            self._run.record.add(Stored(trial.id, left))

    def _trim(self) -> None:
        wanted = set()
        for trial in self._worth_keeping(set(self.stored.values())):
            if best := best_checkpoint(self._run.spec, trial):
                wanted.add(best.name)
            if not trial.has_ended and trial.checkpoints:
                wanted.add(trial.checkpoints[trial.last_saved_epoch])
                wanted.add(trial.checkpoints.get(trial.exportable_epoch or 0, ""))
        for name in set(self.stored) - wanted:
            self._record_what_is_left(self.stored.pop(name))
            self.store.delete(name)
        for trial in self._with_large_files - self._worth_keeping(self._with_large_files):
            self._with_large_files.remove(trial)
            trial_files.delete_large_files(self._run.trial_dir(trial))

    def _worth_keeping(self, trials: Collection[Trial]) -> set[Trial]:
        """Return the live trials, those that the result offers, and those that it leaves out for something worse."""
        spec, record = self._run.spec, self._run.record
        searched = [trial for trial in record.trials if trial in trials]
        contenders = {run.number for run in record.confirmations}
        kept = {trial for trial in trials if not trial.has_ended}
        kept.update(trial for trial in searched if trial.is_baseline or trial.number in contenders)
        able = ranked(spec, searched)
        # With and without the constraints, so that a slip in editing those costs no checkpoint.
        for order in (able, by_value(searched)):
            kept.update([trial for trial in order if not trial.is_baseline][: self._top])
        kept.update(unfinished_leaders(spec, searched))
        if spec.tradeoff:
            kept.update(front(spec, able))
        if spec.soup:
            kept.update(run for number in contenders for run in reruns_for_soup(record, number) if run in trials)
        # Confirmation that was added late may crown a trial whose own checkpoint is gone. Its first rerun serves.
        served = {trial.number for trial in searched}
        for run in record.confirmations:
            if run in trials and run.is_finished and run.number not in served:
                served.add(run.number)
                kept.add(run)
        return kept

    def withdraw_unless(self, name: str | None) -> bool:
        """Take `best_checkpoint/` away if it is not this checkpoint, and say whether it was."""
        source = self.published.source
        if not self.published.path.exists() or (name and source == name):
            return False
        self.published.withdraw(is_of_value=name is None and source not in self.stored)
        for trial in self._run.record.by_id.values():
            if source in trial.saved_ever:
                self._record_what_is_left(trial)
        return True

    def publish(self, name: str | None) -> None:
        """Make `best_checkpoint/` a copy of this checkpoint, or take it away if there is none."""
        self.withdraw_unless(name)
        if name:
            self.published.put(name, lambda draft: self._copy_with_parts(name, draft))

    def _copy_with_parts(self, name: str, folder: Path) -> None:
        self.store.get(name, folder)
        if name in self.stored:
            add_parts(self._run.trial_dir(self.stored[name]), folder)

    def publish_soup(self, name: str | None) -> None:
        """Make `soup/` a copy of this soup, or take away the one that tuner put there."""
        source = self.published_soup.source
        if name and name != source and name in self.store.names():
            self.published_soup.put(name, lambda draft: self.store.get(name, draft))
        elif source not in (name, None):
            self.published_soup.withdraw()
