"""This module fits every schedule to logged learning rates, by least squares,
and then tries each fit with round numbers.

The length of each phase is searched. Once those are set, the rates are linear in the peak and the final rate.
"""

import dataclasses
import decimal
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tuner.training.schedule import ENDS_WITH_RUN, Name, Schedule, updates_in

_RATIOS = (0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1, 0.15, 0.2, 0.25, 0.3)  # of warmup, as people type them
_LONGEST_LAG = 20  # updates that fp16 skipped make the logged rates trail the schedule
_STEPS_A_SKIP = 1000  # fp16 raises its scale every 2,000 updates, and then skips one or two
_LEAST_DECAY = 0.005  # a lower lr_decay is taken for 0
_MOST_WARMUPS = 1500
_EXACT = 1e-7

Rates = dict[int, float]
"""It holds the logged rates by step, in order."""


class Fit(NamedTuple):
    schedule: Schedule
    lag: int
    """The logged rates trail the schedule by this many updates."""
    error: float
    """It is the largest gap to a sampled rate, as a share of the highest logged rate, or of wsd's fall from it."""


def fit_schedules(logged: Rates, total: int | None) -> list[Fit]:
    """Return a fit for each shape that the rates allow, the closest first."""
    steps, rates = list(logged), list(logged.values())
    top, last_top = rates.index(max(rates)), len(rates) - 1 - rates[::-1].index(max(rates))
    # The entries around the top settle the phases, and twenty spread over the run settle the shape.
    near_top = {index + offset for index in (top, last_top) for offset in range(-2, 3)}
    sample = sorted({*near_top, *np.linspace(0, len(steps) - 1, 20).astype(int).tolist()} & set(range(len(steps))))
    observed = np.array([rates[index] for index in sample])
    fits = []
    for shape, lag in _shapes(steps, rates, top, last_top, total):
        lagged = [max(0, steps[index] - lag) for index in sample]
        has_floor = shape.name in ENDS_WITH_RUN and len(sample) > 4
        # observed = (peak - floor) * falling + floor * flat
        falling, flat = ([_scaled(shape, 1, decay).rate(step) for step in lagged] for decay in (0, 1))
        for basis in map(np.column_stack, [[falling], [falling, flat]][: 1 + has_floor]):
            weights = np.linalg.lstsq(basis, observed)[0]
            peak = float(weights.sum())
            decay = float(weights[1:].sum()) / (peak or 1)
            if len(weights) == 1 or _LEAST_DECAY < decay < 1 - _LEAST_DECAY:  # either end is fitted already
                height = rates[top] - rates[-1] if shape.name == "wsd" else rates[top]
                error = float(np.abs(basis @ weights - observed).max()) / height
                fits.append(Fit(_scaled(shape, peak, decay), lag, error))
    return sorted(fits, key=lambda fit: fit.error)


def _scaled(shape: Schedule, peak: float, decay: float) -> Schedule:
    """A shape with a `start_lr` starts its warmup at the rate at which its decay ends."""
    return dataclasses.replace(shape, peak=peak, decay=decay, start_lr=peak * decay if shape.start_lr else 0)


def _shapes(
    steps: list[int], rates: list[float], top: int, last_top: int, total: int | None
) -> Iterator[tuple[Schedule, int]]:
    """Yield each schedule to try, with a lag."""
    blank = Schedule("constant", 1, 0, total, start_lr=0, min_lr=0, decay=0, patience=0, rule="stalled")
    lags = _lags(steps, rates, top, total)
    earliest = steps[top - 1] - _LONGEST_LAG if top else 0
    # Rounded rates have a flat top, anywhere along which a warmup may end.
    latest, latest_if_rounded = (steps[min(index + 1, len(steps) - 1)] for index in (top, last_top))
    warmups = {*_spaced(earliest, latest), *(one for one in typed_warmups(total, latest_if_rounded) if one >= earliest)}
    names: list[Name] = ["constant", "inverse_sqrt", *(("linear", "cosine") if total else ())]
    for name, lag, warmup in itertools.product(names, lags, sorted(warmups)):
        if warmup or name != "inverse_sqrt":
            yield dataclasses.replace(blank, name=name, warmup=warmup), lag

    is_held = last_top > top and len(set(rates[top : last_top + 1])) == 1
    if not (total and is_held and len(rates) > last_top + 2 and rates[-1] < rates[last_top + 1]):
        return
    decay_begins = _step_at(rates[top], steps, rates, last_top + 1, -1)
    rising = [index for index in range(top) if 0 < rates[index] < rates[index + 1]]
    for lag, start_lr in itertools.product(range(_LONGEST_LAG + 1), (0, 1)):  # Hugging Face's starts where it ends
        ends: Sequence[int] = _spaced(steps[top - 1] - lag if top else 0, steps[top] - lag, most=100)
        if len(rising) > 1:
            ends = [round(_step_at(rates[top], steps, rates, rising[0], rising[-1])) - lag]
        for warmup in ends:
            if 0 <= warmup < (decay := round(decay_begins) - lag) < total:
                yield dataclasses.replace(blank, name="wsd", warmup=warmup, hold=decay - warmup, start_lr=start_lr), lag


def _step_at(rate: float, steps: list[int], rates: list[float], first: int, second: int) -> float:
    """Return the step at which the line through two entries has this rate."""
    return steps[first] + (rate - rates[first]) * (steps[second] - steps[first]) / (rates[second] - rates[first])


def _lags(steps: list[int], rates: list[float], top: int, total: int | None) -> list[int]:
    """Return by how many steps the logged rates may trail the schedule."""
    if top >= 2 and rates[1] > rates[0]:  # a warmup shows its lag by where its line left zero
        return [min(max(0, round(_step_at(0, steps, rates, 0, 1))), steps[0])]
    lags = [0, 1]  # the rate logged at step s is that of s - 1, or of s in old versions
    if total and rates[-2] > rates[-1]:  # a linear decay shows its lag by where it would reach zero
        lag = round(_step_at(0, steps, rates, -1, -2)) - total
        lags += [lag] if 1 < lag <= _LONGEST_LAG else []
    return lags


def _spaced(low: int, high: int, most: int = _MOST_WARMUPS) -> range:
    """Space about `most` steps by a power of ten, so that round numbers are among them."""
    stride = 10 ** max(0, math.ceil(math.log10(max(1, high - low) / most)))
    return range(max(0, low) // stride * stride, high + 1, stride)


def typed_warmups(total: int | None, longest: int) -> dict[int, int]:
    """Return the warmups that people type, each with the digits that it takes."""
    warmups = {updates_in(ratio, total or 0): 2 for ratio in _RATIOS}
    whole = [leading * 10**power for power in range(len(str(longest))) for leading in range(1, 100)]
    warmups |= {warmup: digits_of(warmup) for warmup in whole} | {0: 0}
    return {warmup: digits for warmup, digits in warmups.items() if warmup <= longest}


def digits_of(number: float) -> int:
    return len(decimal.Decimal(f"{number:.12g}").normalize().as_tuple().digits)


def rounding_of(rates: Sequence[float]) -> list[float]:
    """Return how far each rate may be from the true one, if the log keeps a fixed number of digits or of decimals."""
    numbers = [decimal.Decimal(f"{rate:.12g}").normalize() for rate in rates if rate]
    digits = max(len(number.as_tuple().digits) for number in numbers)
    last_decimal = min(int(number.as_tuple().exponent) for number in numbers)
    by_digits = [10.0 ** (math.floor(math.log10(rate)) - digits + 1) if rate > 0 else 0.0 for rate in rates]
    return [max(unit, 10.0**last_decimal) / 2 for unit in by_digits]


def with_round_numbers(fits: list[Fit], logged: Rates, margins: Sequence[float]) -> dict[Schedule, int]:
    """Return the fits that give every rate within its margin once they have round numbers, with their digits.

    The simplest come first. Skipped updates and rounded rates both pull a fit a little off the numbers that were typed.
    """
    warmups = typed_warmups(fits[0].schedule.total, max(logged)) if fits else {}
    highest = max(logged.values())
    points = [(*point, margin + _EXACT * highest) for point, margin in zip(logged.items(), margins, strict=True)]
    found: dict[Schedule, tuple[int, int]] = {}
    for schedule, _, _ in fits:
        if schedule.warmup not in warmups or schedule.name == "wsd" or not 0 < schedule.peak < 3 * highest:
            continue
        decay = 0.1 if schedule.name == "cosine" and schedule.decay > 0.05 else 0.0
        unit = 10 ** (math.floor(math.log10(schedule.peak)) - 1)
        for leading in range(round(schedule.peak / unit) - 2, round(schedule.peak / unit) + 3):
            typed = _scaled(schedule, float(f"{leading * unit:.2g}"), decay)
            if typed not in found and (lag := _growing_lag(typed, points)) is not None:
                found[typed] = (digits_of(typed.peak) + warmups[typed.warmup] + (2 if decay else 0), lag)
    return {schedule: found[schedule][0] for schedule in sorted(found, key=found.__getitem__)}


def _growing_lag(schedule: Schedule, points: Sequence[tuple[int, float, float]]) -> int | None:
    """Return the least lag that explains the points. It may grow with each skipped update, and never shrinks."""
    lag = 0
    for step, rate, margin in points:
        while abs(schedule.rate(max(0, step - lag)) - rate) > margin:
            lag += 1
            if lag > _LONGEST_LAG + points[-1][0] // _STEPS_A_SKIP:
                return None
    return lag
