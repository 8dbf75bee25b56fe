"""The schedule behind logged learning rates. What the log does not settle is None."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tuner.curves import rising_epochs
from tuner.training.schedule import Name, Schedule

_TOLERANCE = 0.01  # of the peak. Updates that fp16 skipped make the logged rates lag a little


@dataclass(frozen=True)
class Inferred:
    name: str = "unknown"
    learning_rate: float | None = None
    warmup_steps: int | None = None
    total_steps: int | None = None
    lr_decay: float | None = None
    remark: str = ""


@dataclass(frozen=True)
class _Fit:
    error: float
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

    fits = sorted(_fits(steps, rates, total), key=lambda fit: fit.error)
    if not fits or fits[0].error > _TOLERANCE:
        return _stepwise(rates, total)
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
        return Inferred(best.name, None, None, total, remark=f"any warmup ended by step {max(warmups)}, unseen")
    decay = round(best.decay, 3) if best.name in ("linear", "cosine") else None
    return Inferred(best.name, _round(best.peak, 2 if rounded else 4), best.warmup, total, decay)


def _round(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _fits(steps: list[int], rates: list[float], total: int | None) -> Iterator[_Fit]:
    top = rates.index(max(rates))
    near = range(max(0, top - 2), min(len(steps), top + 3))
    sample = sorted({*near, *np.linspace(0, len(steps) - 1, 20).astype(int).tolist()})
    at, wanted = [steps[index] for index in sample], np.array([rates[index] for index in sample])
    lags = [0, 1]  # the rate logged at step s is that of s - 1, or of s in old versions
    if top >= 2 and rates[1] > rates[0]:
        lags = [min(max(0, round(steps[0] - rates[0] * (steps[1] - steps[0]) / (rates[1] - rates[0]))), steps[0])]
    elif total and rates[-2] > rates[-1]:  # a linear decay shows its lag by where it would reach zero
        lag = round(steps[-1] + rates[-1] * (steps[-1] - steps[-2]) / (rates[-2] - rates[-1])) - total
        lags += [lag] * (1 < lag <= 20)
    low, high = (steps[top - 1] - lags[-1] if top else 0), steps[min(top + 1, len(steps) - 1)]
    stride = 10 ** max(0, math.ceil(math.log10(max(1, high - low) / 1500)))
    names: list[Name] = ["constant", "inverse_sqrt", *(("linear", "cosine") if total else ())]
    for name, lag, warmup in itertools.product(names, lags, range(max(0, low) // stride * stride, high + 1, stride)):
        if name == "inverse_sqrt" and not warmup:
            continue
        shapes = [Schedule(name, 1, warmup, total, 0, 0, decay, 0, "stalled") for decay in (0, 1)]
        falling = np.array([shapes[0].rate(max(0, step - lag)) for step in at])
        peak = falling @ wanted / (falling @ falling or 1)
        error = np.abs(peak * falling - wanted).max() / max(rates)
        yield _Fit(error, name, warmup, peak, 0.0)
        if name in ("linear", "cosine") and len(at) > 4:
            both = np.column_stack([falling, [shapes[1].rate(max(0, step - lag)) for step in at]])
            weights = np.linalg.lstsq(both, wanted)[0]
            if 0.005 < (decay := weights[1] / (weights.sum() or 1)) < 0.995:
                yield _Fit(np.abs(both @ weights - wanted).max() / max(rates), name, warmup, weights.sum(), decay)


def _stepwise(rates: list[float], total: int | None) -> Inferred:
    """Decay by one factor: at every logged step, or now and then."""
    ratios = [after / before for before, after in itertools.pairwise(rates) if before and after != before]
    if not ratios or max(ratios) >= 1 or max(ratios) - min(ratios) > _TOLERANCE * (1 - min(ratios)) + 1e-4:
        return Inferred(total_steps=total, remark="no schedule that tuner knows fits the logged rates")
    if len(ratios) == len(rates) - 1:
        return Inferred(
            "exponential", None, None, total, remark=f"times {ratios[0]:.3g} from one logged rate to the next"
        )
    return Inferred("plateau", rates[0], None, total, _round(ratios[0], 3))
