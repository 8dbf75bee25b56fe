"""Find the learning rate in a trainer's reports, under any of its names, and detect warmup from it."""

import decimal
import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence

# Beside `lr`, these make it a setting, such as lr_decay or max_lr, and not the rate in use.
_SETTINGS = {"base", "decay", "end", "factor", "final", "gamma", "init", "initial", "max", "min", "mult", "multiplier"}
_SETTINGS |= {"patience", "peak", "ratio", "scale", "start", "step", "steps", "warmup"}
_OF_THE_OPTIMIZER = re.compile(r"(momentum|weight_decay|beta\d?)$")  # Lightning logs lr-AdamW-momentum
_KEY = re.compile(r"((base|peak|max|init|initial)_)?(lr|learning_?rate)(_(peak|max|factor))?|noam_factor")
_PEAK_TOLERANCE = 0.02


def sets_the_rate(key: str) -> bool:
    """Whether a config's key sets the learning rate, such as `optim.lr` or `peak-lr`."""
    return bool(_KEY.fullmatch(re.split(r"[./]", key.lower().replace("-", "_"))[-1]))


def name_in_a_trainer(key: str) -> str:
    """Return the name under which a trainer would have a config's key."""
    return "learning_rate" if sets_the_rate(key) else key.rpartition(".")[2].replace("-", "_")


@functools.lru_cache(maxsize=4096)
def is_rate(name: str) -> bool:
    """Whether a name means the learning rate, such as `train/learning_rate`, `lr-AdamW/pg1` or `optim0_lr0`."""
    name = re.sub(r"learning.?rates?|\blrs\b", "lr", name.lower())
    if _OF_THE_OPTIMIZER.search(name):
        return False
    for part in name.split("/"):
        words = set(re.findall("[a-z]+", part))
        if "lr" in words and not words & _SETTINGS:
            return True
    return False


def rate_in(report: Mapping[str, float]) -> float | None:
    """Return the report's learning rate, or None. Of several groups it takes the highest, as others may be frozen."""
    for name in ("learning_rate", "lr"):
        if 0 <= report.get(name, math.nan) < math.inf:
            return report[name]
    return max((value for name, value in report.items() if is_rate(name) and 0 <= value < math.inf), default=None)


def filled(reported: Iterable[float | None]) -> list[float]:
    """Fill each missing rate with the last one before it, or else the first. Return [] if no rate is above 0."""
    reported = list(reported)
    if not any(reported):
        return []
    latest = next(rate for rate in reported if rate is not None)
    rates = []
    for rate in reported:
        latest = latest if rate is None else rate
        rates.append(latest)
    return rates


def rates_of(reports: Iterable[Mapping[str, float]]) -> list[float]:
    return filled(map(rate_in, reports))


def rising_epochs(rates: Sequence[float]) -> int:
    """Count the epochs of the opening climb, which is the warmup as reports show it. Rounded rates climb in stairs."""
    top = 0
    for index in range(1, len(rates)):
        if rates[index] < rates[index - 1]:
            break
        if rates[index] > rates[top]:
            top = index
    return top + 1 if top else 0


def in_warmup(rates: Sequence[float], peak: float | None) -> bool:
    """Whether the rate may still be rising. `peak` is the config's learning rate, if that is known."""
    if not rates:
        return False
    rate = rates[-1]
    rounding = _half_of_last_digit(rate)
    if peak and abs(rate - peak) <= max(rounding, _PEAK_TOLERANCE * peak):
        return False
    reached_at = max(1, rising_epochs(rates))  # one report alone cannot rule a warmup out
    if reached_at == len(rates):
        return True
    if any(later != rate for later in rates[reached_at - 1 :]):
        return False
    # It has stood still since. That is a stair if rounding may hide the climb of a straight line from 0.
    has_had_stairs = len(set(rates[:reached_at])) < reached_at
    is_short_of_peak = peak is not None and rate < peak
    fits_a_line = (rate - rounding) / reached_at <= (rate + rounding) / len(rates)
    return (has_had_stairs or is_short_of_peak) and fits_a_line


def _half_of_last_digit(rate: float) -> float:
    """Return how far rounding may have moved the rate, such as 0.00005 for 0.0003."""
    exponent = decimal.Decimal(str(rate)).normalize().as_tuple().exponent
    return 0.5 * 10.0 ** int(exponent) if rate else 0.0
