"""This module infers the schedule behind logged learning rates. What the log does not settle is None."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tuner.rates import rising_epochs
from tuner.space.params import is_number
from tuner.trainers.inspect.fit import Fit, digits_of, fit_schedules, rounding_of, with_round_numbers
from tuner.training.schedule import Schedule, updates_in

_FINE = 1e-5  # of the peak: rounding to less than this does not matter
_TOLERANCE = 0.01  # of the peak. Updates that fp16 skipped make the logged rates lag a little
_ROUNDED_BELOW = 0.1  # of the first rate. Higher ones have digits enough, unless they are round numbers
_SAME_WARMUP = 2  # updates. Warmups this close count as one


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
    """Another peak and warmup give the logged rates too."""
    peak_without_warmup: float | None = None
    """Where the peak is not known, this one would give the logged rates, had there been no warmup."""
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
    fits = fit_schedules(finite, total)
    if typed := _simplest(with_round_numbers(fits, finite, [0] * len(rates)), total):
        return typed
    fitted = _closest(fits, total, _TOLERANCE) or _stepwise(rates, total)
    rounding = rounding_of(rates)
    coarseness = max(rounding) / max(rates)
    if coarseness < _FINE or fitted.name in ("wsd", "plateau", "exponential"):
        return fitted
    found = _simplest(with_round_numbers(fits, finite, rounding), total)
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
    """What a search gave the run is known, whatever the rates show."""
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
    """Say whether the true peak is the one that gives the logged rates without a warmup."""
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
    """A longer lag looks like a small lr_decay, so of equal fits the one with the roundest numbers counts."""

    def strangeness(fit: Fit) -> tuple[int, int]:
        decay = round(fit.schedule.decay, 7)
        return digits_of(decay) if decay else 0, abs(fit.lag - 1)  # the rate logged at step s is that of s - 1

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
    rounded = zip(rates, rounding_of(rates), strict=True)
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
