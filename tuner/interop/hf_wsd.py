"""Hugging Face's `warmup_stable_decay`, which counts its phases in updates where our `wsd` takes a share of the run."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tuner.errors import InputError
from tuner.training.schedule import Schedule

NAME = "warmup_stable_decay"
LENGTHS = ("num_decay_steps", "num_stable_steps")


def options_for(decay_steps: int, lr_decay: float) -> dict[str, Any]:
    """Its `lr_scheduler_kwargs`. The decay's type must be given, as the default is cosine."""
    return {"num_decay_steps": decay_steps, "decay_type": "linear", "min_lr_ratio": lr_decay}


def schedule_of(ours: Schedule, options: Mapping[str, Any]) -> Schedule:
    """What these `lr_scheduler_kwargs` make of a wsd schedule with this peak, warmup, length and `lr_decay`."""
    for key, default in (("decay_type", "cosine"), ("warmup_type", "linear")):
        if (kind := options.get(key, default)) != "linear":
            raise InputError(f"lr_scheduler_kwargs: {NAME} has the {key} {kind} here, and tuner knows only linear.")
    decay_steps = _length(options, "num_decay_steps")
    if options.get("num_stable_steps") is not None:  # it overrides the length of the run
        hold = _length(options, "num_stable_steps")
    else:
        hold = (ours.total or 0) - ours.warmup - decay_steps
    if hold < 0:  # the rate would jump down where warmup ends
        raise InputError(
            f"lr_scheduler_kwargs: a warmup of {ours.warmup} and a num_decay_steps of {decay_steps} "
            f"do not fit in a run of {ours.total} updates."
        )
    start_lr = ours.peak * ours.decay  # min_lr_ratio is also where its warmup starts
    return dataclasses.replace(ours, start_lr=start_lr, hold=hold, total=ours.warmup + hold + decay_steps)


def _length(options: Mapping[str, Any], key: str) -> int:
    value = options.get(key)
    if type(value) is not int or value < 0:
        raise InputError(f"lr_scheduler_kwargs: {NAME} needs a whole number of updates as {key}, not {value!r}.")
    return value
