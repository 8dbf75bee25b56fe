"""The whole trials that need no sampler: the pilots' rate, a shorter run, and under `auto` a walk along the rate.

The walk does what a person would. It triples the rate while that helps, and then tries between. It ends once one more
training is unlikely to gain more than seeds differ by. Pilots save it, unless the whole runs overrule them.
"""

import functools
import math
from dataclasses import replace
from typing import Any

from tuner.record.events import Started, TrialId
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.search import length
from tuner.search.bowl import FACTOR, Bowl, factor_between, moved, nearest_rate
from tuner.search.forecast.rungs import QUORUM
from tuner.search.noise import usual_noise
from tuner.search.pilots import Pilots
from tuner.search.ranking import ranked
from tuner.space.keys import is_a_warmup
from tuner.space.params import is_number
from tuner.space.spec import Spec

# A rate that is within these factors of the pilots' is as good as theirs. They err on the high side.
_CLOSE_BELOW = 1.7
_CLOSE_ABOVE = 1.4
_SAME_RATE = 1.3
_WIDE_GAP = 4.5  # between two rates, which leaves room for a much better one
_WORTH_A_TRAINING = 0.1  # of the gain so far
_LONGEST_WARMUP = 0.4  # of a run
_NO_RATE = math.ulp(0) ** 0.1  # far below any real rate, and yet safe to divide by and to take the log of


class Walk:
    """What to try next, as of the record when this is made."""

    def __init__(self, spec: Spec, record: Record) -> None:
        self._spec = spec
        self._record = record
        self.pilots = Pilots(spec, record)
        self._key = self.pilots.key

    @functools.cached_property
    def _leader(self) -> Trial | None:
        return next((trial for trial in ranked(self._spec, self._record.trials) if trial.is_finished), None)

    def next(self) -> Started | None:
        if self._spec.search.sampler != "auto" or (not self._spec.search.trainings and not self._record.pilots):
            return None
        if step := self._at_the_pilots_rate() or self._shorter():
            return step
        return self._further() if self._spec.search.is_auto else None

    @property
    def leaves_it_to_the_sampler(self) -> bool:
        """Whether `auto` goes on after the walk: with no rate to walk along, no config that will do, or cheap runs.

        It then ends once several trials in a row have gained nothing.
        """
        spec, record, leader = self._spec, self._record, self._leader
        if leader is None or self.centre is None or spec.tradeoff:
            return True
        has_walked = bool(self._key) and spec.search.sampler == "auto"
        if has_walked and (self.centre.share == 1 or self.pilots.rate is not None or len(spec.space) == 1):
            return False
        limit = leader.cost + usual_noise(spec, leader)
        last_gain = min(trial.number for trial in ranked(spec, record.trials) if trial.cost <= limit)
        since = record.trials[last_gain + 1 :]
        if has_walked:
            since = [trial for trial in since if trial.share < 1 and self._others(trial) != self._others(self.centre)]
        return len(since) < QUORUM

    def _like(self, trial: Trial | None, rate: float | None = None) -> Started:
        """Return a trial with the config and the length of this one, but for the rate."""
        params = self._spec.values_of(trial.params) | trial.params if trial else self.pilots.start
        params = params | {self._key: rate} if rate else params
        share, epochs = (trial.share, trial.planned_epochs) if trial else (1.0, None)
        return Started(TrialId(len(self._record.trials)), params, share=share, epochs=epochs)

    def _others(self, trial: Trial) -> dict[str, Any]:
        """Return the trial's values but for the rate, and the warmup that may have grown with it."""
        values = self._spec.values_of(trial.params) | trial.params
        return {key: value for key, value in values.items() if key != self._key and not is_a_warmup(key)}

    def _rate_of(self, trial: Trial) -> float:
        rate = self._spec.values_of(trial.params).get(self._key)
        return rate if is_number(rate) and rate > 0 else _NO_RATE

    def is_near_the_pilots_rate(self, trial: Trial) -> bool:
        rate = self.pilots.rate
        return rate is not None and rate / _CLOSE_BELOW < self._rate_of(trial) < rate * _CLOSE_ABOVE

    def _at_the_pilots_rate(self) -> Started | None:
        rate, leader = self.pilots.rate, self._leader
        if rate is None or any(trial.is_prunable and not trial.chosen for trial in self._record.trials):
            return None
        if any(self.is_near_the_pilots_rate(trial) and not trial.is_bad for trial in self._record.trials):
            return None
        step = self._like(leader, rate)
        return replace(step, params=step.params | self._longer_warmup(leader, rate)) if leader else step

    def _longer_warmup(self, leader: Trial, rate: float) -> dict[str, Any]:
        """Return the warmup with which a higher rate climbs no faster than the leader's did.

        From scratch, that moves the cliff away and gains a little. A fine-tuning, or a run that overfits, loses by it.
        """
        spec, factor = self._spec, rate / self._rate_of(leader)
        is_pretrained = spec.task == "asr" or isinstance(spec.config.get("model"), str) or spec.config.get("init_from")
        if not spec.task or is_pretrained or factor <= 1 or self.pilots.have_overfitted:
            return {}
        longest = {"warmup_ratio": _LONGEST_WARMUP, "warmup_steps": _LONGEST_WARMUP * (leader.updates or 0)}
        own = {key: value for key, value in spec.values_of(leader.params).items() if key in longest}
        ranges = {key: spec.space[key] for key in own if spec.space[key].choices is None and own[key] < longest[key]}
        return {key: param.snap(round(min(own[key] * factor, longest[key]), 2)) for key, param in ranges.items()}

    def _shorter(self) -> Started | None:
        leader = self._leader
        # Only under `auto` is a function trusted to take its length from its config.
        if leader is None or not (leader.updates or self._spec.search.is_auto) or leader.share < 1:
            return None
        rate = self._rate_of(leader)
        if any(trial.share < 1 and self._rate_of(trial) == rate for trial in self._record.trials):
            return None
        step, shorter = self._like(leader), length.shortened(self._spec, leader)
        if shorter is None:
            return None
        return Started(step.trial, step.params | shorter.changes, share=shorter.share, epochs=shorter.epochs)

    # Along the rate

    def _further(self) -> Started | None:
        if not self._key:
            return None
        centre = self.centre
        if centre is None:
            return self._below_all_that_broke_down()
        bowl = self._bowl_around(centre)
        for wanted in self._rates_to_try(bowl, centre):
            rate = nearest_rate(self._spec.space[self._key], wanted)
            if not bowl.has_tried(rate, _SAME_RATE):
                return self._like(centre, rate)
        return None

    @functools.cached_property
    def centre(self) -> Trial | None:
        """The trial to go on from: the leader, or a shorter run that is about as good, as its kind cost less."""
        leader = self._leader
        if leader is None:
            return None
        limit = leader.cost + 10 * usual_noise(self._spec, leader)
        short = [trial for trial in ranked(self._spec, self._record.trials) if trial.is_finished and trial.share < 1]
        return short[0] if short and short[0].cost <= limit and self.pilots.rate is None else leader

    def _below_all_that_broke_down(self) -> Started | None:
        trials = self._record.trials
        if not trials:
            return self._like(None)
        if not all(trial.state == "diverged" for trial in trials):
            return None
        lowest = min(map(self._rate_of, trials))
        param = self._spec.space[self._key]
        rate = nearest_rate(param, moved(param, lowest, 1 / FACTOR))
        return self._like(None, rate) if rate < lowest else None

    def _bowl_around(self, centre: Trial) -> Bowl:
        """Return the costs of the trials that differ from this one only in their rate."""
        costs: dict[float, float] = {}
        for trial in self._record.trials:
            if self._others(trial) == self._others(centre):
                cost = math.inf if trial.is_bad else trial.cost
                is_behind = trial is not centre and cost <= centre.cost  # it is out, whatever it has scored
                costs[self._rate_of(trial)] = math.nextafter(centre.cost, math.inf) if is_behind else cost
        return Bowl(costs | {self._rate_of(centre): centre.cost})

    def _rates_to_try(self, bowl: Bowl, centre: Trial) -> list[float]:
        if self.is_near_the_pilots_rate(centre):
            rates = set(map(self._rate_of, self._record.trials))
            is_unchecked = len(rates) == 1 and not self.pilots.can_clear_a_rate
            return [moved(self._spec.space[self._key], bowl.best, 1 / FACTOR)] if is_unchecked else []
        sides = [side for side in (bowl.above, bowl.below) if side]
        between = [math.sqrt(bowl.best * side) for side in sides if factor_between(bowl.best, side) > _WIDE_GAP]
        if self.pilots.rate is not None:  # they are overruled, but seldom off by more than this
            return between
        baseline = self._record.baseline
        gain_so_far = baseline.cost - centre.cost if baseline and baseline.is_finished else 0.0
        least_gain = max(usual_noise(self._spec, centre), _WORTH_A_TRAINING * gain_so_far) * centre.share
        bottom, promise = bowl.bottom()
        wanted = [*bowl.outward(self._spec.space[self._key]), *between]
        if promise > least_gain:
            wanted.append(bottom)
        return wanted
