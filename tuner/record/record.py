"""The record holds every start, report and ending, in order. All else is derived from it."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple, assert_never

from tuner.curves import Goal
from tuner.errors import InputError
from tuner.record.events import (
    Added,
    Averaged,
    Changed,
    Check,
    Concluded,
    Confirming,
    Ended,
    Event,
    Finished,
    Finishing,
    Lost,
    Noted,
    Opened,
    Paused,
    Reported,
    Restarted,
    Scored,
    SetUp,
    Slept,
    Started,
    Stored,
    Surplus,
    TrialEvent,
    TrialId,
    Waived,
)
from tuner.record.log import EventLog
from tuner.record.setup import Setup
from tuner.record.trial import Trial
from tuner.result import Confirmation
from tuner.space.changes import Changes


class Told(NamedTuple):
    trial: Trial
    setup: Setup
    driver: int
    """Which run of `tuner run` was told, counting from 1."""


class Record:
    def __init__(self, goal: Goal, clock: Callable[[], float] = time.time) -> None:
        self.goal = goal
        self.clock = clock
        self.trials: list[Trial] = []
        """The trials of the search itself, by number."""
        self.confirmations: list[Trial] = []
        self.pilots: list[Trial] = []
        self.checks: list[Trial] = []
        """The starts of the user's program that compare a past run with it. They train nothing."""
        self.by_id: dict[TrialId, Trial] = {}
        """All of those, in the order of their starts."""
        self.unended: dict[TrialId, Trial] = {}
        """Those of them that are running, paused or cut off."""
        self.steering: list[tuple[float, Added | Changed | Finishing | Ended]] = []
        """What people did, and when."""
        self.changes = Changes()
        """The latest value of each setting that has changed since the search began."""
        self.setups: list[Told] = []
        """What the trials' trainers had, in order, but for those that the search refused."""
        self.drivers = 0
        self.waived: set[Check] = set()
        self.saves_late = False
        """Whether any trial has sent a checkpoint after its epoch's report."""
        self.saves_irregularly = False
        """Whether any trial's saves with no step have kept no order."""
        self.has_resumed_otherwise = False
        """Whether a resumed trial has proved not to be the training that was stopped."""
        self.scorings: list[Scored] = []
        self.soups: list[Averaged] = []
        self.rounds: list[Confirming] = []
        """The settings that confirmation has had, oldest first."""
        self.verdict: Confirmation | None = None
        self.is_finishing = False
        self.finished_early = False
        """Whether the last driver ended the search, whatever budget was left."""
        self.listeners: list[Callable[[Trial, TrialEvent], None]] = []
        self._log: EventLog | None = None
        self._is_open = False
        self._earlier_seconds = 0.0
        self._opened_at = 0.0
        self.most_at_once = 0
        """The most trials that the latest driver has had running at once."""
        self.latest_at = 0.0

    @property
    def epoch_name(self) -> str:
        trained = (trial for trial in self.trials if trial.reports and not trial.is_past)
        first = next(trained, None) or next(iter(self.checks), None)
        return first.epoch_name if first else "epoch"

    def catch_up(self, log: EventLog) -> None:
        """Read what has been written since this log was last read."""
        log.replay(self._apply)

    def append_to(self, path: Path) -> None:
        """Write events to this file from now on."""
        self._log = EventLog(path)
        self._log.drop_torn_line()

    def add(self, event: TrialEvent) -> Trial:
        """Write a trial's event, and return that trial."""
        self.write(event)
        return self.by_id[event.trial]

    def leave_out(self, seconds: float) -> None:
        """Record that the machine has just been suspended for this long, so that the time does not count."""
        self.write(Slept(round(seconds, 3)))

    def cut_off(self) -> None:
        """Mark every running trial as cut off, since its driver is gone."""
        for trial in self.in_state("running"):
            trial.state = "cut off"

    def in_state(self, state: Literal["running", "paused", "cut off"]) -> list[Trial]:
        return [trial for trial in self.unended.values() if trial.state == state]

    def write(self, event: Event) -> None:
        """Write an event, and only then act on it."""
        if not self._is_open:  # not sooner, so that a command with nothing to do changes nothing
            self._is_open = True
            self.write(Opened())
        now = round(self.clock(), 3)
        if self._log:
            self._log.append(now, event)
        self._apply(now, event)

    def _apply(self, time: float, event: Event) -> None:
        match event:
            case Opened():
                self._earlier_seconds = self.seconds
                self._opened_at = time
                self.drivers += 1
                self.finished_early = False
                self.cut_off()
                self.most_at_once = 0
            case Slept():
                # No more than has been counted: the sleep may have come before this driver's first event.
                self._earlier_seconds -= min(event.seconds, time - self._opened_at)
                for trial in self.by_id.values():
                    trial.epoch_began = min(time, trial.epoch_began + event.seconds)
            case Started():
                self._start(time, event)
            case SetUp():
                self._set_up(time, event)
            case Waived():
                self.waived.add(event.check)
            case Confirming():
                self.rounds.append(event)
            case Concluded():
                self.verdict = event.confirmation
            case Scored():
                self.scorings.append(event)
            case Averaged():
                self.soups.append(event)
            case Added():
                self.steering.append((time, event))
            case Changed():
                self.steering.append((time, event))
                self.changes |= event.changes
            case Finishing():
                self.steering.append((time, event))
                self.is_finishing = True
            case Finished():
                self.is_finishing = False
                self.finished_early = True
            case _:
                _change(self.by_id[event.trial], time, event)
                if isinstance(event, Ended) and event.by:
                    self.steering.append((time, event))
                if isinstance(event, Ended) and event.cause == "setup":
                    self.setups = [told for told in self.setups if told.trial.id != event.trial]
                    self.by_id[event.trial].setups.clear()
                if isinstance(event, Restarted):
                    self.has_resumed_otherwise |= bool(event.difference)
                    self.by_id[event.trial].driver = self.drivers
                if isinstance(event, Noted):
                    self.saves_late |= event.checkpoint is not None
                    self.saves_irregularly |= event.save_order == "irregular"
        self.latest_at = time
        if isinstance(event, TrialEvent):
            trial = self.unended[event.trial] = self.by_id[event.trial]
            if trial.has_ended:
                del self.unended[event.trial]
            self.most_at_once = max(self.most_at_once, len(self.in_state("running")))
            for listener in self.listeners:
                listener(trial, event)

    def _start(self, time: float, event: Started) -> None:
        trial = Trial(
            number=event.trial.number,
            seed=event.trial.seed,
            kind=event.trial.kind,
            params=event.params,
            goal=self.goal,
            is_baseline=event.baseline,
            chosen=event.chosen,
            share=event.share,
            planned_epochs=event.epochs,
            is_past=event.origin == "past",
            source=event.source,
            driver=self.drivers,
        )
        by_kind = {"trial": self.trials, "pilot": self.pilots, "check": self.checks}
        (self.confirmations if trial.is_confirmation else by_kind[trial.kind]).append(trial)
        trial.started_at = trial.epoch_began = time
        self.by_id[event.trial] = trial

    def _set_up(self, time: float, event: SetUp) -> None:
        trial = self.by_id[event.trial]
        if not (trial.reports or trial.setups):
            trial.start_up_seconds = time - trial.epoch_began
        if event.setup.first_update == 0:  # after a resume, the optimizer's values are the checkpoint's
            trial.setups[event.setup.training] = event.setup
        self.setups.append(Told(trial, event.setup, self.drivers))

    def trial(self, number: int) -> Trial:
        """Return the trial with a number that a user gave, or raise an `InputError`."""
        if not 0 <= number < len(self.trials):
            known = f"The trials are 0 to {len(self.trials) - 1}." if self.trials else "None has started yet."
            raise InputError(f"There is no trial {number}. {known}")
        return self.trials[number]

    @property
    def baseline(self) -> Trial | None:
        return self.trials[0] if self.trials and self.trials[0].is_baseline else None

    def share_of(self, run: Trial) -> float:
        """Return a smaller run's share of the first whole training: by their updates, where both report those."""
        if not (0 < run.share < 1 and run.updates):
            return run.share
        whole = next((trial.updates for trial in self.trials if trial.share == 1 and trial.updates), None)
        return run.updates / whole if whole else run.share

    @property
    def fresh_trials(self) -> list[Trial]:
        """The trials that this search has trained."""
        return [trial for trial in self.trials if not trial.is_past]

    @property
    def waiting_configs(self) -> list[Added]:
        """The configs from `tuner add` and the live page that have not started, oldest first."""
        added = [event for _, event in self.steering if isinstance(event, Added)]
        return [event for event in added if all(trial.chosen != event.request for trial in self.trials)]

    @property
    def is_void(self) -> bool:
        """Whether a trial has shown a fault under which none can be called the best."""
        return any(trial.voids_the_search for trial in self.trials)

    @property
    def driver(self) -> int:
        """The number of the driver that would write the next event."""
        return self.drivers if self._is_open else self.drivers + 1

    @property
    def epochs(self) -> int:
        return sum(trial.epochs for trial in self.trials if not trial.is_past)

    @property
    def epochs_spent(self) -> int:
        """Every epoch that was trained on all the data. Void ones count, so the figure never falls."""
        return sum(trial.epochs_spent for trial in self.by_id.values() if not trial.is_side_run)

    @property
    def seconds(self) -> float:
        """Return how long the search had run at its latest event, without the time between drivers."""
        return self._earlier_seconds + self.latest_at - self._opened_at


def _change(
    trial: Trial, time: float, event: Reported | Noted | Surplus | Lost | Paused | Restarted | Ended | Stored
) -> None:
    match event:
        case Reported():
            trial.add_epoch(time, event)
            trial.can_resume = event.can_resume
            if event.epoch == 1:
                trial.torch_seed = event.torch_seed
            if event.checkpoint:
                trial.add_checkpoint(event.checkpoint)
            trial.note_progress()
        case Noted():
            trial.extras |= event.metrics
            if event.disowns_checkpoints:
                trial.checkpoints.clear()
                trial.save_order = None
            if event.save_order:
                trial.save_order = event.save_order
            if event.checkpoint:
                trial.add_checkpoint(event.checkpoint)
                trial.note_progress()
            if event.early_save:
                trial.early_saves.append((event.early_save, event.metrics))
        case Surplus():
            trial.surplus.append(event.metrics)
        case Lost():
            trial.state = "cut off"
            trial.workers_lost += 1
            if event.crashed:
                trial.crashes += 1
        case Paused():
            trial.state = "paused"
            trial.was_paused = True
            trial.reason = event.reason
        case Restarted():
            trial.epochs_to_reread = trial.epochs_to_reread + trial.epochs - event.epoch if event.is_reread else 0
            trial.rewind(event.epoch)
            trial.state = "cut off" if event.cause else "running"
            trial.epoch_began = time
        case Ended():
            trial.state = event.state
            trial.reason = event.reason
            trial.cause = event.cause
            trial.blamed = event.blamed
            trial.stopped_by = event.by
            trial.epochs_spent += event.epochs_past_the_end
            if event.state == "completed" and trial.planned_epochs:  # it may have reported less often than planned
                trial.runs_spent += max(0, 1 - trial.done)
            trial.ran_past_the_end = bool(event.epochs_past_the_end)
            trial.workers_lost = 0
            trial.crashes = 0
        case Stored():
            trial.deleted = set(trial.saved_ever) - set(event.checkpoints)
        case _:
            assert_never(event)
