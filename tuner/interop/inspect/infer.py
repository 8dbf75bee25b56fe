"""The schedule behind logged learning rates. What the log does not settle is None."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tuner.interop.inspect.infer_typed import Typed, rounding_of, typed_fits
from tuner.interop.inspect.infer_wsd import fit_wsd
from tuner.rates import rising_epochs
from tuner.space.params import is_number
from tuner.training.schedule import Name, Schedule, updates_in

_FINE = 1e-5  # of the peak: rounding to less than this does not matter
_TOLERANCE = 0.01  # of the peak. Updates that fp16 skipped make the logged rates lag a little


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
    """Where the peak is not known: the one that would give the logged rates, had there been no warmup."""


@dataclass(frozen=True)
class _Fit:
    error: float
    """The largest gap to a sampled rate, as a share of the highest logged rate."""
    name: Name
    warmup: int
    peak: float
    decay: float


def infer(logged: dict[int, float], total: int | None) -> Inferred:
    steps = [step for step in sorted(logged) if math.isfinite(logged[step])]
    rates = [logged[step] for step in steps]
    if len(steps) < 3 or max(rates) <= 0:
        return Inferred(total_steps=total, remark="too few rates were logged")
    if rising_epochs(rates) == len(rates):
        return Inferred(total_steps=total, remark=f"the rate was still rising at step {steps[-1]}: warmup never ended")
    if len(set(rates)) == 1:
        remark = f"the rate never moved, so any warmup ended by step {steps[0]} and no decay came"
        return Inferred("constant", rates[0], None, total, remark=remark)

    if typed := _simplest(typed_fits(steps, rates, total), total):
        return typed
    fitted = _fitted(steps, rates, total, _TOLERANCE)
    rounding = rounding_of(rates)
    coarseness = max(rounding) / max(rates)
    if coarseness < _FINE or fitted.name in ("wsd", "plateau", "exponential"):
        return fitted
    found = _simplest(typed_fits(steps, rates, total, rounding), total)
    if found is None and fitted.name == "unknown":
        found = replace(_fitted(steps, rates, total, _TOLERANCE + 1.5 * coarseness), is_guess=True)
    return (
        fitted
        if found is None
        else replace(found, remark="; ".join(filter(None, ["the logged rates are rounded", found.remark])))
    )


def _simplest(fits: list[Typed], total: int | None) -> Inferred | None:
    if not fits or any(fit.schedule.name != fits[0].schedule.name for fit in fits if fit.digits == fits[0].digits):
        return None
    best = fits[0].schedule
    rivals = [
        fit.schedule for fit in fits if fit.schedule.peak != best.peak or abs(fit.schedule.warmup - best.warmup) > 2
    ]
    remark = f"a peak of {rivals[0].peak:g} after a warmup of {rivals[0].warmup:,} fits too" if rivals else ""
    decay = best.decay if best.name in ("linear", "cosine") else None
    return Inferred(best.name, best.peak, best.warmup, total, decay, remark=remark, is_guess=bool(rivals))


def with_params(found: Inferred, params: Mapping[str, Any]) -> Inferred:
    """What a search gave the run is known, whatever the rates show."""
    warmup = params.get("warmup_steps") or params.get("warmup_ratio", params.get("warmup_steps"))
    if is_number(warmup) and 0 < warmup < 1:
        warmup = updates_in(warmup, found.total_steps) if found.total_steps else None
    known: dict[str, Any] = {
        "learning_rate": params.get("learning_rate"),
        "warmup_steps": int(warmup) if is_number(warmup) else None,
    }
    if found.name == "unknown" and params.get("lr_scheduler_type") in ("linear", "cosine", "constant", "inverse_sqrt"):
        known["name"] = params["lr_scheduler_type"]
    peak = known["learning_rate"]
    if known["warmup_steps"] is None and is_number(peak) and found.warmup_steps is None and found.peak_without_warmup:
        known["warmup_steps"] = 0 if math.isclose(peak, found.peak_without_warmup, rel_tol=_TOLERANCE) else None
    found = replace(found, **{key: value for key, value in known.items() if value is not None})
    return replace(found, remark="", is_guess=False) if None not in known.values() else found


def _fitted(steps: list[int], rates: list[float], total: int | None, tolerance: float) -> Inferred:
    fits = sorted(_fits(steps, rates, total), key=lambda fit: fit.error)
    if not fits or fits[0].error > tolerance:  # only now wsd, of which linear and constant are special cases
        return _wsd(steps, rates, total) or _stepwise(rates, total)
    ties = [fit for fit in fits if fit.error <= 1.5 * fits[0].error + 1e-9]
    if len({fit.name for fit in ties}) > 1:
        return Inferred(total_steps=total, remark="several schedules fit the logged rates")
    # A warmup that ended before the first logged rate trades off against the peak. People type round numbers.
    rounded = [
        fit for fit in ties if fit.warmup % 10 == 0 and math.isclose(fit.peak, _round(fit.peak, 2), rel_tol=1e-4)
    ]
    ties = rounded or ties
    warmups = [fit.warmup for fit in ties]
    best = ties[0]
    if max(warmups) - min(warmups) > 2:
        unwarmed = next((_round(fit.peak, 4) for fit in fits if fit.name == best.name and not fit.warmup), None)
        remark = f"any warmup ended by step {max(warmups)}, unseen"
        return Inferred(best.name, None, None, total, remark=remark, peak_without_warmup=unwarmed)
    decay = round(best.decay, 3) if best.name in ("linear", "cosine") else None
    return Inferred(best.name, _round(best.peak, 2 if rounded else 4), best.warmup, total, decay)


def _round(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _fits(steps: list[int], rates: list[float], total: int | None) -> Iterator[_Fit]:
    """For each schedule, lag and warmup, the peak and decay that fit the logged rates best."""
    highest = max(rates)
    top = rates.index(highest)
    # The entries around the top settle the warmup, and twenty spread over the run settle the shape.
    near_top = range(max(0, top - 2), min(len(steps), top + 3))
    spread = np.linspace(0, len(steps) - 1, 20).astype(int).tolist()
    sample = sorted({*near_top, *spread})
    sampled_steps = [steps[index] for index in sample]
    observed = np.array([rates[index] for index in sample])

    names: list[Name] = ["constant", "inverse_sqrt"]
    if total:
        names += ["linear", "cosine"]
    lags = _lags(steps, rates, top, total)
    for name, lag, warmup in itertools.product(names, lags, _warmups(steps, top, lags[-1])):
        if name == "inverse_sqrt" and not warmup:
            continue
        lagged_steps = [max(0, step - lag) for step in sampled_steps]
        # Least squares with one unknown: observed = peak * falling.
        falling = _unit_rates(name, warmup, total, lagged_steps, decay=0)
        peak = falling @ observed / (falling @ falling or 1)
        error = np.abs(peak * falling - observed).max() / highest
        yield _Fit(error, name, warmup, peak, 0.0)
        if name in ("linear", "cosine") and len(sample) > 4:
            # And with two: observed = peak * (1 - decay) * falling + peak * decay * flat.
            flat = _unit_rates(name, warmup, total, lagged_steps, decay=1)
            basis = np.column_stack([falling, flat])
            weights = np.linalg.lstsq(basis, observed)[0]
            peak = weights.sum()
            decay = weights[1] / (peak or 1)
            if 0.005 < decay < 0.995:  # either end is a schedule that is fitted already
                error = np.abs(basis @ weights - observed).max() / highest
                yield _Fit(error, name, warmup, peak, decay)


def _unit_rates(name: Name, warmup: int, total: int | None, steps: list[int], decay: float) -> np.ndarray:
    """The rates at these steps of a schedule whose peak is 1."""
    schedule = Schedule(
        name, peak=1, warmup=warmup, total=total, start_lr=0, min_lr=0, decay=decay, patience=0, rule="stalled"
    )
    return np.array([schedule.rate(step) for step in steps])


def _lags(steps: list[int], rates: list[float], top: int, total: int | None) -> list[int]:
    """By how many steps the logged rates may trail the schedule, in rising order."""
    if top >= 2 and rates[1] > rates[0]:  # a warmup shows its lag by where its line left zero
        leaves_zero = round(steps[0] - rates[0] * (steps[1] - steps[0]) / (rates[1] - rates[0]))
        return [min(max(0, leaves_zero), steps[0])]
    lags = [0, 1]  # the rate logged at step s is that of s - 1, or of s in old versions
    if total and rates[-2] > rates[-1]:  # a linear decay shows its lag by where it would reach zero
        reaches_zero = round(steps[-1] + rates[-1] * (steps[-1] - steps[-2]) / (rates[-2] - rates[-1]))
        lag = reaches_zero - total
        if 1 < lag <= 20:
            lags.append(lag)
    return lags


def _warmups(steps: list[int], top: int, longest_lag: int) -> range:
    """The warmups to try: those that end between the entries on either side of the highest rate."""
    low = steps[top - 1] - longest_lag if top else 0
    high = steps[min(top + 1, len(steps) - 1)]
    # The least power of ten that leaves about 1500 at most, so that round numbers are among them.
    stride = 10 ** max(0, math.ceil(math.log10(max(1, high - low) / 1500)))
    first = max(0, low) // stride * stride
    return range(first, high + 1, stride)


def _wsd(steps: list[int], rates: list[float], total: int | None) -> Inferred | None:
    phases = fit_wsd(steps, rates, total) if total else None
    if phases is None:
        return None
    remark = f"any warmup ended by step {steps[rates.index(phases.peak)]}, unseen" if phases.warmup is None else ""
    return Inferred("wsd", _round(phases.peak, 4), phases.warmup, total, phases.lr_decay, phases.decay_ratio, remark)


def _stepwise(rates: list[float], total: int | None) -> Inferred:
    """Decay by one factor: at every logged step, or now and then."""
    ratios = [after / before for before, after in itertools.pairwise(rates) if before and after != before]
    is_falling = bool(ratios) and max(ratios) < 1
    # The ratios must agree to within a small share of the drop itself.
    if not is_falling or max(ratios) - min(ratios) > _TOLERANCE * (1 - min(ratios)) + 1e-4:
        return Inferred(total_steps=total, remark="no schedule that tuner knows fits the logged rates")
    if len(ratios) == len(rates) - 1:
        return Inferred(
            "exponential", None, None, total, remark=f"times {ratios[0]:.3g} from one logged rate to the next"
        )
    return Inferred("plateau", rates[0], None, total, _round(ratios[0], 3))
