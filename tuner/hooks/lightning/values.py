"""Set a trial's values on a Lightning program: on its Trainer, its module and the optimizers that this makes."""

from __future__ import annotations

import inspect
from typing import Any

from .. import program, values

OF_THE_TRAINER = {name: name for name in ("max_epochs", "max_steps", "gradient_clip_val", "accumulate_grad_batches")}
OF_THE_TRAINER |= {"epochs": "max_epochs", "num_epochs": "max_epochs"}
_OF_THE_OPTIMIZER = (values.RATE, "weight_decay")


def set_on_trainer(options: dict[str, Any], make: Any, is_first: bool) -> None:
    """Change the options with which `make` is about to make a Trainer."""
    defaults = inspect.signature(make).parameters
    for name, value in program.brief().values.items():
        own = OF_THE_TRAINER.get(name, "")
        if own in defaults and values.is_to_be_set(name, options.get(own, defaults[own].default), is_first):
            options[own] = value


class Setter:
    """A listener that sets the values before the first update, and before a checkpoint brings its own."""

    def __init__(self, is_first: bool) -> None:
        self._is_first = is_first

    def setup(self, trainer: Any, module: Any, *_: Any) -> None:
        """Set the module's own attributes, by which a schedule that is written by hand may go."""
        for name, value in program.brief().values.items():
            if name in OF_THE_TRAINER:
                continue
            aliases = (name, "lr") if name == values.RATE else (name,)
            places = [(holder, key) for holder in (vars(module), module.hparams) for key in aliases if key in holder]
            is_its_only_place = name not in _OF_THE_OPTIMIZER
            if is_its_only_place and not places:
                values.refuse_unknown(name, "Lightning's Trainer or the module")
            for holder, key in places:
                if values.is_to_be_set(name, holder[key], self._is_first and is_its_only_place):
                    holder[key] = value

    def on_fit_start(self, trainer: Any, *_: Any) -> None:
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        values.set_rate(trainer.optimizers, schedulers, self._is_first)
        groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
        decaying = [group for group in groups if group.get("weight_decay")]  # a bias is often exempt
        for group in decaying or groups:
            if "weight_decay" in group and values.is_to_be_set("weight_decay", group["weight_decay"], self._is_first):
                group["weight_decay"] = program.brief().values["weight_decay"]
