"""Give a Lightning script a dev set of its training rows, if it has no other."""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections.abc import Mapping
from typing import Any

from .. import digests, holding_out, program, resuming
from .teller import dataset_of, loaders_in

_VALIDATIONS = 4  # of a run that goes by its updates
_KEPT_OPTIONS = ("batch_size", "num_workers", "collate_fn", "pin_memory", "worker_init_fn", "persistent_workers")


def see_to_dev_set(trainer: Any) -> None:
    """Hold rows out of the training, unless it validates on others. The data module must have been set up."""
    source = trainer.fit_loop._data_source
    dev_source = trainer.fit_loop.epoch_loop.val_loop._data_source
    validates = trainer.enable_validation
    with resuming.leaving_no_trace([]):
        loaders = loaders_in(source.dataloader())
        if validates and not _are_training_rows(loaders_in(dev_source.dataloader()), loaders[0]):
            return
    is_plain = _can_be_made_again(loaders) and not trainer.reload_dataloaders_every_n_epochs
    parts = holding_out.split(loaders[0].dataset, validates) if is_plain else None
    module = trainer.lightning_module
    has_a_step = not type(module).validation_step.__module__.startswith(("lightning.", "pytorch_lightning."))
    if not parts or not (has_a_step or module.automatic_optimization):
        program.refuse(program.SCORES_THE_TRAINING_SET if validates else program.CANNOT_HOLD_OUT)
    loader = loaders[0]
    shuffles = isinstance(loader.sampler, sys.modules["torch"].utils.data.RandomSampler)
    source.instance = _like(loader, parts[0], shuffle=shuffles, drop_last=loader.drop_last, generator=loader.generator)
    dev_source.instance = _like(loader, parts[1])
    trainer.tuner_held_out = len(parts[1])
    if not has_a_step:
        module.validation_step = functools.partial(_training_loss, module)
    if not validates:
        _turn_on_validation(trainer, digests.length_of(source.instance))


def _are_training_rows(dev_loaders: list[Any], loader: Any) -> bool:
    devs = {str(number): dataset_of(dev) for number, dev in enumerate(dev_loaders)}
    return set(digests.of_data(dataset_of(loader), devs)["seen"]) == set(devs)


def _can_be_made_again(loaders: list[Any]) -> bool:
    """Whether there is one plain loader, which goes through all its rows."""
    data = sys.modules["torch"].utils.data
    if len(loaders) != 1 or type(loaders[0]) is not data.DataLoader or not loaders[0].batch_size:
        return False
    is_a_stream = isinstance(loaders[0].dataset, data.IterableDataset)
    return is_a_stream or type(loaders[0].sampler) in (data.RandomSampler, data.SequentialSampler)


def _like(loader: Any, rows: Any, **options: Any) -> Any:
    return type(loader)(rows, **{name: getattr(loader, name) for name in _KEPT_OPTIONS}, **options)


def _training_loss(module: Any, batch: Any, batch_idx: int) -> None:
    """Validate by the loss of the module's training step, without what that step logs."""
    log = module.log
    takes_index = len(inspect.signature(module.training_step).parameters) > 1
    module.log = lambda *_, **__: None
    try:
        output = module.training_step(batch, batch_idx) if takes_index else module.training_step(batch)
    finally:
        del module.log
    loss = output["loss"] if isinstance(output, Mapping) else output
    if loss is not None:
        log("val_loss", loss, batch_size=module.trainer.val_dataloaders.batch_size, sync_dist=True)


def _ends_by_its_steps(trainer: Any, batches: int | None) -> bool:
    """Whether `max_steps` comes before `max_epochs`, with this many batches in a pass."""
    if not batches or (trainer.max_epochs or 0) < 1:
        return trainer.max_steps > 0
    a_pass = math.ceil(batches / trainer.world_size / trainer.accumulate_grad_batches)
    return 0 < trainer.max_steps < trainer.max_epochs * a_pass


def _turn_on_validation(trainer: Any, batches: int | None) -> None:
    trainer.limit_val_batches = 1.0
    if not program.brief().is_a_probe:  # which learns the names of the scores from that check
        trainer.num_sanity_val_steps = 0
    trainer.check_val_every_n_epoch, trainer.val_check_interval = 1, 1.0
    if _ends_by_its_steps(trainer, batches):  # and so perhaps inside a pass
        count = next(count for count in range(_VALIDATIONS, 0, -1) if trainer.max_steps % count == 0)
        trainer.check_val_every_n_epoch = None
        trainer.val_check_interval = trainer.max_steps // count * trainer.accumulate_grad_batches
