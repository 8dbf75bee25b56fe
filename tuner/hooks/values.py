"""Give a program's trainer the trial's values, where the program has its own numbers written in."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

from .. import session
from . import program, setup

RATE = "learning_rate"
_RATES_OF_A_GROUP = ("lr", "initial_lr", "max_lr", "min_lr")
_RATES_OF_A_SCHEDULER = ("base_lrs", "max_lrs", "_last_lr")


def is_same(first: Any, second: Any) -> bool:
    numbers = session.as_number(first), session.as_number(second)
    if numbers[0] is None or numbers[1] is None:
        return setup.plain(first) == setup.plain(second)
    return math.isclose(numbers[0], numbers[1], rel_tol=1e-9)


def is_to_be_set(name: str, has: Any, is_first: bool) -> bool:
    """Whether to replace what the trainer `has` under this name by the trial's value.

    A script's first training takes every value. Any other takes a value only in the place of the baseline's, since
    a number that differs from that has come from the trial, or is meant to be another.
    """
    brief = program.brief()
    if name not in brief.values or is_same(has, brief.values[name]):
        return False
    has_the_baselines = name in brief.replaces and is_same(has, brief.replaces[name])
    if has_the_baselines and not brief.is_a_script and not brief.is_reused:
        session.note(
            "set by the hook",
            f"The program does not take {name} from its flags, so each trial's is set on its trainer. "
            "`tuner export --into` puts the winner's into the script.",
        )
    return has_the_baselines or (brief.is_a_script and is_first)


def refuse_unknown(name: str, trainer: str) -> None:
    if program.brief().is_a_script:
        program.refuse(
            f"{trainer} has no setting {name}, and a `script` gets its values only there. "
            f"Take {name} out of the space file, or take out `script` and have the program read it as a flag"
        )


def highest_rate(optimizers: Iterable[Any]) -> float | None:
    return max(setup.rates_of(optimizers), default=0) or None


def set_rate(optimizers: list[Any], schedulers: Iterable[Any], is_first: bool) -> None:
    """Scale the rates of optimizers that the program has made, so that the highest is the trial's."""
    highest = highest_rate(optimizers)
    if highest is None or not is_to_be_set(RATE, highest, is_first):
        return
    rate = program.brief().values[RATE]
    for group in (group for optimizer in optimizers for group in optimizer.param_groups):
        for key in _RATES_OF_A_GROUP:
            if group.get(key) is not None:
                group[key] = group[key] / highest * rate
    for scheduler in _with_their_parts(schedulers):
        for key in vars(scheduler).keys() & set(_RATES_OF_A_SCHEDULER):
            setattr(scheduler, key, [own / highest * rate for own in getattr(scheduler, key)])


def _with_their_parts(schedulers: Iterable[Any]) -> Iterator[Any]:
    for scheduler in filter(None, schedulers):
        yield scheduler
        yield from _with_their_parts(getattr(scheduler, "_schedulers", []))
