"""The points of progress at which trials are compared, and each trial's score at them."""

import bisect
import itertools
from collections.abc import Sequence

from tuner.curves import rates_of
from tuner.record.trial import Trial
from tuner.search.ranking import Score, early_score
from tuner.search.stopping.progress import configured_peak, in_warmup, progress
from tuner.space.spec import AshaSettings, Spec

_ROUNDING = 1e-9


def rung_levels(max_epochs: int, settings: AshaSettings | None) -> list[float]:
    if settings is None:
        return []
    first = settings.grace_epochs or max(1, max_epochs / 8)
    levels = (first * settings.reduction_factor**index for index in itertools.count())
    return list(itertools.takewhile(lambda level: level < max_epochs, levels))


class Rungs:
    """A diverged or failed trial is on no rung, whatever it scored before."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._goal = spec.goal
        # Without pruning the sampler still reads running trials at the default rungs.
        self.levels = rung_levels(spec.max_epochs, spec.asha or AshaSettings())
        self.scores: dict[Trial, list[Score]] = {}
        """Each trial's best score at each rung that it has reached."""
        self.standings: list[list[Score]] = [[] for _ in self.levels]
        """The scores at each rung, best first."""
        self._peaks: dict[Trial, float | None] = {}

    def update(self, trial: Trial) -> None:
        """Bring the rungs in line with the trial. Its scores move when the end of its warmup shows."""
        for standing, score in zip(self.standings, self.scores.pop(trial, []), strict=False):
            standing.pop(bisect.bisect_left(standing, score))
        if trial.reports and not trial.is_bad:
            self.scores[trial] = self.scores_of(trial)
            for standing, score in zip(self.standings, self.scores[trial], strict=False):
                bisect.insort(standing, score)

    def scores_of(self, trial: Trial) -> list[Score]:
        along = self.progress_of(trial)
        bests = self.bests_of(trial)
        reached = [level for level in self.levels if along and level <= along[-1] + _ROUNDING]
        return [_interpolate(level, along, bests) for level in reached]

    def bests_of(self, trial: Trial) -> list[Score]:
        """Its best score so far, after each epoch."""
        return list(itertools.accumulate((early_score(self._goal, report) for report in trial.reports), min))

    def progress_of(self, trial: Trial) -> Sequence[float]:
        if rates := self._rates(trial):
            return progress(rates, self._peak(trial), self._spec.max_epochs)
        return range(1, trial.epochs + 1)

    def is_in_warmup(self, trial: Trial) -> bool:
        return in_warmup(self._rates(trial), self._peak(trial))

    def _rates(self, trial: Trial) -> list[float]:
        return rates_of(trial.reports) if self._goal.warmup_aware else []

    def _peak(self, trial: Trial) -> float | None:
        if trial not in self._peaks:
            self._peaks[trial] = configured_peak(self._spec.trial_config(trial.params))
        return self._peaks[trial]


def _interpolate(level: float, along: Sequence[float], scores: Sequence[Score]) -> Score:
    """The score at this progress, on a straight line between the epochs on either side."""
    after = bisect.bisect_left(along, level - _ROUNDING)
    before = max(0, after - 1)
    overshoot = max(0.0, along[after] - level) / ((along[after] - along[before]) or 1)
    return Score(*(new + overshoot * (old - new) for old, new in zip(scores[before], scores[after], strict=True)))
