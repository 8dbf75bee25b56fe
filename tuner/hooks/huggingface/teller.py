"""The callback that tells the search what a Trainer really trains with, before its first update."""

from __future__ import annotations

import re
from typing import Any

from .. import program, setup, splits
from . import arguments, values
from .schedule import Schedule
from .sets import DevSets

# Each of the Trainer's parts reads these arguments, unless the program has made that part itself.
_READ_BY = {"lr_scheduler": re.compile("warmup|scheduler"), "optimizer": re.compile("adam_|optim")}
_OF_EVALUATIONS = (
    *("eval_steps", "save_strategy", "save_steps", "logging_steps"),
    *("load_best_model_at_end", "metric_for_best_model", "greater_is_better"),
)
_OF_THE_LENGTH = re.compile("epochs|max_steps|batch")


class Teller:
    def __init__(self, trainer: Any, number: int, schedule: Schedule, dev_sets: DevSets) -> None:
        """`number` counts the program's trainings before this one."""
        self._trainer = trainer
        self._number = number
        self._schedule = schedule
        self._dev_sets = dev_sets
        self._own_parts = own_parts(trainer)
        self._has_own_optimizer = values.has_own_optimizer(trainer)
        self._own_evaluations = {name: setup.plain(getattr(trainer.args, name)) for name in _OF_EVALUATIONS}
        self._own_evaluations["eval_strategy"] = setup.plain(arguments.eval_strategy(trainer.args))
        self._setup: dict[str, Any] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        self._schedule.plan(args, state, train_dataloader)
        if self._number == 0:
            program.begin_training()

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not self._setup and args.process_index == 0:
            self._setup = self._describe(args, state)
            self.tell()

    def tell(self) -> None:
        """Send the setup, with the dev set as far as it is known."""
        if self._setup:
            sets = {"train": self._dev_sets.found["train"], "dev": self._dev_sets.fingerprints}
            program.tell_setup(self._setup | sets)

    def _describe(self, args: Any, state: Any) -> dict[str, Any]:
        trainer = self._trainer
        schedule = f"{setup.plain(args.lr_scheduler_type)}, warmup {args.get_warmup_steps(state.max_steps)}"
        searched = program.brief().searched
        scorers = (args, trainer.data_collator)
        return {
            "training": self._number,
            "versions": setup.versions_of(trainer),
            "rates": setup.rates_of([trainer.optimizer]),
            "schedule": type(trainer.lr_scheduler).__name__ if "lr_scheduler" in self._own_parts else schedule,
            "updates": state.max_steps,
            "first_update": state.global_step,
            "batch": self._batch(),
            "ranks": args.world_size,
            "seed": setup.torch_seed(),
            "values": {key: places for key, name in searched.items() if (places := self._places_of(name))},
            "loss_keys": [
                key
                for key, name in searched.items()
                if name in setup.LOSS_SETTINGS and any(hasattr(scorer, name) for scorer in scorers)
            ],
            "epochs": self._schedule.count if program.may_report() else None,
            "is_scored_by_pass": self._schedule.is_by_pass or not program.may_report(),
            "added_every": self._schedule.added_every,
            "dev_split": splits.chosen_split,
            # DeepSpeed steps the scheduler by itself.
            "can_shrink": program.may_report() and bool(self._dev_sets.held_out) and not trainer.is_deepspeed_enabled,
            "arguments": self._arguments() if program.brief().is_a_check else self._own_evaluations,
            "held_out": self._dev_sets.taken_from_training,
            "has_own_optimizer": self._has_own_optimizer,
        }

    def _arguments(self) -> dict[str, Any]:
        """Return the settings that make the training what it is, under the names that a saved run has for them."""
        adapter = next(iter(getattr(self._trainer.model, "peft_config", {}).values()), None)
        owners = [(self._trainer.args, setup.TRAINING_SETTINGS), (adapter, setup.ADAPTER_SETTINGS)]
        found = {name: getattr(owner, name) for owner, names in owners for name in names if hasattr(owner, name)}
        return {"peft_type": None} | {name: setup.as_setting(value) for name, value in found.items()}

    def _batch(self) -> int:
        args = self._trainer.args
        return self._trainer._train_batch_size * args.gradient_accumulation_steps * args.world_size

    def _places_of(self, name: str) -> list[Any]:
        """Return what the Trainer has wherever a setting of this name would show, or nothing if it may show nowhere."""
        trainer = self._trainer
        if any(_READ_BY[part].search(name) for part in self._own_parts):
            return []
        in_the_optimizer = setup.places_of(name, [trainer.optimizer], [trainer.lr_scheduler])
        if name == "learning_rate":
            return in_the_optimizer
        name = values.SYNONYMS.get(name, name)
        if name == "warmup_ratio" and getattr(trainer.args, name, None) is None:
            name = "warmup_steps"  # which takes a share from version 5 on
        if not hasattr(trainer.args, name):
            return []
        updates = trainer.state.max_steps
        effects = [updates] if _OF_THE_LENGTH.search(name) else []
        if "warmup" in name:
            effects.append(trainer.args.get_warmup_steps(updates))
        if "batch" in name:
            effects.append(self._batch())
        return [setup.plain(values.argument(trainer.args, name)), *in_the_optimizer, *effects]


def own_parts(trainer: Any) -> list[str]:
    """Return the parts that the program makes itself, of `optimizer` and `lr_scheduler`."""
    return [part for part in _READ_BY if _is_the_programs(trainer, part)]


def _is_the_programs(trainer: Any, part: str) -> bool:
    makers = (f"create_{part.removeprefix('lr_')}", "create_optimizer_and_scheduler")
    has_a_maker = any(not getattr(trainer, maker).__module__.startswith("transformers.") for maker in makers)
    is_given = getattr(trainer, part) is not None or getattr(trainer, f"{part}_cls_and_kwargs", None)
    return bool(is_given) or has_a_maker or trainer.is_deepspeed_enabled
