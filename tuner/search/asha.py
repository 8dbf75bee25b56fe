"""Asynchronous successive halving, with rungs on progress."""

import bisect
import itertools
import math

from tuner.curves import rates_of
from tuner.search.progress import configured_peak, in_warmup, progress
from tuner.search.ranking import Score, early_score
from tuner.search.record import Trial
from tuner.space.spec import AshaSettings, Spec

_QUORUM = 3  # a rung with fewer trials stops none


def rungs_of(max_epochs: int, settings: AshaSettings | None) -> list[float]:
    if settings is None:
        return []
    first = settings.grace_epochs or max(1, max_epochs / 8)
    rungs = (first * settings.reduction_factor**index for index in itertools.count())
    return list(itertools.takewhile(lambda rung: rung < max_epochs, rungs))


class Asha:
    """A diverged or failed trial is on no rung, whatever it scored before."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.goal = spec, spec.goal
        self.settings = spec.asha or AshaSettings()
        # Without pruning the sampler still reads running trials at the default rungs.
        self.rungs = rungs_of(spec.max_epochs, self.settings)
        self.marks: dict[Trial, list[Score]] = {}
        """Each trial's best score at each rung that it has reached."""
        self._standings: list[list[Score]] = [[] for _ in self.rungs]
        self._peaks: dict[Trial, float | None] = {}

    def update(self, trial: Trial) -> None:
        """Bring the rungs in line with the trial. Its marks move when the end of its warmup shows."""
        for standing, mark in zip(self._standings, self.marks.pop(trial, []), strict=False):
            standing.pop(bisect.bisect_left(standing, mark))
        if trial.reports and not trial.is_bad:
            self.marks[trial] = self.marks_of(trial)
            for standing, mark in zip(self._standings, self.marks[trial], strict=False):
                bisect.insort(standing, mark)

    def verdict(self, trial: Trial) -> str | None:
        """Why the trial should stop, if it should."""
        if self.spec.asha is None or trial.is_baseline or trial.epochs >= self.spec.max_epochs:
            return None
        marks = self.marks[trial]
        rung = len(marks) - 1
        # The textbook judges a trial as it reaches a rung. Judging it again as the rung fills up
        # catches one that passed only because it came early.
        if marks and (self.goal.warmup_aware or self.rungs[rung] > trial.epochs - 1):
            standing = self._standings[rung]
            place = bisect.bisect_left(standing, marks[rung]) + 1
            if len(standing) >= _QUORUM and place > math.ceil(len(standing) / self.settings.reduction_factor):
                return f"place {place} of {len(standing)} at the rung of {self.rungs[rung]:.3g}"
        return "not improving in warmup, and behind" if self._is_lost(trial) else None

    def _is_lost(self, trial: Trial) -> bool:
        """Still in warmup, no better for a while, and behind where most others stood at the first rung."""
        if not self.rungs or not in_warmup(self._rates(trial), self._peak(trial)):
            return False
        wait, bests, first = max(2, math.ceil(self.rungs[0])), self._bests(trial), self._standings[0]
        if len(bests) <= wait or len(first) < _QUORUM - 1:
            return False
        return bests[-1] == bests[-1 - wait] > first[len(first) // 2]

    def _rates(self, trial: Trial) -> list[float]:
        return rates_of(trial.reports) if self.goal.warmup_aware else []

    def _peak(self, trial: Trial) -> float | None:
        if trial not in self._peaks:
            self._peaks[trial] = configured_peak(self.spec.trial_config(trial.params))
        return self._peaks[trial]

    def _bests(self, trial: Trial) -> list[Score]:
        return list(itertools.accumulate((early_score(self.goal, report) for report in trial.reports), min))

    def marks_of(self, trial: Trial) -> list[Score]:
        rates, bests, marks = self._rates(trial), self._bests(trial), []
        along = progress(rates, self._peak(trial), self.spec.max_epochs) if rates else range(1, trial.epochs + 1)
        for rung in (rung for rung in self.rungs if along and rung <= along[-1] + 1e-9):
            after = bisect.bisect_left(along, rung - 1e-9)
            before = max(0, after - 1)
            back = max(0.0, along[after] - rung) / ((along[after] - along[before]) or 1)
            cost, second = (new + back * (old - new) for old, new in zip(bests[before], bests[after], strict=True))
            marks.append((cost, second))
        return marks
