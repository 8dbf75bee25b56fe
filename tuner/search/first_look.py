"""Give a verdict from one whole run of each config, where the gain is plain or plainly too small.

A winner that pilots chose was not picked for its luck, so its one run is evidence. The noise comes from `noise`. Where
the search has picked the best of several whole runs, the risk is divided among them (Bonferroni).
"""

import functools
import math

from scipy import special

from tuner.curves import dev_loss, is_a_loss
from tuner.record.events import Started
from tuner.record.record import Record
from tuner.record.trial import PILOT_LOSS, Trial
from tuner.result import Confirmation
from tuner.search import noise
from tuner.search.pilots import Pilots
from tuner.search.significance import A_DOZEN, MOST_SEEDS
from tuner.space import dotted
from tuner.space.spec import Spec

_RISK = 0.05  # at each end of the interval
_MOST_REPEATS = 3
_WORTH_MORE_SEEDS = 3  # a gain of this many times the least that the noise may be


def used_seeds(spec: Spec, record: Record, seed_key: str) -> list[object]:
    """Return the seeds that the search's trials may have had, which are no fresh ones."""
    return [spec.search.seed, dotted.get(spec.config, seed_key), *(trial.torch_seed for trial in record.trials)]


class FirstLook:
    """Compare the search's best trial with the baseline, which it has beaten."""

    def __init__(self, spec: Spec, record: Record, baseline: Trial, challenger: Trial) -> None:
        self._spec = spec
        self._record = record
        self._baseline = baseline
        self._challenger = challenger
        self._pilots = Pilots(spec, record)
        self._gain = baseline.cost - challenger.cost
        self._noise = noise.noise_of_metric(spec, record, baseline, challenger)
        self.is_seed_ignored = noise.do_pilots_ignore_the_seed(record)

    def _margin(self, of_one_run: noise.Noise) -> float:
        rivals = sum(trial.is_finished and not trial.is_baseline for trial in self._record.trials)
        return float(special.stdtrit(of_one_run.freedom, 1 - _RISK / rivals) * math.sqrt(2) * of_one_run.deviation)

    @functools.cached_property
    def is_better(self) -> bool:
        if self._noise is None or self.is_seed_ignored or noise.has_a_repeat_broken_down(self._record):
            return False
        return self._gain > self._margin(self._noise) and self._has_the_loss_gained is not False

    @functools.cached_property
    def _has_the_loss_gained(self) -> bool | None:
        """Whether the held-out loss has gained beyond its noise, or None unless that is a second witness."""
        of_loss = noise.noise_of_loss(self._spec, self._record, self._challenger)
        if of_loss is None or is_a_loss(self._spec.metric) or self._record.pilots[0].goal.metric != PILOT_LOSS:
            return None
        return None if self._gain_in_loss is None else self._gain_in_loss > self._margin(of_loss)

    @functools.cached_property
    def _gain_in_loss(self) -> float | None:
        before, after = (dev_loss(self._spec.metric, trial.best_report) for trial in (self._baseline, self._challenger))
        return None if before is None or after is None else before - after

    @property
    def is_too_small(self) -> bool:
        """Whether a few more seeds could not show the gain, even if the noise is as low as it may be."""
        return self._noise is not None and self._gain < _WORTH_MORE_SEEDS * self._noise.least

    @property
    def settles_it(self) -> bool:
        """Whether whole runs on fresh seeds would be wasted. A budget that is a number is there to be used on them."""
        return self.is_better or self.is_seed_ignored or (self.is_too_small and self._spec.search.is_auto)

    def pilot_due(self) -> Started | None:
        """Return a pilot on another seed, while one might settle it."""
        seeds = [pilot.seed for pilot in self._record.pilots if pilot.seed is not None]
        is_settled = self.is_better or self.is_seed_ignored
        if is_settled or len(seeds) >= _MOST_REPEATS or noise.has_a_repeat_broken_down(self._record):
            return None
        if len(seeds) >= 2 and self._record.in_state("running"):
            return None
        used = [*used_seeds(self._spec, self._record, self._spec.seed_key), *seeds]
        seed = next(seed for seed in range(self._spec.search.seed + 1, 2**31) if seed not in used)
        return self._pilots.on_seed(seed, self._baseline, self._challenger)

    def result(self) -> Confirmation | None:
        if self._noise is None or not self.settles_it:
            return None
        challenger, baseline = self._challenger, self._baseline
        if self.is_seed_ignored:  # the pilots are a second witness, so luck is not all that speaks for it
            winner = challenger if self._pilots.prefer(challenger, baseline) else baseline
            return Confirmation("unclear", None, None, [], challenger.number, winner.number, None)
        margin = self._margin(self._noise)
        interval = (self._gain - margin, self._gain + margin)
        if self.is_better:
            return Confirmation("better", self._gain, interval, [], challenger.number, challenger.number, None)
        seeds = math.ceil((margin / self._gain) ** 2)
        needed = seeds if seeds <= MOST_SEEDS else None
        has_the_loss_risen = (self._gain_in_loss or 0) < 0
        is_backed = seeds <= A_DOZEN and self._pilots.prefer(challenger, baseline) and not has_the_loss_risen
        winner = challenger if self._has_the_loss_gained or is_backed else baseline
        return Confirmation("unclear", self._gain, interval, [], challenger.number, winner.number, needed)
