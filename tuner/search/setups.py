"""Compare what a trial trains with to what was asked for, and to what the other trials had."""

import itertools
import math
import operator
import re
from collections.abc import Callable
from typing import Any

from tuner.curves import depends_on_loss_settings
from tuner.rates import sets_the_rate
from tuner.record.record import Record, Told
from tuner.record.setup import Setup
from tuner.record.trial import Trial
from tuner.space.params import is_number
from tuner.space.spec import Spec

# Keys with these names touch neither the data, nor the batch, nor the length.
_OF_THE_UPDATES = re.compile(r"warm|decay|clip|grad_norm|sched|optim|adam|momentum|dropout|lora|(^|_)lr($|_)")


def changes(spec: Spec, record: Record, trial: Trial, setup: Setup, earlier: list[Told]) -> list[str]:
    """Name what has changed since the `earlier` setups although no searched key can have changed it."""
    alike = [told for told in earlier if not _keys_of_the_data(spec, trial, told.trial)]
    on_its_seed = [told for told in alike if told.trial.seed == trial.seed]
    found = []

    def compare(words: str, others: list[Told], fact: Callable[[Setup], Any], differ: Any = operator.ne) -> None:
        known = [told for told in others if fact(told.setup)]
        if fact(setup) and _was_steady(record, known, fact, differ) and differ(fact(known[-1].setup), fact(setup)):
            found.append(words.format(was=fact(known[-1].setup), now=fact(setup)))

    for name in setup.versions:
        compare(name + ": was {was}, now {now}", earlier, lambda one: one.versions.get(name))  # noqa: B023
    compare("the ranks: were {was}, now {now}", alike, lambda one: one.ranks)
    compare("the total batch: was {was}, now {now}", alike, lambda one: one.batch)
    compare("the updates in all: were {was}, now {now}", on_its_seed, lambda one: one.updates)
    compare("the rows of the training set", on_its_seed, lambda one: one.train, lambda a, b: a.has_other_rows(b))
    compare("the rows of the dev set", on_its_seed, lambda one: one.dev, _have_other_rows)
    return found


def _was_steady(record: Record, known: list[Told], fact: Callable[[Setup], Any], differ: Any) -> bool:
    """Whether a difference would be a change. A fact that differs from trial to trial is drawn at random."""
    for first, second in itertools.pairwise(known):
        if first.driver == second.driver and differ(fact(first.setup), fact(second.setup)):
            return False
    return len(known) > 1 or any(told.driver != record.drivers for told in known)


def _keys_of_the_data(spec: Spec, trial: Trial, other: Trial) -> list[str]:
    """Return the searched keys in which two trials differ, and that may change their data, batch or length."""
    own, others = spec.values_of(trial.params), spec.values_of(other.params)
    differing = [key for key in spec.space if own.get(key) != others.get(key)]
    return [key for key in differing if not (sets_the_rate(key) or _OF_THE_UPDATES.search(key.lower()))]


def _have_other_rows(first: dict[str, Any], second: dict[str, Any]) -> bool:
    return first.keys() != second.keys() or any(first[name].has_other_rows(second[name]) for name in first)


def fault(spec: Spec, record: Record, trial: Trial, setup: Setup, earlier: list[Told]) -> str | None:
    """Return why this trial cannot be ranked with the others, and what to do about it."""
    if record.are_setups_overruled:
        return None
    if setup.loss_keys and depends_on_loss_settings(spec.metric):
        return changes_the_metric(setup.loss_keys[0], spec.metric)
    return _other_fold(trial, setup) or _other_dev_set(spec, trial, setup, earlier) or lost_value(spec, record, trial)


def changes_the_metric(key: str, metric: str) -> str:
    return (
        f"{key} is searched, and changes what {metric} means, so that a better score would not be a better model. "
        "Hold it fixed, or go by a metric that does not depend on it"
    )


def _other_fold(trial: Trial, setup: Setup) -> str | None:
    first = trial.setups.get(0, setup)
    if not (setup.follows_a_score and first.dev and setup.dev and _have_other_rows(first.dev, setup.dev)):
        return None
    return (
        "it trains several times, each time with another dev set, and such folds cannot be ranked as one curve. "
        "Have it print their mean, match that line with `output.pattern`, and set `max_epochs: 1`"
    )


def _other_dev_set(spec: Spec, trial: Trial, setup: Setup, earlier: list[Told]) -> str | None:
    other = next((told for told in reversed(earlier) if told.setup.dev), None)
    if not (other and setup.dev and _have_other_rows(other.setup.dev, setup.dev)):
        return None
    keys = _keys_of_the_data(spec, trial, other.trial)
    sizes = [[one.rows for one in dev.values()] for dev in (other.setup.dev, setup.dev)]
    if keys and sizes[0] == sizes[1] and not depends_on_loss_settings(spec.metric):
        return None  # the same examples may be encoded otherwise, as by another tokenizer
    advice = "Split it off with a fixed seed, and not with the training's"
    if keys:
        advice = f"If {' or '.join(keys)} changes the dev set, hold that fixed. Else split it off with a fixed seed"
    return f"its dev set differs from that of {other.trial.label}, so their scores cannot be compared. {advice}"


def lost_value(spec: Spec, record: Record, trial: Trial, has_ended: bool = False) -> str | None:
    """Return which searched value does not reach the trainer: it has the same as in a trial that asked for another.

    A value that merely differs from the one asked for may have been scaled on its way, as a rate by the batch.
    """
    if record.are_setups_overruled:
        return None
    if not (trial.setups and (has_ended or _has_shown_all(spec, record, trial))):
        return None
    asked = spec.values_of(trial.params)
    for other in record.by_id.values():
        if other.setups.keys() != trial.setups.keys():
            continue
        for key, value in spec.values_of(other.params).items():
            places = _places(trial, key)
            if not places or places != _places(other, key) or asked.get(key, value) == value:
                continue
            for run, wanted in ((trial, asked[key]), (other, value)):
                if not _has_arrived(wanted, places):
                    return (
                        f"the searched {key} does not reach its trainer, which has {places[0]} where {run.label} asks "
                        f"for {wanted}. See that the command passes {key} on, and that the program uses it"
                    )
    return None


def is_in_doubt(spec: Spec, record: Record, trial: Trial) -> bool:
    """Whether a value is not the one asked for, and another trial's setup would show if it arrives at all."""
    values = spec.values_of(trial.params).items()
    is_any_other = any(_places(trial, key) and not _has_arrived(value, _places(trial, key)) for key, value in values)
    return is_any_other and _has_shown_all(spec, record, trial)


def _has_shown_all(spec: Spec, record: Record, trial: Trial) -> bool:
    """Whether no further training of the program is to come, which might be the one that takes the values."""
    if sum(setup.epochs or 0 for setup in trial.setups.values()) >= spec.max_epochs:
        return True
    return any(other.state == "completed" and len(other.setups) == len(trial.setups) for other in record.trials)


def _places(trial: Trial, key: str) -> list[Any]:
    return [place for setup in trial.setups.values() for place in setup.values.get(key, [])]


def _has_arrived(asked: Any, places: list[Any]) -> bool:
    if not is_number(asked):
        return str(asked).lower() in {str(place).lower() for place in places}
    return any(is_number(place) and _is_near(asked, place) for place in places)


def _is_near(asked: float, place: float) -> bool:
    is_rounded = asked >= 1 and isinstance(place, int) and abs(place - asked) < 1
    return is_rounded or math.isclose(place, asked, rel_tol=1e-6)
