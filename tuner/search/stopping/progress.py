"""How far a trial has come. An epoch of warmup counts by its share of the peak learning rate."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.curves import plain_name, rising_epochs
from tuner.space import dotted
from tuner.space.params import is_number


def configured_peak(config: Mapping[str, Any]) -> float | None:
    """The config's learning rate, if exactly one key is called that."""
    flat = dotted.flatten(config)
    found = [value for key, value in flat.items() if plain_name(key.split(".")[-1]) == "learning_rate"]
    return found[0] if len(found) == 1 and is_number(found[0]) else None


def in_warmup(rates: Sequence[float], peak: float | None) -> bool:
    """Whether the rate may still be rising. One report alone cannot rule that out, unless it is the peak."""
    if not rates or (peak and 0.98 * peak <= rates[-1] <= 1.02 * peak):
        return False
    return max(1, rising_epochs(rates)) == len(rates)


def progress(rates: Sequence[float], peak: float | None, max_epochs: int) -> list[float]:
    """The progress after each epoch. A linear warmup of w epochs gives e²/2w, and e - w/2 after it."""
    if in_warmup(rates, peak):
        warmup = list(rates)
        # The peak is yet to come. Without a credible one from the config, suppose the longest possible warmup.
        highest = max(rates) * max_epochs / len(rates)
        if not (peak and max(rates) <= peak <= highest):
            peak = highest
    else:
        warmup = list(rates[: rising_epochs(rates)])
        peak = max(warmup, default=None)
    # An epoch's mean rate is half-way between the rates at its two ends.
    mean_rates = [(before + after) / 2 for before, after in itertools.pairwise([0, *warmup])]
    shares = [rate / peak if peak else 0.0 for rate in mean_rates]
    return list(itertools.accumulate(shares + [1.0] * (len(rates) - len(warmup))))
