"""This module works out which epoch each report of one attempt (one run of a trial on a worker) belongs to.

A report without the metric may bring a checkpoint, from before or after the evaluation that it goes with.
With no step, only a regular order can show which.
A restored training may report its last epoch again, and a long one may go on past `max_epochs`.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tuner.curves import Figures
from tuner.rates import rate_in
from tuner.record.events import SaveOrder
from tuner.record.trial import Trial
from tuner.search.forecast.curve import configured_lengths
from tuner.space.spec import Spec

_COUNTERS = ("step", "global_step", "epoch")


class Save(NamedTuple):
    """A save is a checkpoint that came in a report without the metric."""

    name: str
    metrics: Figures


def _counters(first: Figures, second: Figures) -> list[tuple[float, float]]:
    return [(first[name], second[name]) for name in _COUNTERS if name in first and name in second]


def _is_same_point(first: Figures, second: Figures) -> bool | None:
    """Say whether two reports are from one point of the training. The answer is None if they share no counter."""
    pairs = _counters(first, second)
    return all(one == other for one, other in pairs) if pairs else None


def _tells_epochs_apart(reports: Sequence[Figures], name: str) -> bool:
    """Say whether this counter has risen with every epoch. `epoch` does not, where a pass has several evaluations."""
    counts = [report.get(name) for report in reports]
    return all(one is not None and other is not None and one < other for one, other in itertools.pairwise(counts))


class AttemptReports:
    def __init__(self, spec: Spec, trial: Trial, is_irregular: bool) -> None:
        self.waiting: Save | None = None
        """It is the latest save that may belong to the next epoch."""
        self.past_the_end: list[Figures] = []
        self.save_order: SaveOrder | None = "irregular" if is_irregular else trial.save_order
        """The order that the saves with no step have kept so far."""
        self._spec = spec
        self._trial = trial
        self._epochs = 0
        self._saves_since_epoch = 0
        """The number of saves since the last epoch that are not its own."""
        self._has_checkpoint = False
        """Whether the last epoch has its checkpoint already."""

    def repeated_epoch(self, metrics: Figures) -> int | None:
        """Return the epoch that a restored training reports again, going by its step and its epoch."""
        reports = self._trial.reports
        if self._epochs or self.past_the_end:  # later, it would be a last evaluation of the best model or the test set
            return None
        rising = [name for name in _COUNTERS if name in metrics and _tells_epochs_apart(reports, name)]
        # A count of steps alone may have begun anew with the restore, so it shows only a repeat of the last epoch.
        epochs = range(1, len(reports) + 1) if "epoch" in rising else [len(reports)]
        return next(
            (epoch for epoch in epochs if rising and reports and _is_same_point(reports[epoch - 1], metrics)), None
        )

    def skip_repeat(self) -> None:
        """Note that the restored model was only validated again, so that its epoch and its checkpoint stay."""
        self._epochs = 1
        self._has_checkpoint = self.save_order != "after"  # in that order, it may be saved again too

    def add_save(self, save: Save) -> bool:
        """Return whether the save is the last epoch's. If not, it waits for the next."""
        if self._is_of_last_epoch(save):
            self._has_checkpoint = True
            return True
        self.waiting = save
        self._saves_since_epoch += 1
        return False

    def _is_of_last_epoch(self, save: Save) -> bool:
        if not self._epochs or self._has_checkpoint or self.waiting:
            return False
        if (is_same := _is_same_point(self._trial.reports[-1], save.metrics)) is not None:
            return is_same
        if self.save_order is None and self._epochs == 1:
            self.save_order = "after"
        return self.save_order == "after"

    def add_epoch(self, metrics: Figures, own: str | None) -> str | None:
        """Return the checkpoint that belongs to this epoch: the report's `own`, or else a save from just before it."""
        checkpoint = own or self._save_from_before(metrics)
        if self._breaks_the_order(checkpoint):
            self.save_order = "irregular"
        self.waiting = None
        self._saves_since_epoch = 0
        self._epochs += 1
        self._has_checkpoint = checkpoint is not None
        return checkpoint

    def _save_from_before(self, metrics: Figures) -> str | None:
        save = self.waiting
        if save is None:
            return None
        if (is_same := _is_same_point(save.metrics, metrics)) is not None:
            return save.name if is_same else None
        if self.save_order is None and not self._epochs:
            self.save_order = "before"
        if self.save_order == "before" and self._saves_since_epoch == 1:
            return save.name
        self.save_order = "irregular"
        return None

    def _breaks_the_order(self, checkpoint: str | None) -> bool:
        """Return whether a save was missing or surplus before a new epoch, which has this checkpoint."""
        if self.save_order == "before":
            return checkpoint is None
        if self.save_order == "after":
            return self.waiting is not None or self._trial.last_saved_epoch < self._trial.epochs
        return False

    def end(self) -> None:
        """Note that the training is over. Saves that came before every epoch and after the last may be either's."""
        if self.save_order == "before" and self._epochs and self.waiting:
            self.save_order = "irregular"

    def sign_of_longer_training(self) -> str | None:
        """Say what shows that `max_epochs` has cut this training short, if anything does.

        More reports may be last evaluations, and a function with no end of its own is meant to be stopped there.
        """
        if not self.past_the_end:
            return None
        reports = self._trial.reports
        last, extra, latest = reports[-1], self.past_the_end[0], self.past_the_end[-1]
        counters = [name for name in _COUNTERS if name in last and name in latest]
        has_trained_on = any(latest[name] > last[name] for name in counters)
        if len(self.past_the_end) == 1:
            return "it trained on, and reported once more" if has_trained_on else None
        if not has_trained_on and any(len(reports) > 1 and _tells_epochs_apart(reports, name) for name in counters):
            return None
        if 0 < last.get("step", 0) < last.get("total_steps", 0):
            return f"it was at step {last['step']:g} of {last['total_steps']:g}"
        if last.get("epoch", 0) % 1 or ("epoch" in counters and not _tells_epochs_apart([*reports, extra], "epoch")):
            return "it evaluates more than once in a pass over its data"
        if len({rate_in(report) for report in (last, extra, latest)} - {None}) > 1:
            return "its learning rate was still changing"
        lengths = configured_lengths(self._spec.trial_config(self._trial.params))
        if longer := [f"{key} {value:g}" for key, value in lengths.items() if value > self._spec.max_epochs]:
            return f"its config has {', '.join(longer)}"
        return "it went on reporting" if self._spec.command or self._spec.max_epochs == 1 else None
