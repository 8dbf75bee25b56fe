"""Works out which epoch each report of one attempt belongs to.

A report without the metric may bring a checkpoint, from before or after the evaluation that it goes with.
A restored training may report its last epoch again, and a long one may go on past `max_epochs`.
"""

from collections.abc import Mapping
from typing import NamedTuple

from tuner.curves import Figures
from tuner.rates import rate_in
from tuner.record.trial import Trial
from tuner.search.forecast.curve import configured_lengths
from tuner.space.spec import Spec

_COUNTERS = ("step", "global_step", "epoch")
_REAL_EPOCH_SECONDS = 2
_AT_ONCE = 0.05  # of an epoch's time


class Save(NamedTuple):
    """A checkpoint that came without the metric."""

    name: str
    metrics: Figures

    @property
    def figures(self) -> set[str]:
        return set(self.metrics) - set(_COUNTERS)


def _counters(first: Figures, second: Figures) -> list[tuple[float, float]]:
    return [(first[name], second[name]) for name in _COUNTERS if name in first and name in second]


def _is_same_point(first: Figures, second: Figures) -> bool | None:
    """Whether two reports are from one point of the training. The answer is None if they share no counter."""
    pairs = _counters(first, second)
    return all(one == other for one, other in pairs) if pairs else None


class AttemptReports:
    def __init__(self, spec: Spec, trial: Trial) -> None:
        self.waiting: Save | None = None
        """The latest save that may belong to the next epoch."""
        self.past_the_end: list[Figures] = []
        self._spec = spec
        self._trial = trial
        self._epochs = 0
        self._saves_since_epoch = 0
        self._last_epoch_seconds = 0.0
        self._first_figures: set[str] | None = None
        """What came with a save before the first epoch, if there was one."""
        self._saves_late = False
        self._has_own_checkpoint = False
        """Whether the last epoch's report brought one."""

    def repeated_epoch(self, metrics: Figures) -> int | None:
        """Return the epoch that a restored training reports again, going by its step and its epoch."""
        reports = self._trial.reports
        if self._epochs or self.past_the_end:  # later, that would be a last look at the best model or the test set
            return None
        same = [epoch for epoch, report in enumerate(reports, 1) if _is_same_point(report, metrics)]
        return same[0] if len(same) == 1 else None

    def add_save(self, save: Save, seconds: float) -> bool:
        """Say whether it is the last epoch's. If not, it waits for the next. `seconds` have passed since a report."""
        if self._is_of_last_epoch(save, seconds):
            self._saves_late = self._has_own_checkpoint = True
            return True
        if not self._epochs:
            self._first_figures = save.figures
        self.waiting = save
        self._saves_since_epoch += 1
        return False

    def _is_of_last_epoch(self, save: Save, seconds: float) -> bool:
        trial = self._trial
        if not self._epochs or self._has_own_checkpoint or self._saves_since_epoch:
            return False
        if (is_same := _is_same_point(trial.reports[-1], save.metrics)) is not None:
            return is_same
        if self._saves_late:
            return True
        if save.figures == self._first_figures:
            # So it saves before it validates, unless that first save was of the untrained model.
            took = self._last_epoch_seconds
            return not save.figures and took >= _REAL_EPOCH_SECONDS and seconds < _AT_ONCE * took
        return self._epochs == 1 or not save.figures  # training figures come before a validation

    def add_epoch(self, metrics: Figures, own: str | None, seconds: float) -> str | None:
        """Return the checkpoint that belongs to this epoch: the report's `own`, or else a save from just before it."""
        save, saves = self.waiting, self._saves_since_epoch
        was_between_saves = self._has_own_checkpoint
        self.waiting = None
        self._saves_since_epoch = 0
        self._epochs += 1
        self._last_epoch_seconds = seconds
        self._has_own_checkpoint = own is not None
        if own or save is None:
            return own
        is_same = _is_same_point(save.metrics, metrics)
        if is_same is None:  # a training that also saves at other times may have trained on since this one
            is_same = saves == 1 and not (self._saves_late or was_between_saves)
        return save.name if is_same else None

    def sign_of_longer_training(self) -> str | None:
        """Say what shows that `max_epochs` has cut this training short, if anything does.

        One more report may be a last evaluation, and a function with no end of its own is meant to be stopped there.
        """
        if not self.past_the_end:
            return None
        last, extra = self._trial.reports[-1], self.past_the_end[0]
        latest = self.past_the_end[-1]
        if any(now > before for before, now in _counters(last, extra)) and len(self.past_the_end) == 1:
            return "it trained on, and reported once more"
        if len(self.past_the_end) == 1:
            return None
        if 0 < last.get("step", 0) < last.get("total_steps", 0):
            return f"it was at step {last['step']:g} of {last['total_steps']:g}"
        if last.get("epoch", 0) % 1 or (last.get("epoch", -1) == extra.get("epoch") != latest.get("epoch")):
            return "it evaluates more than once in a pass over its data"
        if rate_in(last) != rate_in(latest):
            return "its learning rate was still changing"
        if lengths := self._own_lengths():
            return f"its config has {', '.join(f'{key} {value:g}' for key, value in lengths.items())}"
        return "it went on reporting" if self._spec.command or self._spec.max_epochs == 1 else None

    def _own_lengths(self) -> Mapping[str, float]:
        """Return the keys that give the training a length of its own, besides the `max_epochs` that it was given."""
        lengths = configured_lengths(self._spec.trial_config(self._trial.params))
        return {key: value for key, value in lengths.items() if (key, value) != ("max_epochs", self._spec.max_epochs)}
