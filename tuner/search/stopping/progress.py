"""How far a trial has come in its own schedule. An epoch of warmup counts by its share of the peak learning rate."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.curves import Report, plain_name
from tuner.rates import in_warmup, rising_epochs
from tuner.space import dotted
from tuner.space.params import is_number
from tuner.space.spec import Spec

_EPOCH_KEYS = {"max_epochs", "max_epoch", "epochs", "num_epochs", "n_epochs", "num_train_epochs", "number_of_epochs"}
_STEP_KEYS = {"max_steps", "total_steps", "num_steps", "train_steps", "num_training_steps", "max_iters", "max_update"}
_STEP_KEYS |= {"max_train_steps", "max_updates", "updates", "passes"}
_PART_OF_A_RUN = re.compile("warm|freez|frozen|decay|cool|anneal|sched|patience|stop|eval|valid", re.IGNORECASE)


def configured_peak(config: Mapping[str, Any]) -> float | None:
    """The config's learning rate, if exactly one key is called that."""
    flat = dotted.flatten(config)
    found = [value for key, value in flat.items() if plain_name(key.split(".")[-1]) == "learning_rate"]
    return found[0] if len(found) == 1 and is_number(found[0]) else None


def configured_lengths(config: Mapping[str, Any]) -> dict[str, float]:
    """Return the keys that say how long the training is, in epochs or in steps."""
    return {key: value for key, value in dotted.flatten(config).items() if _is_length(key, value)}


def _is_length(key: str, value: Any) -> bool:
    section, _, name = key.rpartition(".")
    return name in _EPOCH_KEYS | _STEP_KEYS and not _PART_OF_A_RUN.search(section) and is_number(value) and value > 0


def planned_epochs(spec: Spec, params: Mapping[str, Any], first: Report) -> float:
    """How many epochs this trial will have, by its first report or else by a searched length."""
    if 0 < first.get("step", 0) <= first.get("total_steps", 0):
        return min(spec.max_epochs, first["total_steps"] / first["step"])
    for key, value in params.items():
        if not _is_length(key, value):
            continue
        if key.rpartition(".")[2] in _EPOCH_KEYS:
            epochs_a_report = first["epoch"] if 0 < first.get("epoch", 0) < 1 else 1
            return min(spec.max_epochs, value / epochs_a_report)
        longest = max(value, *filter(is_number, spec.space[key].extremes()))
        return spec.max_epochs * value / longest  # max_epochs has to fit the longest run
    return spec.max_epochs


def progress(rates: Sequence[float], peak: float | None, length: float) -> NDArray[np.float64]:
    """The progress after each epoch. A linear warmup of w epochs gives e²/2w, and e - w/2 after it."""
    if in_warmup(rates, peak):
        warmup = np.array(rates)
        # The peak is yet to come. Without a credible one from the config, suppose the longest possible warmup.
        highest = max(rates) * max(1, length / len(rates))
        if not (peak and max(rates) <= peak <= highest):
            peak = highest
    else:
        warmup = np.array(rates[: rising_epochs(rates)])
        peak = max(warmup, default=1.0)
    shares = np.ones(len(rates))
    # An epoch's mean rate is half-way between the rates at its two ends.
    shares[: len(warmup)] = (np.append(0, warmup)[:-1] + warmup) / 2 / peak
    return shares.cumsum()
