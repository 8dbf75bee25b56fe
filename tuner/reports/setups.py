"""Compare what a trial trains with to what was asked for, and to what the other trials had."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

from tuner.curves import depends_on_loss_settings
from tuner.record.record import Record, Told
from tuner.record.setup import Setup
from tuner.record.trial import Trial
from tuner.space.keys import shapes_the_updates
from tuner.space.params import is_number
from tuner.space.spec import Spec

_FOLDS = (
    "it trains several times, each time with another dev set, and such folds cannot be ranked as one curve. "
    "Have it print their mean, match that line with `output.pattern`, and set `max_epochs: 1`"
)


class SetupChecks:
    def __init__(self, spec: Spec, record: Record, accepts_changes: bool) -> None:
        """With `accepts_changes`, no setup is compared with those of earlier drivers."""
        self.spec = spec
        self._record = record
        self._first_driver = record.driver if accepts_changes else 0

    def _earlier(self, setup: Setup) -> list[Told]:
        others = [told for told in self._record.setups if told.setup is not setup]
        return [told for told in others if told.driver >= self._first_driver and told.setup.training == setup.training]

    def changes(self, trial: Trial, setup: Setup) -> list[str]:
        """Name what has changed since the earlier setups although no searched key can have changed it."""
        earlier = self._earlier(setup)
        alike = [told for told in earlier if not self._keys_of_the_data(trial, told.trial)]
        on_its_seed = [told for told in alike if told.trial.seed == trial.seed]
        found = []

        def compare(words: str, others: list[Told], fact: Callable[[Setup], Any], differ: Any = operator.ne) -> None:
            known = [told for told in others if fact(told.setup)]
            if fact(setup) and self._was_steady(known, fact, differ) and differ(fact(known[-1].setup), fact(setup)):
                found.append(words.format(was=fact(known[-1].setup), now=fact(setup)))

        for name in setup.versions:
            compare(name + ": was {was}, now {now}", earlier, lambda one: one.versions.get(name))  # noqa: B023
        compare("the ranks: were {was}, now {now}", alike, lambda one: one.ranks)
        compare("the total batch: was {was}, now {now}", alike, lambda one: one.batch)
        compare("the updates in all: were {was}, now {now}", on_its_seed, lambda one: one.updates)
        compare("the rows of the training set", on_its_seed, lambda one: one.train, lambda a, b: a.has_other_rows(b))
        compare("the rows of the dev set", on_its_seed, lambda one: one.dev, _have_other_rows)
        return found

    def _was_steady(self, known: list[Told], fact: Callable[[Setup], Any], differ: Any) -> bool:
        """Whether a difference would be a change. A fact that differs from trial to trial is drawn at random."""
        for first, second in itertools.pairwise(known):
            if first.driver == second.driver and differ(fact(first.setup), fact(second.setup)):
                return False
        return len(known) > 1 or any(told.driver != self._record.drivers for told in known)

    def _keys_of_the_data(self, trial: Trial, other: Trial) -> list[str]:
        """Return the keys in which two trials differ, and that may change their data, batch or length."""
        own, others = (self.spec.values_of(one.params) | one.params for one in (trial, other))
        return [key for key in own | others if own.get(key) != others.get(key) and not shapes_the_updates(key)]

    def fault(self, trial: Trial, setup: Setup) -> str | None:
        """Return why this trial cannot be ranked with the others, and what to do about it."""
        if "setup" in self._record.waived:
            return None
        if setup.loss_keys and depends_on_loss_settings(self.spec.metric):
            return changes_the_metric(setup.loss_keys[0], self.spec.metric)
        first = trial.setups.get(0, setup)
        if setup.follows_a_score and first.dev and setup.dev and _have_other_rows(first.dev, setup.dev):
            return _FOLDS
        return self._other_dev_set(trial, setup) or self.lost_value(trial)

    def _other_dev_set(self, trial: Trial, setup: Setup) -> str | None:
        other = next((told for told in reversed(self._earlier(setup)) if told.setup.dev), None)
        if not (other and setup.dev and _have_other_rows(other.setup.dev, setup.dev)):
            return None
        keys = self._keys_of_the_data(trial, other.trial)
        sizes = [[one.rows for one in dev.values()] for dev in (other.setup.dev, setup.dev)]
        if keys and sizes[0] == sizes[1] and not depends_on_loss_settings(self.spec.metric):
            return None  # the same examples may be encoded otherwise, as by another tokenizer
        advice = "Split it off with a fixed seed, and not with the training's"
        if keys:
            advice = f"If {' or '.join(keys)} changes the dev set, hold that fixed. Else split it off with a fixed seed"
        return f"its dev set differs from that of {other.trial.label}, so their scores cannot be compared. {advice}"

    def lost_value(self, trial: Trial, has_ended: bool = False) -> str | None:
        """Return which searched value does not reach the trainer, which has the same where another was asked for.

        A value that merely differs from the one asked for may have been scaled on its way, as a rate by the batch.
        """
        spec, record = self.spec, self._record
        if "setup" in record.waived or not (trial.setups and (has_ended or _has_shown_all(spec, record, trial))):
            return None
        asked = spec.values_of(trial.params)
        for other in filter(lambda other: other.setups.keys() == trial.setups.keys(), record.by_id.values()):
            for key, value in spec.values_of(other.params).items():
                places = _places(trial, key)
                has_the_same = places and places == _places(other, key) and asked.get(key, value) != value
                for run, wanted in ((trial, asked[key]), (other, value)) if has_the_same else ():
                    if not _has_arrived(wanted, places):
                        return (
                            f"the searched {key} does not reach its trainer, which has {places[0]} where {run.label} "
                            f"asks for {wanted}. See that the command passes {key} on, and that the program uses it. "
                            "If its numbers are written in, name its file as `script`"
                        )
        return None


def changes_the_metric(key: str, metric: str) -> str:
    return (
        f"{key} is searched, and changes what {metric} means, so that a better score would not be a better model. "
        "Hold it fixed, or go by a metric that does not depend on it"
    )


def needs_a_witness(spec: Spec, record: Record) -> bool:
    """Whether the only trial has a value that was not asked for, so that another's setup would show if it arrives."""
    if len(record.by_id) != 1 or len(record.setups) != 1 or not record.trials or record.trials[0].epochs:
        return False
    trial = record.trials[0]
    values = spec.values_of(trial.params).items()
    is_any_other = any(_places(trial, key) and not _has_arrived(value, _places(trial, key)) for key, value in values)
    return is_any_other and _has_shown_all(spec, record, trial)


def _has_shown_all(spec: Spec, record: Record, trial: Trial) -> bool:
    """Whether no further training of the program is to come, which might be the one that takes the values."""
    if sum(setup.epochs or 0 for setup in trial.setups.values()) >= spec.max_epochs:
        return True
    return any(other.state == "completed" and len(other.setups) == len(trial.setups) for other in record.trials)


def _have_other_rows(first: dict[str, Any], second: dict[str, Any]) -> bool:
    return first.keys() != second.keys() or any(first[name].has_other_rows(second[name]) for name in first)


def _places(trial: Trial, key: str) -> list[Any]:
    return [place for setup in trial.setups.values() for place in setup.values.get(key, [])]


def _has_arrived(asked: Any, places: list[Any]) -> bool:
    if not is_number(asked):
        return str(asked).lower() in {str(place).lower() for place in places}
    return any(is_number(place) and _is_near(asked, place) for place in places)


def _is_near(asked: float, place: float) -> bool:
    is_rounded = asked >= 1 and isinstance(place, int) and abs(place - asked) < 1
    return is_rounded or math.isclose(place, asked, rel_tol=1e-6)
