"""The schedule with round numbers, as people type them, that gives every logged rate.

It is sought apart from the fit by least squares, which skipped updates and rounded rates both lead astray.
"""

import decimal
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tuner.training.schedule import Name, Schedule, updates_in

_RATIOS = (0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1, 0.15, 0.2, 0.25, 0.3)
_LEAST_LAG_ALLOWED = 20
_STEPS_A_SKIP = 1000  # fp16 raises its scale every 2,000 updates, and then skips one or two
_MOST_POINTS = 60
_EXACT = 1e-7


@dataclass(frozen=True)
class Typed:
    schedule: Schedule
    digits: int
    """That it takes to type its peak, warmup and decay."""
    lag: int
    """The updates by which the last logged rate trails it."""


def rounding_of(rates: Sequence[float]) -> list[float]:
    """How far each rate may be from the true one, if the log keeps a fixed number of digits or of decimals."""
    numbers = [decimal.Decimal(f"{rate:.12g}").normalize() for rate in rates if rate]
    digits = max(len(number.as_tuple().digits) for number in numbers)
    last_decimal = min(int(number.as_tuple().exponent) for number in numbers)
    by_digits = [10.0 ** (math.floor(math.log10(rate)) - digits + 1) if rate > 0 else 0.0 for rate in rates]
    return [max(unit, 10.0**last_decimal) / 2 for unit in by_digits]


def typed_fits(
    steps: list[int], rates: list[float], total: int | None, margins: Sequence[float] | None = None
) -> list[Typed]:
    """The simplest first. Without `margins`, the rates are taken to be exact."""
    highest = max(rates)
    margins = [margin + _EXACT * highest for margin in margins or [0.0] * len(rates)]
    every = max(1, len(steps) // _MOST_POINTS)
    points = list(zip(steps, rates, margins, strict=True))
    sample = points[:10] + points[10::every]
    most_lag = _LEAST_LAG_ALLOWED + steps[-1] // _STEPS_A_SKIP
    margin_at_top = margins[rates.index(highest)]
    found = []
    for schedule, digits in _candidates(steps, rates, total, margin_at_top):
        if _lag(schedule, sample, most_lag) is None:  # the sample rules most out at little cost
            continue
        if (lag := _lag(schedule, points, most_lag)) is not None:
            found.append(Typed(schedule, digits, lag))
    return sorted(found, key=lambda typed: (typed.digits, typed.lag))


def _candidates(
    steps: list[int], rates: list[float], total: int | None, margin: float
) -> Iterator[tuple[Schedule, int]]:
    highest = max(rates)
    at_top = [index for index, rate in enumerate(rates) if rate == highest]
    earliest = steps[at_top[0] - 1] - _LEAST_LAG_ALLOWED if at_top[0] else 0
    latest = steps[min(at_top[-1] + 1, len(steps) - 1)]
    # Each warmup, with the digits that it takes to type.
    warmups = {updates_in(ratio, total or 0): 2 for ratio in _RATIOS}
    warmups |= {int(warmup): digits for warmup, digits in _round_numbers(1, latest)} | {0: 0}
    shapes: list[tuple[Name, float]] = [("constant", 0.0), ("inverse_sqrt", 0.0)]
    if total:
        shapes += [("linear", 0.0), ("cosine", 0.0), ("cosine", 0.1)]
    peaks = _round_numbers(highest - margin, 2 * highest)
    for (name, decay), (peak, digits), warmup in itertools.product(shapes, peaks, warmups):
        if earliest <= warmup <= latest and (warmup or name != "inverse_sqrt"):
            schedule = Schedule(
                name, peak, warmup, total, start_lr=0, min_lr=0, decay=decay, patience=0, rule="stalled"
            )
            yield schedule, digits + warmups[warmup] + (2 if decay else 0)


def _round_numbers(low: float, high: float) -> list[tuple[float, int]]:
    """Those of one or two digits, each with how many it has."""
    highest_power = math.floor(math.log10(high)) - 1
    lowest_power = math.floor(math.log10(max(low, high / 1e9))) - 1
    found = []
    for power in range(highest_power, lowest_power - 1, -1):
        for leading in range(10, 100):
            number = float(f"{leading}e{power}")
            is_stray_fraction = high >= 1 and number % 1 != 0  # from 1 up these are steps, and so whole
            if low <= number <= high and not is_stray_fraction:
                found.append((number, 2 if leading % 10 else 1))
    return found


def _lag(schedule: Schedule, points: Sequence[tuple[int, float, float]], most: int) -> int | None:
    """The least lag that explains the points. It may grow with each skipped update, and never shrinks."""
    lag = 0
    for step, rate, margin in points:
        while abs(schedule.rate(max(0, step - lag)) - rate) > margin:
            lag += 1
            if lag > most:
                return None
    return lag
