"""Turn a Lightning run into a pilot: as many passes over a share of its batches, saving nothing."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from typing import Any

from ... import session
from .. import digests, pilot, program
from .reporter import updates_in_all
from .teller import loaders_in

_NOT_FOR_A_PILOT = ("Checkpoint", "EarlyStopping")
_ENDLESS = 10**9  # batches


class Pilot:
    """The listener of a pilot. It shrinks the run as that starts, once the schedulers are built for the whole run."""

    def __init__(self) -> None:
        self._samplers: list[tuple[Any, Any]] = []

    def close(self) -> None:
        """Give the program's loaders all their batches back."""
        for loader, sampler in self._samplers:
            vars(loader)["batch_sampler"] = sampler

    def setup(self, trainer: Any, *_: Any) -> None:
        trainer.callbacks = [callback for callback in trainer.callbacks if not _is_unwanted(callback)]

    def on_train_start(self, trainer: Any, *_: Any) -> None:
        loop, accumulate = trainer.fit_loop, trainer.accumulate_grad_batches
        whole_run = updates_in_all(trainer)
        batches = trainer.num_training_batches
        if batches == math.inf:
            loader = loaders_in(trainer.train_dataloader)[0]
            batches = pilot.count_stream(loader, whole_run * accumulate if whole_run else _ENDLESS)
        if not whole_run and (batches == _ENDLESS or (trainer.max_epochs or 0) < 1):
            raise session.TrialStopped  # nothing tells how long the whole run is
        whole_pass = math.ceil(batches / accumulate)
        own_pass = pilot.updates_a_pass(whole_pass)
        self._pace = pilot.Pace(whole_run or whole_pass * trainer.max_epochs, whole_pass, own_pass)
        self._step = 0
        self._reported_step = 0

        kept = min(batches, own_pass * accumulate)
        for loader in loaders_in(trainer.train_dataloader):
            if digests.length_of(getattr(loader, "batch_sampler", None)):  # a stream gives its first batches
                self._samplers.append((loader, loader.batch_sampler))
                _keep_batches(loader, kept)
        between_validations = min(trainer.val_check_batch or batches, batches)
        trainer.val_check_batch = min(kept, math.ceil(between_validations * kept / batches))
        trainer.reload_dataloaders_every_n_epochs = 0
        loop.max_batches = loop._combined_loader.limits = kept
        iter(loop._data_fetcher)  # which has begun to fetch from the whole loader
        if loop.epoch_loop.max_steps > 0:
            loop.epoch_loop.max_steps = self._pace.updates
        _shorten_validation(trainer)

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        if trainer.global_step > self._step:
            self._step = trainer.global_step
            by_step = [config for config in trainer.lr_scheduler_configs if config.interval == "step"]
            self._pace.end_step(self._step, [config.scheduler for config in by_step])

    def on_validation_end(self, trainer: Any, *_: Any) -> None:
        if trainer.sanity_checking or self._step == self._reported_step:
            return
        self._reported_step = self._step
        scores = session.numbers_in(trainer.callback_metrics)
        if trainer.is_global_zero:
            program.report(scores | self._pace.figures(min(self._step, self._pace.updates)), None, "own")
        self._pace.begin_step()

    def on_train_end(self, trainer: Any, *_: Any) -> None:
        raise session.TrialStopped  # what the program does next is for a real model


class _Batches:
    """A batch sampler that gives the same batches in every pass, in a new order."""

    def __init__(self, batches: list[Any]) -> None:
        self._batches = batches
        self._random = random.Random(program.brief().fresh_seed or 0)

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._random.sample(self._batches, len(self._batches)))


def _keep_batches(loader: Any, count: int) -> None:
    batches = list(loader.batch_sampler)
    kept = _Batches([batches[place] for place in pilot.drawn(len(batches), count)])
    vars(loader)["batch_sampler"] = kept  # torch refuses to set it


def _shorten_validation(trainer: Any) -> None:
    loop = trainer.fit_loop.epoch_loop.val_loop
    for index, loader in enumerate(loaders_in(trainer.val_dataloaders)):
        whole = loop.max_batches[index]
        fewest = math.ceil(pilot.FEWEST_DEV_ROWS / (getattr(loader, "batch_size", None) or 1))
        share = 0 if whole == math.inf else round(whole * program.brief().pilot_share)
        loop.max_batches[index] = min(whole, max(fewest, share))


def _is_unwanted(callback: Any) -> bool:
    return any(base.__name__ in _NOT_FOR_A_PILOT for base in type(callback).__mro__)
