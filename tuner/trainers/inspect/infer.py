"""Infer the schedule behind logged learning rates. What the log does not settle is None.

Every schedule is fitted by least squares, and each fit is then tried with round numbers. The length of each phase is
searched. Once those are set, the rates are linear in the peak and the final rate.

To be recognised, wsd needs the planned length, two logged rates at the peak and two in the decay. A run that stopped
before its decay reads as constant, and one within 1% of another schedule reads as that one.
"""

import decimal
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tuner.rates import rising_epochs
from tuner.space.params import is_number
from tuner.training.schedule import ENDS_WITH_RUN, Name, Schedule, updates_in

Rates = dict[int, float]  # by step, in order

_RATIOS = (0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1, 0.15, 0.2, 0.25, 0.3)  # of warmup, as people type them
_LONGEST_LAG = 20  # updates that fp16 skipped make the logged rates trail the schedule
_STEPS_A_SKIP = 1000  # fp16 raises its scale every 2,000 updates, and then skips one or two
_LEAST_DECAY = 0.005  # a lower lr_decay is taken for 0
_MOST_WARMUPS = 1500
_EXACT = 1e-7
_FINE = 1e-5  # of the peak: rounding to less than this does not matter
_TOLERANCE = 0.01  # of the peak. Updates that fp16 skipped make the logged rates lag a little
_ROUNDED_BELOW = 0.1  # of the first rate. Higher ones have digits enough, unless they are round numbers
_SAME_WARMUP = 2  # updates. Warmups this close count as one


class Fit(NamedTuple):
    schedule: Schedule
    lag: int
    """The number of updates by which the logged rates trail the schedule."""
    error: float
    """The largest gap to a sampled rate, as a share of the highest logged rate, or of wsd's fall from it."""


@dataclass(frozen=True)
class Inferred:
    name: str = "unknown"
    learning_rate: float | None = None
    warmup_steps: int | None = None
    total_steps: int | None = None
    lr_decay: float | None = None
    decay_ratio: float | None = None
    remark: str = ""
    is_guess: bool = False
    """Whether another peak and warmup give the logged rates too."""
    peak_without_warmup: float | None = None
    """The peak that would give the logged rates without a warmup, if the true one is not known."""
    ends_in_warmup: bool = False


def infer(logged: dict[int, float], total: int | None) -> Inferred:
    steps = [step for step in sorted(logged) if math.isfinite(logged[step])]
    rates = [logged[step] for step in steps]
    if len(steps) < 3 or max(rates) <= 0:
        return Inferred(total_steps=total, remark="too few rates were logged")
    if rising_epochs(rates) == len(rates):
        remark = f"the rate was still rising at step {steps[-1]}: warmup never ended"
        return Inferred(total_steps=total, remark=remark, ends_in_warmup=True)
    if len(set(rates)) == 1:
        remark = f"the rate never moved, so any warmup ended by step {steps[0]} and no decay came"
        return Inferred("constant", rates[0], None, total, remark=remark)

    finite = dict(zip(steps, rates, strict=True))
    fits = _fit_schedules(finite, total)
    if typed := _simplest(_with_round_numbers(fits, finite, [0] * len(rates)), total):
        return typed
    fitted = _closest(fits, total, _TOLERANCE) or _stepwise(rates, total)
    rounding = _rounding_of(rates)
    coarseness = max(rounding) / max(rates)
    if coarseness < _FINE or fitted.name in ("wsd", "plateau", "exponential"):
        return fitted
    found = _simplest(_with_round_numbers(fits, finite, rounding), total)
    if found is None and fitted.name == "unknown":
        found = replace(_closest(fits, total, _TOLERANCE + 1.5 * coarseness) or fitted, is_guess=True)
    if found is None:
        return fitted
    remark = "the logged rates are rounded"
    if found.remark:
        remark += f"; {found.remark}"
    return replace(found, remark=remark)


def _simplest(digits: dict[Schedule, int], total: int | None) -> Inferred | None:
    """Return the schedule with the fewest digits, or None if there is none or those are of several kinds."""
    schedules = list(digits)
    if not schedules:
        return None
    best = schedules[0]
    if any(other.name != best.name for other in schedules if digits[other] == digits[best]):
        return None
    unlike = [other for other in schedules if other.peak != best.peak or abs(other.warmup - best.warmup) > _SAME_WARMUP]
    remark = f"a peak of {unlike[0].peak:g} after a warmup of {unlike[0].warmup:,} fits too" if unlike else ""
    decay = best.decay if best.name in ("linear", "cosine") else None
    return Inferred(best.name, best.peak, best.warmup, total, decay, remark=remark, is_guess=bool(unlike))


def with_params(found: Inferred, params: Mapping[str, Any]) -> Inferred:
    """Fill in what a search gave the run, which holds whatever the rates show."""
    peak = params.get("learning_rate")
    warmup = _given_warmup(params, found.total_steps)
    if warmup is None and _shows_no_warmup(found, peak):
        warmup = 0
    if found.name == "unknown" and params.get("lr_scheduler_type") in ("linear", "cosine", "constant", "inverse_sqrt"):
        found = replace(found, name=params["lr_scheduler_type"])
    if peak is not None:
        found = replace(found, learning_rate=peak)
    if warmup is not None:
        found = replace(found, warmup_steps=warmup)
    if peak is not None and warmup is not None:
        found = replace(found, remark="", is_guess=False)
    return found


def _given_warmup(params: Mapping[str, Any], total: int | None) -> int | None:
    warmup = params.get("warmup_steps") or params.get("warmup_ratio", params.get("warmup_steps"))
    if not is_number(warmup):
        return None
    if 0 < warmup < 1:  # a share of the run
        return updates_in(warmup, total) if total else None
    return int(warmup)


def _shows_no_warmup(found: Inferred, peak: Any) -> bool:
    """Check whether the true peak is the one that gives the logged rates without a warmup."""
    if not is_number(peak) or found.warmup_steps is not None or not found.peak_without_warmup:
        return False
    return math.isclose(peak, found.peak_without_warmup, rel_tol=_TOLERANCE)


def _closest(fits: list[Fit], total: int | None, tolerance: float) -> Inferred | None:
    """Return what the closest fits agree on, or None if none is within the tolerance."""
    close = [fit for fit in fits if fit.error <= tolerance]
    # Linear and constant are special cases of wsd, so that comes last.
    close = [fit for fit in close if fit.schedule.name != "wsd"] or close
    if not close:
        return None
    ties = [fit for fit in close if fit.error <= 1.5 * close[0].error + 1e-9]
    if len({fit.schedule.name for fit in ties}) > 1:
        return Inferred(total_steps=total, remark="several schedules fit the logged rates")
    if ties[0].schedule.name == "wsd":
        return _wsd(ties)
    # A warmup that ended before the first logged rate trades off against the peak. People type round numbers.
    rounded = [fit for fit in ties if _is_round(fit.schedule)]
    schedules = [fit.schedule for fit in rounded or ties]
    warmups = [schedule.warmup for schedule in schedules]
    best = schedules[0]
    if max(warmups) - min(warmups) > _SAME_WARMUP:
        unwarmed = (fit.schedule.peak for fit in fits if (fit.schedule.name, fit.schedule.warmup) == (best.name, 0))
        peak = next((_round(peak, 4) for peak in unwarmed), None)
        return Inferred(best.name, None, None, total, remark=_unseen(max(warmups)), peak_without_warmup=peak)
    decay = round(best.decay, 3) if best.name in ("linear", "cosine") else None
    return Inferred(best.name, _round(best.peak, 2 if rounded else 4), best.warmup, total, decay)


def _wsd(ties: list[Fit]) -> Inferred:
    """Pick the roundest of equal wsd fits, since a longer lag looks like a small lr_decay."""

    def strangeness(fit: Fit) -> tuple[int, int]:
        decay = round(fit.schedule.decay, 7)
        return _digits_of(decay) if decay else 0, abs(fit.lag - 1)  # the rate logged at step s is that of s - 1

    least = min(map(strangeness, ties))
    schedules = [fit.schedule for fit in ties if strangeness(fit) == least]
    best = schedules[0]
    warmups = [schedule.warmup for schedule in schedules]
    is_seen = max(warmups) - min(warmups) <= _SAME_WARMUP
    ratio = _shortest_ratio(best.decay_steps, best.total or 1)
    remark = "" if is_seen else _unseen(max(warmups))
    warmup = min(warmups) if is_seen else None
    return Inferred("wsd", _round(best.peak, 4), warmup, best.total, round(best.decay, 3), ratio, remark)


def _unseen(step: int) -> str:
    return f"any warmup ended by step {step}, unseen"


def _shortest_ratio(decay_steps: int, total: int) -> float:
    """Return the ratio with the fewest digits that gives a decay of this length."""
    ratios = (decay_steps * 10**digits // total / 10**digits for digits in range(1, 16))  # cut, as a length rounds up
    return next((ratio for ratio in ratios if updates_in(ratio, total) == decay_steps), decay_steps / total)


def _is_round(schedule: Schedule) -> bool:
    return schedule.warmup % 10 == 0 and math.isclose(schedule.peak, _round(schedule.peak, 2), rel_tol=1e-4)


def _round(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _stepwise(rates: list[float], total: int | None) -> Inferred:
    """Recognise a decay by one factor: at every logged step, or now and then."""
    rounded = zip(rates, _rounding_of(rates), strict=True)
    changes = [(before, after) for before, after in itertools.pairwise(rounded) if before[0] and after[0] != before[0]]
    ratios = [after / before for (before, _), (after, _) in changes]
    is_falling = bool(ratios) and max(ratios) < 1
    # The first change has the most digits. A later one that rounding can explain is taken to be by the same factor.
    for index, ((before, margin_before), (after, margin_after)) in enumerate(changes):
        if after < _ROUNDED_BELOW * rates[0] and abs(after - ratios[0] * before) <= margin_before + margin_after:
            ratios[index] = ratios[0]
    # The ratios must agree to within a small share of the drop itself.
    if not is_falling or max(ratios) - min(ratios) > _TOLERANCE * (1 - min(ratios)) + 1e-4:
        return Inferred(total_steps=total, remark="no schedule that tuner knows fits the logged rates")
    if len(ratios) == len(rates) - 1:
        remark = f"times {ratios[0]:.3g} from one logged rate to the next"
        return Inferred("exponential", total_steps=total, remark=remark)
    return Inferred("plateau", rates[0], None, total, _round(ratios[0], 3))


# Fitting


def _fit_schedules(logged: Rates, total: int | None) -> list[Fit]:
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
        falling, flat = (list(map(_scaled(shape, 1, decay).rate, lagged)) for decay in (0, 1))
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
    """Give a shape its peak and decay. One with a `start_lr` starts its warmup where its decay ends."""
    return replace(shape, peak=peak, decay=decay, start_lr=peak * decay if shape.start_lr else 0)


def _shapes(
    steps: list[int], rates: list[float], top: int, last_top: int, total: int | None
) -> Iterator[tuple[Schedule, int]]:
    """Yield each schedule to try, with a lag."""
    blank = Schedule("constant", 1, 0, total, start_lr=0, min_lr=0, decay=0, patience=0, rule="stalled")
    lags = _lags(steps, rates, top, total)
    earliest = steps[top - 1] - _LONGEST_LAG if top else 0
    # Rounded rates have a flat top, anywhere along which a warmup may end.
    latest, latest_if_rounded = (steps[min(index + 1, len(steps) - 1)] for index in (top, last_top))
    warmups = {
        *_spaced(earliest, latest),
        *(one for one in _typed_warmups(total, latest_if_rounded) if one >= earliest),
    }
    names: list[Name] = ["constant", "inverse_sqrt", *(("linear", "cosine") if total else ())]
    for name, lag, warmup in itertools.product(names, lags, sorted(warmups)):
        if warmup or name != "inverse_sqrt":
            yield replace(blank, name=name, warmup=warmup), lag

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
                yield replace(blank, name="wsd", warmup=warmup, hold=decay - warmup, start_lr=start_lr), lag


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


def _typed_warmups(total: int | None, longest: int) -> dict[int, int]:
    """Return the warmups that people type, each with the digits that it takes."""
    warmups = {updates_in(ratio, total or 0): 2 for ratio in _RATIOS}
    whole = [leading * 10**power for power in range(len(str(longest))) for leading in range(1, 100)]
    warmups |= {warmup: _digits_of(warmup) for warmup in whole} | {0: 0}
    return {warmup: digits for warmup, digits in warmups.items() if warmup <= longest}


def _digits_of(number: float) -> int:
    return len(decimal.Decimal(f"{number:.12g}").normalize().as_tuple().digits)


def _rounding_of(rates: Sequence[float]) -> list[float]:
    """Return how far each rate may be from the true one, if the log keeps a fixed number of digits or of decimals."""
    numbers = [decimal.Decimal(f"{rate:.12g}").normalize() for rate in rates if rate]
    digits = max(len(number.as_tuple().digits) for number in numbers)
    last_decimal = min(int(number.as_tuple().exponent) for number in numbers)
    by_digits = [10.0 ** (math.floor(math.log10(rate)) - digits + 1) if rate > 0 else 0.0 for rate in rates]
    return [max(unit, 10.0**last_decimal) / 2 for unit in by_digits]


def _with_round_numbers(fits: list[Fit], logged: Rates, margins: Sequence[float]) -> dict[Schedule, int]:
    """Return the fits that give every rate within its margin once they have round numbers, with their digits.

    The simplest come first. Skipped updates and rounded rates both pull a fit a little off the numbers that were typed.
    """
    warmups = _typed_warmups(fits[0].schedule.total, max(logged)) if fits else {}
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
                found[typed] = (_digits_of(typed.peak) + warmups[typed.warmup] + (2 if decay else 0), lag)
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
