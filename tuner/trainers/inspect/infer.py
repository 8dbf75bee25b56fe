"""The schedule behind logged learning rates. What the log does not settle is None."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tuner.rates import rising_epochs
from tuner.space.params import is_number
from tuner.trainers.inspect.infer_fitted import Fit, least_squares_fits
from tuner.trainers.inspect.infer_typed import Typed, rounding_of, typed_fits
from tuner.trainers.inspect.infer_wsd import fit_wsd
from tuner.training.schedule import updates_in

_FINE = 1e-5  # of the peak: rounding to less than this does not matter
_TOLERANCE = 0.01  # of the peak. Updates that fp16 skipped make the logged rates lag a little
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
    """Where the peak is not known: the one that would give the logged rates, had there been no warmup."""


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
    if found is None:
        return fitted
    remark = "the logged rates are rounded"
    if found.remark:
        remark += f"; {found.remark}"
    return replace(found, remark=remark)


def _simplest(fits: list[Typed], total: int | None) -> Inferred | None:
    """None if there is no fit, or if the simplest are of several kinds."""
    if not fits:
        return None
    best = fits[0].schedule
    as_simple = [fit.schedule for fit in fits if fit.digits == fits[0].digits]
    if any(other.name != best.name for other in as_simple):
        return None
    schedules = [fit.schedule for fit in fits]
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
    """Whether the true peak is the one that gives the logged rates without a warmup."""
    if not is_number(peak) or found.warmup_steps is not None or not found.peak_without_warmup:
        return False
    return math.isclose(peak, found.peak_without_warmup, rel_tol=_TOLERANCE)


def _fitted(steps: list[int], rates: list[float], total: int | None, tolerance: float) -> Inferred:
    fits = sorted(least_squares_fits(steps, rates, total), key=lambda fit: fit.error)
    if not fits or fits[0].error > tolerance:  # only now wsd, of which linear and constant are special cases
        return _wsd(steps, rates, total) or _stepwise(rates, total)
    ties = [fit for fit in fits if fit.error <= 1.5 * fits[0].error + 1e-9]
    if len({fit.name for fit in ties}) > 1:
        return Inferred(total_steps=total, remark="several schedules fit the logged rates")
    # A warmup that ended before the first logged rate trades off against the peak. People type round numbers.
    rounded = [fit for fit in ties if _is_round(fit)]
    ties = rounded or ties
    warmups = [fit.warmup for fit in ties]
    best = ties[0]
    if max(warmups) - min(warmups) > _SAME_WARMUP:
        unwarmed = next((_round(fit.peak, 4) for fit in fits if fit.name == best.name and not fit.warmup), None)
        remark = f"any warmup ended by step {max(warmups)}, unseen"
        return Inferred(best.name, None, None, total, remark=remark, peak_without_warmup=unwarmed)
    decay = round(best.decay, 3) if best.name in ("linear", "cosine") else None
    return Inferred(best.name, _round(best.peak, 2 if rounded else 4), best.warmup, total, decay)


def _is_round(fit: Fit) -> bool:
    return fit.warmup % 10 == 0 and math.isclose(fit.peak, _round(fit.peak, 2), rel_tol=1e-4)


def _round(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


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
        remark = f"times {ratios[0]:.3g} from one logged rate to the next"
        return Inferred("exponential", total_steps=total, remark=remark)
    return Inferred("plateau", rates[0], None, total, _round(ratios[0], 3))
