"""Smooth schedules, fitted to logged rates by least squares."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tuner.training.schedule import Name, Schedule


@dataclass(frozen=True)
class Fit:
    error: float
    """The largest gap to a sampled rate, as a share of the highest logged rate."""
    name: Name
    warmup: int
    peak: float
    decay: float


def least_squares_fits(steps: list[int], rates: list[float], total: int | None) -> Iterator[Fit]:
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
        yield Fit(error, name, warmup, peak, 0.0)
        if name in ("linear", "cosine") and len(sample) > 4:
            # And with two: observed = peak * (1 - decay) * falling + peak * decay * flat.
            flat = _unit_rates(name, warmup, total, lagged_steps, decay=1)
            basis = np.column_stack([falling, flat])
            weights = np.linalg.lstsq(basis, observed)[0]
            peak = weights.sum()
            decay = weights[1] / (peak or 1)
            if 0.005 < decay < 0.995:  # either end is a schedule that is fitted already
                error = np.abs(basis @ weights - observed).max() / highest
                yield Fit(error, name, warmup, peak, decay)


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
