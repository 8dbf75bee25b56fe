"""A pilot is a small copy of the training: a share of the data, with as many passes and the whole schedule.

This is successive halving with the data as its resource, as in Hyperband (Li and others, 2018) and FABOLAS (Klein and
others, 2017). A run that saw no example twice could not show overfitting, and would pick a rate that is far too high.
"""

from typing import Any

from tuner.space import dotted
from tuner.space.params import is_number
from tuner.space.spec import Spec

SHARE = 1 / 16


def shrinks_by_itself(spec: Spec) -> bool:
    """Whether the built-in trainer or a hook is to make the pilot, and not the keys of `pilot.scale`."""
    return bool(spec.pilot and not spec.pilot.scale and (spec.task or spec.command))


def is_scored_by_loss(spec: Spec) -> bool:
    """Whether a held-out loss stands for the metric. That of reinforcement learning stays near 0."""
    return "reward" not in spec.metric.lower()


def pilot_epochs(spec: Spec) -> int:
    """Return a pilot's `max_epochs`."""
    is_scaled = spec.pilot and "max_epochs" in spec.pilot.scale
    return int(scaled(spec.max_epochs, SHARE)) if is_scaled else spec.max_epochs


def pilot_config(spec: Spec, config: dict[str, Any]) -> dict[str, Any]:
    """Return the config of a pilot of the trial with this config."""
    if spec.task:
        return config | {"pilot_share": SHARE}
    values = {key: dotted.get(config, key) for key in (spec.pilot.scale if spec.pilot else [])}
    return dotted.overlay(config, {key: scaled(value, SHARE) for key, value in values.items() if is_number(value)})


def scaled(value: float, share: float) -> float:
    """Scale a count. A whole number stays whole and above 0, and a 0 or -1 that turns something off stays as it is."""
    if value <= 0:
        return value
    return max(1, round(value * share)) if isinstance(value, int) else value * share
