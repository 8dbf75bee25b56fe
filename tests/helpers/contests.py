"""Run searches in which each config's score on each seed is given."""

import math
from collections import Counter
from typing import NamedTuple

from tests.helpers.folders import begin
from tests.helpers.searches import feed
from tuner.outcome.summary import summarize


class Scores(NamedTuple):
    in_search: float
    fresh: list[float]
    """On its first fresh seed, its second, and so on."""


def about(mean, noise=0.1):
    """Scores on twenty fresh seeds."""
    return [mean + noise * math.sin(7 * seed + mean) for seed in range(1, 21)]


def steady(mean):
    return Scores(mean, about(mean))


class Contest:
    """A search whose trial 0 is the baseline, and whose trial n has x = n. Lower scores are better."""

    def __init__(self, folder, baseline, *challengers, trainings=None, confirm=True, **keys):
        self.scores = [baseline, *challengers]
        self._folder = folder
        self._keys = {
            "config": {"x": 0},
            "space": {"x": {"choices": list(range(1, len(self.scores)))}},
            "search": {"sampler": "grid", "trainings": trainings, "retries": 0},
            "asha": False,
            "confirm": confirm,
        } | keys
        self.resume()

    def resume(self, **changes):
        """Go on as a new driver would."""
        self._keys |= changes
        self.run, self.retention, self.search = begin(self._folder, **self._keys)
        return self

    def train(self, trial, **curves):
        own = [run for run in self.run.record.confirmations if run.number == trial.number and run.blamed]
        scores = self.scores[trial.params["x"]]
        score = scores.fresh[own.index(trial)] if trial.is_confirmation else scores.in_search
        feed(self.search, [score] * 4, trial, **curves)

    def finish(self, fault=lambda search, trial: None):
        """Train all that is due. `fault` may end a confirmation run instead, and returns whether it did."""
        while trial := self.search.next():
            if not (trial.is_confirmation and fault(self.search, trial)):
                self.train(trial)
        return self.result

    @property
    def result(self):
        return summarize(self.run)

    @property
    def seeds_by_trial(self):
        return dict(Counter(run.number for run in self.run.record.confirmations))
