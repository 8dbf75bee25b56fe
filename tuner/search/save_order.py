"""Whether a save with no step can be given to an epoch by its place among the reports.

The start of a run cannot show that: a save after the first report may as well be the second epoch's. So such saves
count only once a whole trial has had exactly one for each epoch, and only while no trial has broken that order.
"""

from tuner.record.events import Noted
from tuner.record.record import Record
from tuner.record.trial import Trial


def is_irregular(record: Record) -> bool:
    return any(trial.save_order == "irregular" for trial in record.by_id.values())


def is_unproven(record: Record, trial: Trial) -> bool:
    """Return whether the trial's checkpoints rest on an order that no finished trial has shown."""
    if trial.save_order not in ("before", "after"):
        return False
    return not any(other.is_finished and other.save_order == trial.save_order for other in record.by_id.values())


def give_up(record: Record, irregular: Trial) -> None:
    """Disown all checkpoints that rest on an order, since the same function has broken it in this trial."""
    for trial in record.by_id.values():
        rests_on_order = trial.save_order in ("before", "after")
        if rests_on_order or trial is irregular:
            record.add(Noted(trial.id, {}, disowns_checkpoints=rests_on_order, save_order="irregular"))
