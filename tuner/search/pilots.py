"""Pilots look for the learning rate before any whole trial is spent on it.

Five go out a factor of three apart, on both sides of the user's rate, since one that is far too high can score like one
that is too low. More follow while the best is at an end, and then two close in. Their pick is the bottom of their bowl,
or its low end where pilots of few updates have a flat one.

They search the rate alone. In the recorded tasks, pilots preferred no decay, which loses in a whole run, and missed
what a longer warmup gains.
"""

import functools
import math
from typing import Any

from tuner.record.events import Started, TrialId
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.reports.epochs import EPOCHS_PAST_THE_END
from tuner.search.bowl import FACTOR, Bowl, factor_between, moved, nearest_rate, rate_key
from tuner.space.params import Param
from tuner.space.pilot import SHARE, pilot_epochs, shrinks_by_itself
from tuner.space.spec import Spec

FEWEST = 3  # with a score, for a pick
LARGEST_SHARE = 3 / 8  # of a whole run, in updates or in seconds. Dearer pilots save nothing
_ALLOWANCE = 1.5  # whole runs, for all the pilots that look for the rate
MOST_TRAININGS = _ALLOWANCE + 3 * LARGEST_SHARE  # with those on other seeds
_MOST = 12
_SHORT_SECONDS = 1  # below which the time of a pilot says more about the machine than about the training
_NEARLY_AS_GOOD = 0.02  # of the best cost
_SHARE_OF_THE_SLOPE = 0.25  # the same, where the whole bowl is shallow: of the rise down to a ninth of the best rate
_SAME_RATE = 1.25
_FLAT_OVER = 3  # a factor of the rate
_FEW_UPDATES = 128
_A_HANDFUL = 32  # of updates
_FEWEST_UPDATES = 10
_LONG_JUMP = 12  # times the user's rate
_MOST_TOO_HIGH = 8


class Pilots:
    """What the pilots show, and which are due, as of the record when this is made."""

    def __init__(self, spec: Spec, record: Record) -> None:
        self._spec = spec
        self._record = record
        self.key = rate_key(spec) or ""
        self._ladder = [pilot for pilot in record.pilots if pilot.seed is None and self.key in pilot.params]
        self._finished = [pilot for pilot in self._ladder if pilot.state == "completed"]

    @functools.cached_property
    def start(self) -> dict[str, Any]:
        """The config whose rate is varied: the user's, with the middle of each range that it leaves open."""
        middles = {key: _middle(param) for key, param in self._spec.space.items()}
        return self._spec.conditions.active(middles | self._spec.values_of({}))

    # What they show

    @functools.cached_property
    def bowl(self) -> Bowl | None:
        """None while they show nothing, as when all tie because the rate does not reach the training."""
        if len(self._finished) < FEWEST or len({pilot.cost for pilot in self._finished}) == 1:
            return None
        ended = [pilot for pilot in self._ladder if pilot.has_ended and pilot.blamed]
        return Bowl({pilot.params[self.key]: math.inf if pilot.is_bad else pilot.cost for pilot in ended})

    @functools.cached_property
    def rate(self) -> float | None:
        """The rate that they pick."""
        if self.bowl is None:
            return None
        bowl, param = self.bowl, self._spec.space[self.key]
        lowest = bowl.costs[bowl.best]
        slope = bowl.cost_at(bowl.best / FACTOR**2) - lowest
        low, high = bowl.rates_within(min(_NEARLY_AS_GOOD * abs(lowest), _SHARE_OF_THE_SLOPE * slope))
        # Pilots that are too short to learn much score alike at all high rates, well past the whole run's cliff.
        updates = self._finished[0].updates or math.inf
        is_flat = updates < _FEW_UPDATES and high / low > _FLAT_OVER and not self.have_overfitted
        rate = low if is_flat else bowl.bottom()[0]
        if updates < _A_HANDFUL:  # they may want many times the whole run's rate, so a long jump is shortened
            rate = min(rate, max(_LONG_JUMP * (self.start[self.key] or rate), rate / _MOST_TOO_HIGH))
        return nearest_rate(param, rate)

    @property
    def can_clear_a_rate(self) -> bool:
        """Whether they have enough updates to show that a rate is not too high."""
        return (self._finished[0].updates or math.inf) >= _FEWEST_UPDATES

    @property
    def have_overfitted(self) -> bool:
        """Whether the best pilot was at its best well before its end."""
        best = min(self._finished, key=lambda pilot: pilot.cost)
        return (best.best_epoch or 0) < 0.8 * best.epochs

    def prefer(self, trial: Trial, other: Trial) -> bool:
        """Whether they put this trial's rate ahead of the other's."""
        if self.bowl is None:
            return False
        rates = [self._spec.values_of(one.params)[self.key] for one in (trial, other)]
        return min(rates) > 0 and self.bowl.cost_at(rates[0]) < self.bowl.cost_at(rates[1])

    # Which are due

    @property
    def may_run(self) -> bool:
        """Whether this search has pilots, as far as it knows. They end for good with the first searched trial."""
        spec, record = self._spec, self._record
        if not (spec.pilot and self.key and spec.search.sampler == "auto") or record.is_void:
            return False
        if any(trial.is_prunable and not trial.chosen for trial in record.trials):
            return False
        if not shrinks_by_itself(spec):
            return bool(spec.pilot.scale)
        return bool(spec.search.trainings) and (bool(spec.task) or self._may_hook_shrink())

    def _may_hook_shrink(self) -> bool:
        spec, record = self._spec, self._record
        if record.setups:
            return all(told.setup.can_shrink and told.setup.training == 0 for told in record.setups)
        if any(trial.reports or trial.has_ended for trial in record.fresh_trials):
            return False
        if spec.baseline and not (record.baseline and record.baseline.is_past):
            return True  # the baseline will show it
        # Only a pilot can show it, and a program with no hook trains two whole epochs before that is known.
        return bool(spec.search.is_auto or spec.search.past_runs) and spec.max_epochs >= 2 * EPOCHS_PAST_THE_END

    @property
    def are_awaited(self) -> bool:
        """Whether whole trials must wait, for a pilot or for what the baseline will show of a program."""
        return self.may_run and (self._awaits_baseline() or any(not pilot.has_ended for pilot in self._ladder))

    def _awaits_baseline(self) -> bool:
        baseline = self._record.baseline
        if baseline is None:
            return bool(self._spec.baseline)
        return bool(self._spec.command) and not (baseline.reports or baseline.has_ended)

    def due(self) -> Started | None:
        """Return the next pilot that looks for the rate. The first runs alone, as it shows what a pilot costs."""
        if not self.may_run or self._awaits_baseline():
            return None
        is_first_under_way = len(self._ladder) == 1 and not self._ladder[0].has_ended
        if is_first_under_way or self._have_failed():
            return None
        price = self._price()
        if price > LARGEST_SHARE or len(self._ladder) >= min(_MOST, _ALLOWANCE // price):
            return None
        tried = [pilot.params[self.key] for pilot in self._ladder]
        for wanted in self._rates_to_try():
            rate = nearest_rate(self._spec.space[self.key], wanted)
            if all(factor_between(rate, other) >= _SAME_RATE for other in tried):
                return self._new(self.start | {self.key: rate})
        return None

    def _rates_to_try(self) -> list[float]:
        param = self._spec.space[self.key]
        own = nearest_rate(param, self.start[self.key] or min(param.extremes()))
        opening = [moved(param, own, FACTOR**power) if power else own for power in (0, 1, -1, 2, -2)]
        if not all(pilot.has_ended for pilot in self._ladder):
            return opening
        if self.bowl is None or self.rate is None:  # most have diverged, or none has learnt anything
            return [*opening, own / FACTOR**3, own * FACTOR**3, own / FACTOR**4]
        bowl = self.bowl
        inward = [math.sqrt(bowl.best * side) for side in (bowl.below, bowl.above) if side]
        untried = [rate for rate in inward if not bowl.has_tried(rate, math.sqrt(FACTOR) * 0.9)]
        return [*opening, *bowl.outward(param), *untried]

    def _have_failed(self) -> bool:
        """Whether pilots do not work here: the first, at the user's own rate, failed before it had a score."""
        first = self._ladder[0] if self._ladder else None
        return first is not None and first.state == "failed" and not first.reports

    def on_seed(self, seed: int, baseline: Trial, challenger: Trial) -> Started | None:
        """Return a repeat of a pilot on another seed. Noise grows with the rate, so it is one between these two."""
        repeats = [pilot for pilot in self._record.pilots if pilot.seed is not None]
        theirs, own = (self._spec.values_of(trial.params).get(self.key) for trial in (baseline, challenger))
        if self.bowl is None or not (theirs and own):
            return None
        rate = min(own, math.sqrt(own * theirs))  # beyond the cliff, a pilot shows nothing of a run that learns
        nearest = min(self._finished, key=lambda pilot: factor_between(pilot.params[self.key], rate))
        return self._new(repeats[0].params if repeats else nearest.params, seed)

    def _new(self, params: dict[str, Any], seed: int | None = None) -> Started:
        number = len(self._record.pilots)
        share = self._record.pilots[0].share if number else SHARE
        return Started(TrialId(number, seed, "pilot"), params, share=share, epochs=pilot_epochs(self._spec))

    # What they cost

    def _price(self) -> float:
        """Return what a pilot costs as a share of a whole run: by its updates, or by its seconds if that is more."""
        share = max((self._record.share_of(pilot) for pilot in self._ladder), default=SHARE)
        baseline = self._record.baseline
        if baseline and baseline.is_past:
            baseline = None
        quickest = min(self._finished, key=lambda pilot: sum(pilot.durations), default=None)
        # A worker's first run also pays for the worker's start, which no later pilot of a function does.
        if quickest and (self._spec.command or len(self._finished) >= FEWEST):
            seconds = sum(quickest.durations)
            whole = self._seconds_of(baseline) or _whole_seconds_by(quickest)
        else:
            whole = self._seconds_of(baseline)
            start_up = baseline.start_up_seconds if baseline else 0.0
            seconds = start_up + share * (whole - start_up)
        return max(share, seconds / whole) if whole and seconds > _SHORT_SECONDS else share

    def _seconds_of(self, baseline: Trial | None) -> float:
        """Return the seconds of the baseline's whole run, by its pace so far, or 0 if that is not known."""
        if baseline is None or not baseline.reports or baseline.is_bad:
            return 0.0
        training = sum(baseline.durations) - baseline.start_up_seconds
        epochs = baseline.epochs if baseline.is_finished else self._spec.max_epochs
        return baseline.start_up_seconds + training * epochs / baseline.epochs


def _whole_seconds_by(pilot: Trial) -> float:
    """Return the seconds that a whole run would take by this pilot, or 0 if it has not timed its updates."""
    training = pilot.reports[-1].get("training_seconds", 0)
    return sum(pilot.durations) + training * (1 / pilot.share - 1) if training else 0.0


def _middle(param: Param) -> Any:
    if param.choices is not None:
        return param.choices[len(param.choices) // 2]
    low, high = param.bounds
    return param.snap(float(f"{math.sqrt(low * high) if param.log else (low + high) / 2:.3g}"))
