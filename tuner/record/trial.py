"""A `Trial` holds the state of one trial, as the events so far leave it.

Its value is the metric at its best epoch, and its cost is that value with the sign that makes lower better. An attempt
is one run of it on a worker, so a trial that is retried or promoted has several. Epochs are void once a restart has
discarded them.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from tuner import result
from tuner.curves import Goal, lookup, tie_break
from tuner.record.events import EndCause, EndState, Kind, Metrics, Origin, Reported, SaveOrder, TrialId
from tuner.record.setup import Setup

# `running` has a worker. `cut off` lost its worker or its driver, and is due to go on.
# `paused` gave its worker up, and goes on only if it is promoted.
State = Literal["running", "cut off", "paused"] | EndState
PILOT_LOSS = "eval_loss"
"""The name under which a pilot's reports hold the held-out loss, by which it is then scored."""
PILOT_SHARE = "pilot_share"
"""The name under which a trainer that has shrunk itself reports its share of the whole run's updates."""


@dataclass(eq=False, kw_only=True)
class Trial:
    number: int
    """A confirmation run has the number of the trial whose config it repeats."""
    params: dict[str, Any]
    goal: Goal
    seed: int | None = None
    """The fresh seed of a confirmation run, or of a pilot that shows the noise."""
    kind: Kind = "trial"
    is_baseline: bool = False
    share: float = 1.0
    """Its share of the baseline's updates: as planned, and then as its trainer reports it."""
    planned_epochs: int | None = None
    """How often it is to report, where its share is below 1."""
    runs_spent: float = 0.0
    """All that it has trained, in lengths of its own run. This is kept only where its share is below 1."""
    is_past: bool = False
    """Whether it was trained before the search, and so costs nothing."""
    source: str | None = None
    """The entry of `search.past_runs` that it is, or that it checks."""
    driver: int = 0
    """The run of `tuner run` that last gave it a worker, counting from 1."""
    chosen: str | None = None
    """The id of the request, or the entry of `search.enqueue`, if a person chose the config."""
    state: State = "running"
    reason: str = ""
    cause: EndCause | None = None
    blamed: bool = True
    """Whether the sampler should learn from this ending. False if a machine or a person caused it."""
    stopped_by: str | None = None
    reports: list[Metrics] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    durations: list[float] = field(default_factory=list)
    """The seconds that each epoch took."""
    start_up_seconds: float = 0.0
    """Those of the first epoch that a program took before its first update, where a hook tells that."""
    started_at: float = 0.0
    epoch_began: float = 0.0
    best_epochs: list[int | None] = field(default_factory=list)
    """The best epoch as it stood after each one, so that neither a report nor a restart needs a scan."""
    origins: list[Origin] = field(default_factory=list)
    exportable_epochs: list[int | None] = field(default_factory=list)
    """The same as `best_epochs`, without the probes."""
    setups: dict[int, Setup] = field(default_factory=dict)
    """What each of the program's trainings began with."""
    checkpoints: dict[int, str] = field(default_factory=dict)
    """The name of each epoch's checkpoint, in order. Only some are still stored."""
    saved_ever: list[str] = field(default_factory=list)
    """All the trial's checkpoints, those of void epochs too."""
    save_order: SaveOrder | None = None
    """Whether its saves with no step come before or after their epochs' reports. None if it has had none."""
    early_saves: list[tuple[str, Metrics]] = field(default_factory=list)
    """The checkpoints since the last epoch that are not its own, each with the report that brought it."""
    surplus: list[Metrics] = field(default_factory=list)
    """What this attempt has reported after `max_epochs`."""
    is_restarting: bool = False
    """Whether it has been restarted, and has had no epoch since."""
    deleted: set[str] = field(default_factory=set)
    """The checkpoints that are known to be gone. The best of the others is always stored."""
    extras: Metrics = field(default_factory=dict)
    """What was reported without the metric since the last epoch."""
    can_resume: bool = True
    """Whether the training would resume from a checkpoint."""
    torch_seed: int | None = None
    """The seed that torch had at the end of the first epoch, if that is known."""
    epochs_spent: int = 0
    """All that the trial has trained, void epochs too."""
    was_paused: bool = False
    ran_past_the_end: bool = False
    epochs_to_reread: int = 0
    furthest_epoch: int = 0
    furthest_saved_epoch: int = 0
    """Like `furthest_epoch`, the highest that any attempt has reached."""
    workers_lost: int = 0
    """The workers that died since the trial last got further than before, or ended."""
    crashes: int = 0
    """Those of `workers_lost` where the trial's own process crashed."""

    def add_epoch(self, time: float, report: Reported) -> None:
        if self.is_pilot and not self.reports and PILOT_LOSS in report.metrics:
            self.goal = Goal(PILOT_LOSS, "min")
        if self.is_pilot:
            self.share = report.metrics.get(PILOT_SHARE, self.share)
        done_before = self.done
        self.reports.append(report.metrics)
        self.origins.append(report.origin)
        best, exportable = (epochs[-1] if epochs else None for epochs in (self.best_epochs, self.exportable_epochs))
        self.best_epochs.append(self._better_of(best, report))
        if report.origin != "probe":
            exportable = self.best_epochs[-1] if exportable == best else self._better_of(exportable, report)
        self.exportable_epochs.append(exportable)
        if self.epochs_to_reread:
            self.epochs_to_reread -= 1
        elif not self.is_past:
            self.epochs_spent += 1
            self.runs_spent += max(0, self.done - done_before)
        self.times.append(time)
        self.durations.append(time - self.epoch_began)
        self.epoch_began = time
        self.extras = {}
        self.early_saves = []
        self.is_restarting = False

    def _better_of(self, best: int | None, last: Reported) -> int | None:
        """Return the last epoch if it beats this one, and else this one."""
        cost = self.goal.cost(last.metrics[self.goal.metric])
        if cost == math.inf:
            return best
        if best is None:
            return self.epochs
        to_beat = self.goal.cost(self.reports[best - 1][self.goal.metric])
        if cost == to_beat and last.breaks_ties:
            return self.epochs if tie_break(last.metrics) < tie_break(self.reports[best - 1]) else best
        return self.epochs if cost < to_beat else best

    def add_checkpoint(self, name: str) -> None:
        """Give the latest epoch this checkpoint. The one before may have had it by mistake."""
        if self.checkpoints.get(self.epochs - 1) == name:
            del self.checkpoints[self.epochs - 1]
        self.checkpoints[self.epochs] = name
        self.saved_ever.append(name)

    def note_progress(self) -> None:
        """Renew the retries if the trial is further than ever, so that one that always dies at one point runs out."""
        if self.epochs > self.furthest_epoch or self.last_saved_epoch > self.furthest_saved_epoch:
            self.workers_lost = 0
            self.crashes = 0
        self.furthest_epoch = max(self.furthest_epoch, self.epochs)
        self.furthest_saved_epoch = max(self.furthest_saved_epoch, self.last_saved_epoch)

    def rewind(self, epoch: int) -> None:
        """Void all that came after this epoch, an ending included."""
        for by_epoch in (
            self.reports,
            self.times,
            self.durations,
            self.origins,
            self.best_epochs,
            self.exportable_epochs,
        ):
            del by_epoch[epoch:]
        while self.checkpoints and self.last_saved_epoch > epoch:
            self.checkpoints.popitem()
        self.extras = {}
        self.early_saves = []
        self.surplus = []
        self.is_restarting = True
        self.reason = ""
        self.cause = None
        self.blamed = True
        self.stopped_by = None

    @property
    def id(self) -> TrialId:
        return TrialId(self.number, self.seed, self.kind)

    @property
    def is_confirmation(self) -> bool:
        return self.kind == "trial" and self.seed is not None

    @property
    def is_pilot(self) -> bool:
        return self.kind == "pilot"

    @property
    def is_side_run(self) -> bool:
        """Whether it is a pilot or the check of a past run. Neither is ranked, saves anything, or is paused."""
        return self.kind != "trial"

    @property
    def is_prunable(self) -> bool:
        """Whether a pruner may stop it. The baseline, pilots and confirmation runs are needed whole."""
        return not (self.is_baseline or self.is_confirmation or self.is_side_run or self.is_past)

    @property
    def is_full_size(self) -> bool:
        """Whether the search trains it at the baseline's size, so that it shows how long a training is."""
        return self.share == 1 and not (self.is_past or self.is_side_run)

    @property
    def done(self) -> float:
        """The share of its own run that it has behind it, where that run is smaller than the baseline's."""
        if not (self.reports and self.planned_epochs):
            return 0.0
        step, total = self.reports[-1].get("step", 0), self.reports[-1].get("total_steps", 0)
        return step / total if 0 < step <= total else self.epochs / self.planned_epochs

    @property
    def updates(self) -> float | None:
        """The updates of its whole run, if it reports that."""
        total = self.reports[0].get("total_steps", 0) if self.reports else 0
        return total if 0 < total < math.inf else None

    @property
    def name(self) -> str:
        return self.id.name

    @property
    def label(self) -> str:
        return self.id.label

    @property
    def epochs(self) -> int:
        return len(self.reports)

    @property
    def epoch_name(self) -> str:
        """What its user calls a report of the metric: an epoch, unless the program's own epochs are others."""
        if self.setups:
            return self.setups[min(self.setups)].epoch_name
        own = [report["epoch"] for report in self.reports[:2] if "epoch" in report]
        return "epoch" if own in ([], [0], [1], [0, 1], [1, 2]) else "evaluation"

    @property
    def last_saved_epoch(self) -> int:
        """Return the epoch of the latest checkpoint, or 0 if there is none."""
        return next(reversed(self.checkpoints), 0)

    @property
    def best_epoch(self) -> int | None:
        """Return the epoch with the best finite value, counting from 1. Once the trial is whole, no probe counts."""
        if self.is_finished and self.exportable_epoch:
            return self.exportable_epoch
        return self.best_epochs[-1] if self.best_epochs else None

    @property
    def exportable_epoch(self) -> int | None:
        return self.exportable_epochs[-1] if self.exportable_epochs else None

    @property
    def best_report(self) -> Metrics:
        return self.reports[self.best_epoch - 1] if self.best_epoch else {}

    def reported(self, name: str) -> float | None:
        """Return a metric from the best epoch, or else from after the last, as for a speed that is measured once."""
        value = lookup(self.best_report, name)
        return lookup(self.extras, name) if value is None else value

    @property
    def value(self) -> float | None:
        return self.best_report.get(self.goal.metric)

    @property
    def cost(self) -> float:
        """Return the value with the sign that makes lower better, or infinity if there is none."""
        return math.inf if self.value is None else self.goal.cost(self.value)

    @property
    def rank(self) -> tuple[float, float]:
        """Return a key by which better trials sort first. The held-out loss decides a tie."""
        return self.cost, tie_break(self.best_report)

    @property
    def has_ended(self) -> bool:
        return self.state not in ("running", "cut off", "paused")

    @property
    def is_finished(self) -> bool:
        """Whether the trial's value is that of a whole run."""
        return self.state in ("completed", "converged")

    @property
    def is_bad(self) -> bool:
        """Whether the trial diverged or failed, so that nothing it scored counts."""
        return self.state in ("diverged", "failed")

    @property
    def may_lack_memory(self) -> bool:
        return self.cause in ("out of memory", "out of GPU memory", "crashed")

    @property
    def voids_the_search(self) -> bool:
        """Whether the trial has shown a fault of the set-up, under which no trial can be called the best."""
        return self.cause in ("cut short", "same curve", "setup")

    @property
    def result_state(self) -> result.State:
        """Return the state for the result files, which outlive the driver and so show `cut off` as `running`."""
        return "running" if self.state == "cut off" else self.state
