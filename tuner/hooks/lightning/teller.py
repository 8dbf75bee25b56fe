"""Tell the search what a Lightning Trainer really trains with, before its first update."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .. import digests, program, setup
from .reporter import updates_in_all
from .values import OF_THE_TRAINER


class Teller:
    def __init__(self, number: int) -> None:
        """`number` counts the program's trainings before this one."""
        self._number = number
        self._setup: dict[str, Any] = {}

    def on_before_optimizer_step(self, trainer: Any, *_: Any) -> None:
        if not self._setup and trainer.is_global_zero:
            self._setup = self._describe(trainer)
            self._tell(trainer)

    def on_validation_start(self, trainer: Any, *_: Any) -> None:
        if self._setup and not self._setup["dev"] and trainer.state.fn == "fit":  # its loaders were not there before
            self._tell(trainer)

    def _tell(self, trainer: Any) -> None:
        trains = [dataset_of(loader) for loader in loaders_in(trainer.train_dataloader)]
        devs = {str(number): dataset_of(loader) for number, loader in enumerate(loaders_in(trainer.val_dataloaders))}
        found = digests.of_data(trains[0], devs if trainer.enable_validation else {})
        is_training_data = found["dev"] and set(found["dev"]) == set(found["seen"])
        if is_training_data and program.may_report() and not program.brief().trusts_dev_set:
            program.refuse(program.SCORES_THE_TRAINING_SET)
        self._setup |= {"train": found["train"], "dev": found["dev"]}
        program.tell_setup(self._setup)

    def _describe(self, trainer: Any) -> dict[str, Any]:
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        size = _batch_size(trainer)
        searched = program.brief().searched
        return {
            "training": self._number,
            "versions": setup.versions_of(trainer),
            "rates": setup.rates_of(trainer.optimizers),
            "schedule": ", ".join(type(scheduler).__name__ for scheduler in schedulers) or "constant",
            "updates": updates_in_all(trainer),
            "first_update": trainer.global_step,
            "batch": size and size * trainer.accumulate_grad_batches * trainer.world_size,
            "ranks": trainer.world_size,
            "seed": setup.torch_seed(),
            "epochs": validations(trainer),
            "is_scored_by_pass": validations(trainer) in (None, trainer.max_epochs),
            "can_shrink": program.may_report() and trainer.num_nodes == 1 and trainer.enable_validation,
            "held_out": getattr(trainer, "tuner_held_out", 0),
            "has_own_optimizer": True,
            "values": {key: places for key, name in searched.items() if (places := _places_of(name, trainer))},
        }


def _places_of(name: str, trainer: Any) -> list[Any]:
    """Return what the trainer has wherever a setting of this name would show, or nothing if it may show nowhere."""
    if name in ("learning_rate", "weight_decay"):
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        return setup.places_of(name, trainer.optimizers, schedulers)
    if name == "batch_size":
        size = _batch_size(trainer)
        return [size, updates_in_all(trainer)] if size else []
    if name not in OF_THE_TRAINER or not trainer.lightning_module.automatic_optimization:
        return []  # a module that optimizes by hand clips and accumulates by itself
    effects = [] if name == "gradient_clip_val" else [updates_in_all(trainer)]
    return [getattr(trainer, OF_THE_TRAINER[name]), *effects]


def validations(trainer: Any) -> int | None:
    """Return about how often the training validates, if that is known."""
    updates, every = updates_in_all(trainer), trainer.val_check_batch
    if not (updates and every and program.may_report()):
        return None
    if trainer.check_val_every_n_epoch and (trainer.max_epochs or 0) > 0 and trainer.max_steps < 0:
        return trainer.max_epochs // trainer.check_val_every_n_epoch * int(trainer.num_training_batches // every)
    return round(updates * trainer.accumulate_grad_batches / every) // (trainer.check_val_every_n_epoch or 1)


def _batch_size(trainer: Any) -> int | None:
    loader = loaders_in(trainer.train_dataloader)[0]
    return getattr(loader, "batch_size", None) or getattr(getattr(loader, "batch_sampler", None), "batch_size", None)


def loaders_in(given: Any) -> list[Any]:
    if isinstance(given, Mapping):
        given = list(given.values())
    if isinstance(given, (list, tuple)) and all(hasattr(one, "dataset") for one in given):
        return list(given)
    return [] if given is None else [given]


def dataset_of(loader: Any) -> Any:
    """Return the rows that a loader yields. Its sampler may take only some of its dataset's."""
    sampler = getattr(loader, "sampler", None)
    sampler = getattr(getattr(sampler, "dataset", None), "_sampler", sampler)  # Lightning wraps it for several ranks
    places = getattr(sampler, "indices", sampler)
    if hasattr(places, "__getitem__"):
        return _Some(loader.dataset, places)
    is_plain = type(sampler).__module__.startswith(("torch.", "lightning.", "pytorch_lightning."))
    batch_sampler = getattr(loader, "batch_sampler", None)
    has_plain_batches = batch_sampler is None or type(batch_sampler).__module__.startswith("torch.")
    if is_plain and has_plain_batches:
        return loader.dataset
    return iter(())  # which rows it takes cannot be seen without running it


class _Some:
    def __init__(self, dataset: Any, places: Any) -> None:
        self._dataset = dataset
        self._places = places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, number: int) -> Any:
        return self._dataset[int(self._places[number])]
