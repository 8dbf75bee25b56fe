"""The parts of a trial's `Setup` that are read in the same way under every trainer."""

from __future__ import annotations

import enum
import math
import re
import sys
from collections.abc import Iterable
from typing import Any

from .. import session
from .files import natives, paths

# Under these names, a trainer's settings change what its held-out loss means.
LOSS_SETTINGS = {
    *("label_smoothing", "label_smoothing_factor", "dpo_label_smoothing", "mlm_probability"),
    *("loss_type", "loss_weights", "pref_loss", "f_divergence_type", "desirable_weight", "undesirable_weight"),
    *("beta", "pref_beta", "rl_beta", "dpo_beta", "rpo_alpha", "ld_alpha", "cpo_alpha", "orpo_alpha", "simpo_gamma"),
    *("max_length", "max_seq_length", "max_prompt_length", "max_completion_length", "cutoff_len", "sequence_len"),
    *("block_size", "packing", "eval_packing", "sample_packing", "neat_packing", "truncation_mode"),
    *("completion_only_loss", "assistant_only_loss", "train_on_prompt", "train_on_inputs", "mask_history"),
    *("pref_ftx", "center_rewards_coefficient", "router_aux_loss_coef"),
}
# With the updates, the batch and the data, these make a run of the Hugging Face Trainer the training that it is.
TRAINING_SETTINGS = {
    *("learning_rate", "lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps", "warmup_ratio", "max_grad_norm"),
    *("weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon", "neftune_noise_alpha", "optim", "optim_args"),
    *LOSS_SETTINGS,
}
ADAPTER_SETTINGS = {"peft_type", "base_model_name_or_path", "r", "lora_alpha", "lora_dropout", "use_rslora", "use_dora"}
_OF_THE_RATE = re.compile(r"lrs?$|rate$|factor$")


def plain(value: Any) -> Any:
    value = value.value if isinstance(value, enum.Enum) else value
    return value if value is None or isinstance(value, (int, float, str)) else str(value)


def as_setting(value: Any) -> Any:
    """Return a value that compares equal wherever it was read. Zero, false and an empty mapping are all None."""
    value = plain(value or None)
    return value.removesuffix("_fused") if isinstance(value, str) else value  # a quicker kernel of the same optimizer


def rates_of(optimizers: Iterable[Any]) -> list[float]:
    """Return the rate that each group of weights was given, before any schedule."""
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    return _numbers(group.get("max_lr", group.get("initial_lr", group.get("lr"))) for group in groups)


def places_of(name: str, optimizers: list[Any], schedulers: list[Any]) -> list[float]:
    """Return the values that the optimizers have under this name, and for the rate all that may stand for it."""
    if name != "learning_rate":
        return _numbers(group.get(name) for optimizer in optimizers for group in optimizer.param_groups)
    rates = rates_of(optimizers)
    found: list[Any] = [*rates, *natives.first_rates]
    for scheduler in schedulers:
        attributes = vars(getattr(scheduler, "scheduler", scheduler))  # accelerate wraps it
        found += [value for key, value in attributes.items() if _OF_THE_RATE.search(key)]
        if set(rates) == {1}:  # the schedule is then the rate itself, as Noam's is often written
            found += [rule(1) for rule in attributes.get("lr_lambdas", [])]
    return [rate for rate in _numbers(found) if rate]  # a warmup from 0 shows nothing


def _numbers(values: Iterable[Any]) -> list[float]:
    numbers = (session.as_number(value) for value in values)
    return list(dict.fromkeys(number for number in numbers if number is not None and math.isfinite(number)))


def versions_of(trainer: Any) -> dict[str, str]:
    """Return the version of each library that the trainer's class comes from, and the commit of each Hub model."""
    found = dict(paths.hub_commits)
    for base in type(trainer).__mro__:
        package = base.__module__.partition(".")[0]
        if version := getattr(sys.modules.get(package), "__version__", None):
            found[package] = str(version)
    return found


def torch_seed() -> int:
    return sys.modules["torch"].initial_seed()
