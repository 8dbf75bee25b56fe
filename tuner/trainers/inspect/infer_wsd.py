"""A wsd schedule from logged rates. It is three straight lines, so it is solved for and needs no search."""

from dataclasses import dataclass

import numpy as np

from tuner.training.schedule import updates_in

_TOLERANCE = 0.01  # of the height that a line covers
_LONGEST_LAG = 20  # updates that fp16 skipped make the logged rates trail the schedule
_USUAL_LAG = 1  # the rate logged at step s is that of s - 1
_LEAST_DECAY = 0.005  # a lower lr_decay is taken for 0

Point = tuple[int, float]


@dataclass(frozen=True)
class Phases:
    peak: float
    warmup: int | None
    """None if too little of it was logged."""
    decay_ratio: float
    lr_decay: float


@dataclass(frozen=True)
class _Line:
    slope: float
    intercept: float

    def rate_at(self, step: float) -> float:
        return self.intercept + self.slope * step

    def step_at(self, rate: float) -> float:
        return (rate - self.intercept) / self.slope


def fit_wsd(steps: list[int], rates: list[float], total: int) -> Phases | None:
    """None unless the log has two rates at the peak, and a straight fall of two or more from there."""
    peak = max(rates)
    points = list(zip(steps, rates, strict=True))
    held = [index for index, rate in enumerate(rates) if rate == peak]
    has_gaps = held[-1] - held[0] >= len(held)
    if len(held) < 2 or has_gaps:
        return None
    # A rate of 0, or one that the next repeats, may be from before the schedule began to move.
    rising = [points[index] for index in range(held[0]) if 0 < rates[index] != rates[index + 1]]
    rise = _line_through(rising, _TOLERANCE * peak)
    drop = peak - rates[-1]
    fall = _line_through(points[held[-1] + 1 :], _TOLERANCE * drop)
    if fall is None or fall.slope >= 0 or fall.rate_at(steps[held[-1]]) < peak - _TOLERANCE * drop:
        return None
    if len(rising) > 1 and (rise is None or rise.slope <= 0):
        return None

    lag = _lag(rise, fall, peak, total)
    lr_decay = fall.rate_at(total + lag) / peak
    decay_steps = round(total + lag - fall.step_at(peak))
    if lr_decay < -_TOLERANCE or not 0 < decay_steps < total:  # its decay does not end with the run
        return None
    lr_decay = round(lr_decay, 3) if lr_decay >= _LEAST_DECAY else 0.0

    warmup = None
    if rise:
        warmup = round(rise.step_at(peak) - lag)
    elif rising and not lr_decay:  # one point is enough for a line that is known to start at 0
        step, rate = rising[0]
        warmup = round((step - lag) * peak / rate)
    elif steps[held[0]] <= lag:
        warmup = 0
    if warmup is not None and not 0 <= warmup <= steps[held[0]] + _TOLERANCE * warmup:
        return None
    return Phases(peak, warmup, _shortest_ratio(decay_steps, total), lr_decay)


def _line_through(points: list[Point], tolerance: float) -> _Line | None:
    """The line through the first and the last, if the others lie on it."""
    if len(points) < 2:
        return None
    steps, rates = np.array(points).T
    slope = float((rates[-1] - rates[0]) / (steps[-1] - steps[0]))
    intercept = float(rates[0] - slope * steps[0])
    error = np.abs(intercept + slope * steps - rates).max()
    return _Line(slope, intercept) if error <= tolerance else None


def _lag(rise: _Line | None, fall: _Line, peak: float, total: int) -> int:
    """By how many steps the logged rates trail the schedule."""
    to_zero = fall.step_at(0) - total  # a decay to 0 gets there at the end of the run
    usual_decay = fall.rate_at(total + _USUAL_LAG) / peak
    candidates = [to_zero] if abs(usual_decay) < _LEAST_DECAY else []
    if rise:
        candidates.append(rise.step_at(0))  # a warmup from 0 leaves it at the start
        # Hugging Face's warmup starts at the rate at which its decay ends: rise(lag) = fall(total + lag).
        candidates.append((fall.rate_at(total) - rise.rate_at(0)) / (rise.slope - fall.slope))
    elif _is_round(to_zero, 0) and not (usual_decay > 0 and _is_round(usual_decay, 2)):
        candidates.append(to_zero)  # a longer lag looks like a small lr_decay, but people type round numbers
    return next((round(lag) for lag in candidates if 0 <= round(lag) <= _LONGEST_LAG), _USUAL_LAG)


def _is_round(value: float, decimals: int) -> bool:
    return abs(value - round(value, decimals)) < 1e-6


def _shortest_ratio(decay_steps: int, total: int) -> float:
    """The ratio with the fewest digits that gives a decay of this length."""
    for digits in range(1, 16):
        ratio = decay_steps * 10**digits // total / 10**digits  # cut, as a length is rounded up
        if updates_in(ratio, total) == decay_steps:
            return ratio
    return decay_steps / total
