"""Read and set a Trainer's values, under the names that its version has for them."""

from __future__ import annotations

import math
from typing import Any

from .. import program, values

SYNONYMS = {
    "epochs": "num_train_epochs",
    "num_epochs": "num_train_epochs",
    "batch_size": "per_device_train_batch_size",
}
_WARMUPS = ("warmup_steps", "warmup_ratio")
READ_AS_IT_TRAINS = (values.RATE, *_WARMUPS, "max_grad_norm", "weight_decay")
_ANY_LENGTH = 10_000


def has_own_optimizer(trainer: Any) -> bool:
    """Whether the program has handed its Trainer an optimizer, whose rate is then not that of the arguments."""
    is_given = trainer.optimizer is not None and not hasattr(trainer.optimizer, "gradient_state")  # or it has trained
    return is_given or bool(getattr(trainer, "optimizer_cls_and_kwargs", None))


def value_of(trainer: Any, name: str) -> Any:
    if name != values.RATE or not has_own_optimizer(trainer):
        return argument(trainer.args, name)
    if trainer.optimizer is not None:
        return values.highest_rate([trainer.optimizer])
    return trainer.optimizer_cls_and_kwargs[1].get("lr")


def argument(args: Any, name: str) -> Any:
    """Return an argument. Both names of the warmup give its updates, or else its share of the run."""
    if name in _WARMUPS:
        return args.warmup_steps or getattr(args, "warmup_ratio", None) or 0
    return getattr(args, SYNONYMS.get(name, name), None)


def set_as_made(args: Any, is_first: bool) -> None:
    """Set the values that a Trainer may read as it is made.

    The rate waits, as a program may make an optimizer of it. But DeepSpeed copies it out of the arguments at once.
    """
    for name in program.brief().values:
        waits = name in _WARMUPS or (name == values.RATE and not getattr(args, "deepspeed", None))
        if not waits and _is_known(args, name):
            _set(args, name, is_first)


def set_before_training(trainer: Any, is_first: bool) -> None:
    """Set all the values, since the program may have changed its arguments after it made them."""
    for name in program.brief().values:
        if name == values.RATE and has_own_optimizer(trainer):
            _set_own_rate(trainer, is_first)
        elif _is_known(trainer.args, name):
            _set(trainer.args, name, is_first)
        else:
            values.refuse_unknown(name, type(trainer.args).__name__)


def _is_known(args: Any, name: str) -> bool:
    return name in _WARMUPS or hasattr(args, SYNONYMS.get(name, name))


def _set(args: Any, name: str, is_first: bool) -> None:
    if not values.is_to_be_set(name, argument(args, name), is_first):
        return
    value = program.brief().values[name]
    if name in _WARMUPS:
        _set_warmup(args, value)
    else:
        setattr(args, SYNONYMS.get(name, name), value)


def _set_warmup(args: Any, warmup: float) -> None:
    is_by_ratio = warmup < 1 and not takes_a_share_as_steps(args)
    args.warmup_steps = 0 if is_by_ratio else warmup
    if getattr(args, "warmup_ratio", None) is not None:
        args.warmup_ratio = warmup if is_by_ratio else 0.0


def takes_a_share_as_steps(args: Any) -> bool:
    """Whether a `warmup_steps` below 1 is a share of the run, as it is from transformers 5 on."""
    own, args.warmup_steps = args.warmup_steps, 0.5
    updates = args.get_warmup_steps(_ANY_LENGTH)
    args.warmup_steps = own
    return math.isclose(updates, _ANY_LENGTH / 2)


def _set_own_rate(trainer: Any, is_first: bool) -> None:
    if trainer.optimizer is not None:
        values.set_rate([trainer.optimizer], [trainer.lr_scheduler], is_first)
    elif values.is_to_be_set(values.RATE, value_of(trainer, values.RATE), is_first):
        kind, options = trainer.optimizer_cls_and_kwargs
        trainer.optimizer_cls_and_kwargs = (kind, options | {"lr": program.brief().values[values.RATE]})
