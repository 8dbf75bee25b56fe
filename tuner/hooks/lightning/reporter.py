"""The callback that reports Lightning's validations, each with a checkpoint that resumes the very same training."""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import sys
from pathlib import Path
from typing import Any

from ... import session
from .. import program, resuming

CHECKPOINT_FILE = "lightning.ckpt"
_OPTIMIZER_FILE = "tuner_optimizer.pt"


class Reporter:
    """A Lightning callback that reports the module's logged metrics at each validation of `fit`.

    A report waits for the next batch, which the checkpoint's snapshot needs, or for the end of the training.
    """

    def __init__(self, checkpoints: bool = True) -> None:
        self._saves = checkpoints
        self._rate: float | None = None
        self._is_due = False
        self._reported_step = 0
        self._pending: tuple[dict[str, float], Path | None] | None = None
        self._resumed: resuming.Snapshot | None = None
        self._before_fetching: dict[str, Any] = {}

    def on_train_start(self, trainer: Any, *_: Any) -> None:
        self._reported_step = trainer.global_step  # a resumed run may validate again where it was saved
        self._drafts = contextlib.ExitStack()
        if trainer.ckpt_path and session.is_in_a_search():
            self._resumed = resuming.load(Path(trainer.ckpt_path).parent, trainer.global_rank)
        if trainer.ckpt_path:
            _load_optimizers(trainer, Path(trainer.ckpt_path))
        loop = trainer.fit_loop.epoch_loop
        loop.advance = functools.partial(self._advance, trainer, type(loop).advance, loop)

    def _advance(self, trainer: Any, original: Any, loop: Any, fetcher: Any) -> None:
        if self._resumed:
            _replay(fetcher, self._resumed)
        elif self._pending:
            self._before_fetching = resuming.random_state()
        original(loop, fetcher)

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, batch_idx: int, *_: Any) -> None:
        """Check a resume or finish the last report, and record this update's rate before the scheduler moves on."""
        resumed, self._resumed = self._resumed, None
        if resumed:
            _restore_schedules(trainer, resumed)
            resuming.set_counters([module], resumed["module"])
            resuming.restore_and_check(resumed, module, trainer.optimizers, _callbacks(trainer), batch)
        if self._pending and (folder := self._pending[1]):
            resuming.save(self._snapshot(trainer, batch, batch_idx), folder, trainer.global_rank)
        self._send(trainer)
        rates = [group["lr"] for optimizer in trainer.optimizers for group in optimizer.param_groups]
        self._rate = max((float(rate) for rate in rates if rate is not None), default=None)  # Adafactor has none

    def _snapshot(self, trainer: Any, batch: Any, batch_idx: int) -> resuming.Snapshot:
        module = trainer.lightning_module
        (attributes,) = resuming.counters_of([module])
        return resuming.take(module, trainer.optimizers, _callbacks(trainer), batch) | {
            "module": [{name: value for name, value in attributes.items() if _is_the_users(name)}],
            "schedulers": [config.scheduler.state_dict() for config in trainer.lr_scheduler_configs],
            "rates": [[group.get("lr") for group in optimizer.param_groups] for optimizer in trainer.optimizers],
            "before_shuffling": trainer.fit_loop._data_fetcher.before_shuffling,
            "before_fetching": self._before_fetching,
            "batches": batch_idx,
        }

    def on_validation_end(self, trainer: Any, *_: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        if trainer.is_last_batch:  # a checkpoint from before the epoch's end would resume inside it
            self._is_due = True
        else:
            self._take(trainer)

    def on_train_epoch_end(self, trainer: Any, *_: Any) -> None:
        if self._is_due or not trainer.enable_validation:
            self._is_due = False
            self._take(trainer)

    def on_train_end(self, trainer: Any, *_: Any) -> None:
        if self._pending and (folder := self._pending[1]):
            if trainer.should_stop:  # which a checkpoint forgets
                resuming.forbid(folder)
            resuming.save({}, folder, trainer.global_rank)  # with no update to come, there is nothing to check
        self._send(trainer)
        vars(trainer.fit_loop.epoch_loop).pop("advance", None)

    def _take(self, trainer: Any) -> None:
        if trainer.global_step == self._reported_step:
            return
        self._reported_step = trainer.global_step
        metrics = session.numbers_in({**trainer.callback_metrics, "learning_rate": self._rate})
        if not self._is_wanted(trainer, metrics):
            return
        folder = None
        if self._saves and session.is_in_a_search():
            own = self._drafts.enter_context(session.new_checkpoint())
            folder = Path(trainer.strategy.broadcast(str(own)))
            self._save(trainer, folder)
        self._pending = (metrics | self._position(trainer), folder)

    def _is_wanted(self, trainer: Any, metrics: dict[str, float]) -> bool:
        return True

    def _position(self, trainer: Any) -> dict[str, float]:
        return {}

    def _save(self, trainer: Any, folder: Path) -> None:
        strategy = trainer.strategy
        save = strategy.save_checkpoint
        if strategy.lightning_restore_optimizer:  # else the strategy keeps them in a format of its own
            strategy.save_checkpoint = functools.partial(_save_optimizers_apart, trainer, folder, save)
        try:
            trainer.save_checkpoint(str(folder / CHECKPOINT_FILE))  # every rank must call it
        finally:
            vars(strategy).pop("save_checkpoint", None)

    def _send(self, trainer: Any) -> None:
        """Report on the first rank. If the search stops the trial, every rank raises."""
        if self._pending is None:
            return
        (metrics, folder), self._pending = self._pending, None
        trainer.strategy.barrier()  # each rank saves a snapshot
        goes_on = not trainer.is_global_zero
        with self._drafts, contextlib.suppress(session.TrialStopped):
            if trainer.is_global_zero:
                session.report(metrics, checkpoint=folder)
                goes_on = True
        if not trainer.strategy.broadcast(goes_on):
            raise session.TrialStopped


def _save_optimizers_apart(
    trainer: Any, folder: Path, save: Any, checkpoint: dict[str, Any], *given: Any, **options: Any
) -> None:
    """Give the optimizers' state a file of its own, which the search deletes once the trial cannot resume."""
    if trainer.is_global_zero:
        sys.modules["torch"].save(checkpoint["optimizer_states"], folder / _OPTIMIZER_FILE)
    save(checkpoint | {"optimizer_states": []}, *given, **options)


def _load_optimizers(trainer: Any, checkpoint: Path) -> None:
    file = checkpoint.with_name(_OPTIMIZER_FILE)
    if checkpoint.name == CHECKPOINT_FILE and file.exists():
        states = sys.modules["torch"].load(file, map_location="cpu", weights_only=False)
        trainer.strategy.load_optimizer_state_dict({"optimizer_states": states})


def updates_in_all(trainer: Any) -> int | None:
    total = trainer.estimated_stepping_batches
    return int(total) if 0 < total < math.inf else None


def _is_the_users(attribute: str) -> bool:
    return not attribute.startswith("_") and attribute != "training"


def _callbacks(trainer: Any) -> list[Any]:
    """Return the program's own callbacks. Those of Lightning save their state by themselves."""
    others = ("lightning.", "pytorch_lightning.", "tuner.")
    return [callback for callback in trainer.callbacks if not type(callback).__module__.startswith(others)]


def _restore_schedules(trainer: Any, snapshot: resuming.Snapshot) -> None:
    """Put back the rates, since a plateau scheduler acts only after the checkpoint has been saved."""
    trainer.fit_loop._restarting = False  # or it would not act at the end of this pass
    for config, state in zip(trainer.lr_scheduler_configs, snapshot["schedulers"]):
        config.scheduler.load_state_dict(state)
    for optimizer, rates in zip(trainer.optimizers, snapshot["rates"]):
        for group, rate in zip(optimizer.param_groups, rates):
            group["lr"] = rate


def _replay(fetcher: Any, snapshot: resuming.Snapshot) -> None:
    """Bring the loader to where it stood. Lightning starts it again, unless it keeps its own state."""
    if all(hasattr(loader, "load_state_dict") for loader in fetcher.combined_loader.flattened):
        return
    resuming.set_random_state(snapshot["before_shuffling"])
    iter(fetcher)
    for _ in range(snapshot["batches"]):
        next(fetcher, None)
    resuming.set_random_state(snapshot["before_fetching"])


def watch_loaders(package: str) -> None:
    """Keep the random state at the start of each pass, from which a loader draws its order."""

    def begin(original: Any, fetcher: Any) -> Any:
        fetcher.before_shuffling = resuming.random_state()
        return original(fetcher)

    program.wrap(importlib.import_module(f"{package}.loops.fetchers")._DataFetcher, "__iter__", begin)
