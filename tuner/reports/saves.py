"""Decide which epoch a checkpoint belongs to.

A save is a checkpoint that comes in a report without the metric, before or after the evaluation that it goes with.
A shared counter such as `step` tells its epoch. With none, only its place among the reports can, and the start of a
run cannot show that: a save after the first report may as well be the second epoch's. So such saves count only once a
whole trial has had exactly one for each epoch, and only while no trial has broken that order.

Saves every so many updates that happen to fall one to each epoch look the same, and are taken for the epochs' own.
"""

from collections.abc import Callable

from tuner.curves import Figures
from tuner.record.events import Metrics, Noted, SaveOrder
from tuner.record.record import Record
from tuner.record.trial import Trial

COUNTERS = ("step", "global_step", "epoch")
_STRAY_SAVE = (
    "A checkpoint came between two epochs, and cannot be told to be the model of either, so it is not kept. "
    "Give it to the same tuner.report as the metric, or give both the same `step`."
)


def is_same_point(first: Figures, second: Figures) -> bool | None:
    """Whether two reports are from one point of the training, or None if they share no counter."""
    matches = [first[name] == second[name] for name in COUNTERS if name in first and name in second]
    return all(matches) if matches else None


def is_unproven(record: Record, trial: Trial) -> bool:
    """Whether the trial's checkpoints rest on an order that no finished trial has shown."""
    if trial.save_order not in ("before", "after"):
        return False
    return not any(other.is_finished and other.save_order == trial.save_order for other in record.by_id.values())


class Saves:
    def __init__(self, record: Record, say: Callable[[str], None]) -> None:
        self._record = record
        self._say = say

    def add(self, trial: Trial, metrics: Metrics, name: str) -> bool:
        """Record a save, and return whether it is the latest epoch's. If not, it waits for the next."""
        if self._is_of_last_epoch(trial, metrics):
            self._record.add(Noted(trial.id, metrics, checkpoint=name))
            return True
        self._record.add(Noted(trial.id, metrics, early_save=name))
        return False

    def _is_of_last_epoch(self, trial: Trial, metrics: Metrics) -> bool:
        if trial.last_saved_epoch == trial.epochs or trial.early_saves:
            return False
        if (is_same := is_same_point(trial.reports[-1], metrics)) is not None:
            return is_same
        if trial.epochs == 1:
            self._suppose(trial, "after")
        return trial.save_order == "after"

    def checkpoint_of_next_epoch(self, trial: Trial, metrics: Metrics, own: str | None) -> str | None:
        """Return the checkpoint of the epoch that is being reported: the report's `own`, or a save from just before."""
        if trial.save_order == "after":
            is_missing = trial.last_saved_epoch < trial.epochs
            is_surplus = trial.early_saves and not trial.is_restarting  # a restored model may be saved again
            if is_missing or is_surplus:
                self._give_up_on_order(trial)
            return own
        checkpoint = own or self._early_save(trial, metrics)
        if trial.save_order == "before" and checkpoint is None:
            self._give_up_on_order(trial)
        return checkpoint

    def _early_save(self, trial: Trial, metrics: Metrics) -> str | None:
        if not trial.early_saves:
            return None
        name, its_metrics = trial.early_saves[-1]
        is_same = is_same_point(its_metrics, metrics)
        if is_same is None and not trial.epochs:
            self._suppose(trial, "before")
        is_in_order = trial.save_order == "before" and len(trial.early_saves) == 1
        if is_same or (is_same is None and is_in_order):
            return name
        self._say(_STRAY_SAVE)
        if is_same is None:
            self._give_up_on_order(trial)
        return None

    def is_awaited(self, trial: Trial) -> bool:
        """Whether the latest epoch's checkpoint is likely to come in the next report."""
        is_of_use = trial.can_resume or trial.save_order == "after"
        return is_of_use and self._record.saves_late and trial.last_saved_epoch == trial.epochs - 1

    def close(self, trial: Trial, is_whole: bool) -> None:
        """Take the checkpoints from a trial that ends before any has shown their order."""
        is_last_saved = trial.last_saved_epoch == trial.epochs
        has_saved_again = is_whole and trial.early_saves and not trial.is_restarting
        if has_saved_again and trial.save_order == "before":  # so each save may as well be the earlier epoch's
            self._give_up_on_order(trial)
        is_in_doubt = is_unproven(self._record, trial)
        if is_whole and not is_last_saved and (is_in_doubt or has_saved_again):
            self._say(_STRAY_SAVE)
        if is_in_doubt and not (is_whole and is_last_saved):
            self._record.add(Noted(trial.id, {}, disowns_checkpoints=True))

    def _suppose(self, trial: Trial, order: SaveOrder) -> None:
        if trial.save_order is None and not self._record.saves_irregularly:
            self._record.add(Noted(trial.id, {}, save_order=order))

    def _give_up_on_order(self, irregular: Trial) -> None:
        """Disown all checkpoints that rest on an order, since the same function has broken it in this trial."""
        self._say(_STRAY_SAVE)
        if self._record.saves_irregularly:
            return
        for trial in self._record.by_id.values():
            rests_on_order = trial.save_order is not None
            if rests_on_order or trial is irregular:
                self._record.add(Noted(trial.id, {}, disowns_checkpoints=rests_on_order, save_order="irregular"))
