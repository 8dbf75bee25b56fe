"""Notice when trials save to one folder. While they run side by side, any may report another's model."""

from collections import defaultdict
from dataclasses import dataclass, field

from tuner.record.trial import Trial


@dataclass(eq=False)
class _Attempt:
    trial: Trial
    first_epoch: int
    had_company: bool = False
    """Whether another attempt ran at the same time."""
    folders: set[str] = field(default_factory=set)


class SharedFolders:
    def __init__(self) -> None:
        self._running: dict[Trial, _Attempt] = {}
        self._users: dict[str, list[_Attempt]] = defaultdict(list)
        """For each folder, the attempts that have reported it."""

    def begin(self, trial: Trial) -> None:
        self._running[trial] = _Attempt(trial, trial.epochs)
        if len(self._running) > 1:
            for attempt in self._running.values():
                attempt.had_company = True

    def end(self, trial: Trial) -> None:
        self._running.pop(trial, None)

    def is_shared(self, trial: Trial, folder: str) -> bool:
        """Note that the trial reports this folder, and return whether another trial has too."""
        attempt = self._running[trial]
        if folder not in attempt.folders:
            attempt.folders.add(folder)
            self._users[folder].append(attempt)
        return any(other.trial is not trial for other in self._users[folder])

    def take_suspects(self) -> dict[Trial, int]:
        """Return each trial whose checkpoints may be another's, or may yet be, with the last epoch to be trusted."""
        reported = [attempt for users in self._users.values() for attempt in users]
        suspects: dict[Trial, int] = {}
        for attempt in [*reported, *self._running.values()]:
            if attempt.had_company and not attempt.trial.stopped_by:
                suspects[attempt.trial] = min(attempt.first_epoch, suspects.get(attempt.trial, attempt.first_epoch))
            attempt.had_company = False
        return suspects
