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
from tuner.hooks.lightning.reporter import CHECKPOINT_FILE, Reporter, watch_loaders

__all__ = ["ReportCallback", "last_checkpoint"]

# Lightning has two names, and each takes only callbacks of its own.
_NAMES = ("lightning.pytorch", "pytorch_lightning")
_PACKAGES = [name for name in _NAMES if importlib.util.find_spec(name.split(".")[0])]
if not _PACKAGES:
    raise InputError("tuner.lightning needs Lightning. Run: pip install lightning")
_BASES = tuple(importlib.import_module(name).Callback for name in _PACKAGES)
_Callback: Any = type("Callback", _BASES, {})
for _name in _PACKAGES:
    watch_loaders(_name)


def last_checkpoint() -> Path | None:
    """Return the checkpoint to pass as `ckpt_path`. A trial that calls this can be paused and resumed.

    Returns:
        The checkpoint file to resume from, or None if the trial starts from the beginning.
    """
    folder = session.last_checkpoint()
    return folder / CHECKPOINT_FILE if folder else None


class ReportCallback(Reporter, _Callback):
    """Reports the module's logged metrics, the learning rate and a checkpoint at each validation of `fit`.

    The sanity check is left out. Without validation, it reports at the end of each training epoch.

    Args:
        checkpoints: Whether to save a checkpoint with each report. None is saved outside a search.
    """
