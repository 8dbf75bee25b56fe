"""Decide which of a trial's reports are epochs, and write them to the record.

A report is an epoch if it has the metric, unless a restored training only validates its checkpoint again, or
`max_epochs` have been reported already.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from tuner.curves import Figures, find_key, lookup, plain_name
from tuner.rates import is_rate, rate_in
from tuner.record.events import Metrics, Noted, Reported, Restarted, Surplus
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.reports.saves import COUNTERS, Saves, is_same_point
from tuner.space.keys import configured_lengths
from tuner.space.spec import Spec

EPOCHS_PAST_THE_END = 2  # one more is often a last evaluation, of the best checkpoint or of the test set
_NO_RATE = (
    "No learning rate is reported, so a slow start cannot be told from a poor config, and pruning saves less. "
    "Report it as learning_rate, or under a name such as train/lr."
)


class EpochReader:
    def __init__(self, spec: Spec, record: Record, say: Callable[[str], None]) -> None:
        self.saves = Saves(record, say)
        self._spec = spec
        self._record = record
        self._say = say

    def read(self, trial: Trial, report: Reported) -> str | None:
        """Record a report as what it is. Return why, if it brings neither an epoch nor the latest one's checkpoint."""
        metric = self._spec.metric
        key = find_key(metric, report.metrics)
        if key is None:
            return None if self._read_other_figures(trial, report) else f"a report without {metric} is no epoch"
        values = self._carried_over(trial, report.metrics) | report.metrics | {metric: report.metrics[key]}
        if repeated := _repeated_epoch(trial, values):
            brings_a_model = report.checkpoint or trial.early_saves
            if repeated == trial.last_saved_epoch and not brings_a_model:
                return f"it has validated the checkpoint of epoch {repeated} again"
            self._replace_epoch(trial, repeated)
        if trial.epochs >= self._spec.max_epochs:
            self._record.add(Surplus(trial.id, values))
            return f"a report past max_epochs ({self._spec.max_epochs}) is ignored"
        checkpoint = self.saves.checkpoint_of_next_epoch(trial, values, report.checkpoint)
        seed = None if trial.epochs else report.torch_seed
        self._record.add(
            replace(report, epoch=trial.epochs + 1, metrics=values, checkpoint=checkpoint, torch_seed=seed)
        )
        needs_rate = self._spec.warmup_aware and (self._spec.asha or self._spec.patience)
        # By the second epoch, as a trainer may log the rate less often than it evaluates.
        if needs_rate and trial.epochs == 2 and all(rate_in(epoch) is None for epoch in trial.reports):
            self._say(_NO_RATE)
        return None

    def _read_other_figures(self, trial: Trial, report: Reported) -> bool:
        """Record a report without the metric, and return whether it brings the latest epoch's checkpoint."""
        if report.checkpoint and not trial.surplus:
            return self.saves.add(trial, report.metrics, report.checkpoint)
        self._record.add(Noted(trial.id, report.metrics))
        return False

    def _replace_epoch(self, trial: Trial, epoch: int) -> None:
        """Void this epoch and the later ones, but not the saves that have come for its replacement."""
        saves = trial.early_saves
        self._record.add(Restarted(trial.id, epoch - 1))
        for name, metrics in saves:
            self._record.add(Noted(trial.id, metrics, early_save=name))

    def _carried_over(self, trial: Trial, metrics: Metrics) -> Metrics:
        """Return what an epoch takes from the reports without the metric that came before it."""
        # Trainers log the rate and the norm with the training loss, apart from their evaluations.
        extras = trial.extras
        carried = {name: value for name, value in extras.items() if is_rate(name) or plain_name(name) == "grad_norm"}
        for name in self._spec.side_metrics:
            if find_key(name, metrics) is None and (value := lookup(extras, name)) is not None:
                carried[name] = value
        return carried


def _repeated_epoch(trial: Trial, metrics: Figures) -> int | None:
    """Return the epoch that a restored training reports again, going by its step and its epoch."""
    if not (trial.is_restarting and trial.reports) or trial.surplus:
        return None
    rising = [name for name in COUNTERS if name in metrics and _tells_epochs_apart(trial.reports, name)]
    # A count of steps alone may have begun anew with the restore, so it shows only a repeat of the last epoch.
    epochs = range(1, trial.epochs + 1) if "epoch" in rising else [trial.epochs]
    return next((epoch for epoch in epochs if rising and is_same_point(trial.reports[epoch - 1], metrics)), None)


def _tells_epochs_apart(reports: Sequence[Figures], name: str) -> bool:
    """Whether this counter has risen with every epoch. `epoch` does not, where a pass has several evaluations."""
    counts = [report.get(name) for report in reports]
    return all(one is not None and other is not None and one < other for one, other in itertools.pairwise(counts))


def has_trained_all(spec: Spec, trial: Trial) -> bool:
    """Whether the trial has had its last epoch, or its program has made its last update."""
    report = trial.reports[-1]
    is_at_last_update = bool(trial.setups) and 0 < report.get("total_steps", 0) <= report.get("step", 0)
    return is_at_last_update or trial.epochs >= spec.max_epochs


def sign_of_longer_training(spec: Spec, trial: Trial) -> str | None:
    """Return what shows that `max_epochs` has cut this training short, if anything does.

    More reports may be last evaluations, and a function with no end of its own is meant to be stopped there.
    """
    if not trial.surplus:
        return None
    reports = trial.reports
    last, extra, latest = reports[-1], trial.surplus[0], trial.surplus[-1]
    counters = [name for name in COUNTERS if name in last and name in latest]
    has_trained_on = any(latest[name] > last[name] for name in counters)
    if len(trial.surplus) == 1:
        return "it trained on, and reported once more" if has_trained_on else None
    if not has_trained_on and any(len(reports) > 1 and _tells_epochs_apart(reports, name) for name in counters):
        return None
    if 0 < last.get("step", 0) < last.get("total_steps", 0):
        return f"it was at step {last['step']:g} of {last['total_steps']:g}"
    if last.get("epoch", 0) % 1 or ("epoch" in counters and not _tells_epochs_apart([*reports, extra], "epoch")):
        return "it evaluates more than once in a pass over its data"
    if len({rate_in(report) for report in (last, extra, latest)} - {None}) > 1:
        return "its learning rate was still changing"
    lengths = configured_lengths(spec.trial_config(trial.params))
    if longer := [f"{key} {value:g}" for key, value in lengths.items() if value > spec.max_epochs]:
        return f"its config has {', '.join(longer)}"
    return "it went on reporting" if spec.command or spec.max_epochs == 1 else None
