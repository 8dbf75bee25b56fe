"""Report from a Lightning `Trainer`.

trainer = Trainer(..., callbacks=[tuner.lightning.ReportCallback()])
trainer.fit(model, ckpt_path=tuner.lightning.last_checkpoint())
"""

import importlib
import importlib.util
from pathlib import Path
from typing import Any

from tuner import session
from tuner.errors import InputError

__all__ = ["ReportCallback", "last_checkpoint"]

_FILE = "lightning.ckpt"
# Lightning has two names, and each takes only callbacks of its own.
_NAMES = ("lightning.pytorch", "pytorch_lightning")
_PACKAGES = [name for name in _NAMES if importlib.util.find_spec(name.split(".")[0])]
if not _PACKAGES:
    raise InputError("tuner.lightning needs Lightning. Run: pip install lightning")
_BASES = tuple(importlib.import_module(name).Callback for name in _PACKAGES)
_Callback: Any = type("Callback", _BASES, {})


def last_checkpoint() -> Path | None:
    """Return the checkpoint to pass as `ckpt_path`. A trial that calls this can be paused and resumed.

    Returns:
        The checkpoint file to resume from, or None if the trial starts from the beginning.
    """
    folder = session.last_checkpoint()
    return folder / _FILE if folder else None


class ReportCallback(_Callback):
    """Reports the module's logged metrics, the learning rate and a checkpoint at each validation of `fit`.

    The sanity check is left out. Without validation, it reports at the end of each training epoch.

    Args:
        checkpoints: Whether to save a checkpoint with each report. None is saved outside a search.
    """

    def __init__(self, checkpoints: bool = True) -> None:
        self._saves = checkpoints
        self._rate: float | None = None
        self._is_due = False
        self._reported_step = 0

    def state_dict(self) -> dict[str, Any]:
        return {"reported_step": self._reported_step}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._reported_step = state_dict["reported_step"]

    def on_train_batch_start(self, trainer: Any, *_: Any, **__: Any) -> None:
        """Record this update's learning rate, because the scheduler has moved on by the end of the epoch."""
        rates = [group["lr"] for optimizer in trainer.optimizers for group in optimizer.param_groups]
        self._rate = max(map(float, rates), default=None)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        if trainer.is_last_batch:  # a checkpoint from before the epoch's end would resume inside it
            self._is_due = True
        else:
            self._report(trainer)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if self._is_due or not trainer.enable_validation:
            self._is_due = False
            self._report(trainer)

    def _report(self, trainer: Any) -> None:
        if trainer.global_step == self._reported_step:  # a resumed run may validate again where it was saved
            return
        self._reported_step = trainer.global_step
        metrics = session.numbers_in(trainer.callback_metrics) | {"learning_rate": self._rate}
        if not (self._saves and session.is_in_a_search()):
            if trainer.is_global_zero:
                session.report(metrics)
            return
        with session.new_checkpoint() as folder:
            trainer.save_checkpoint(trainer.strategy.broadcast(str(folder / _FILE)))  # every rank must call it
            if trainer.is_global_zero:
                session.report(metrics, checkpoint=folder)
