"""The listener that finds out for `tuner init` what a Lightning run trains with, and ends the program there."""

from __future__ import annotations

from typing import Any

from ... import session
from .. import findings, values
from .reporter import updates_in_all
from .teller import validations

_USUAL_MAX_EPOCHS = 1000  # which Lightning takes where it is given no length


class Probe:
    def __init__(self) -> None:
        self._scores: list[str] = []
        self._watchers: list[Any] = []

    def on_fit_start(self, trainer: Any, *_: Any) -> None:
        trainer.num_sanity_val_steps = trainer.num_sanity_val_steps or 2  # which show the names of the scores

    def on_validation_start(self, trainer: Any, *_: Any) -> None:
        """Pass the sanity check off as a validation, since many modules log nothing in that check."""
        self._watchers = [*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks]
        unwanted = [*self._watchers, trainer.progress_bar_callback]
        trainer.callbacks = [callback for callback in trainer.callbacks if callback not in unwanted]
        trainer.validating = True

    def on_validation_end(self, trainer: Any, *_: Any) -> None:
        self._scores = list(session.numbers_in(trainer.callback_metrics))

    def on_train_start(self, trainer: Any, module: Any, *_: Any) -> None:
        watcher = next((one for one in self._watchers if getattr(one, "monitor", None) in self._scores), None)
        found = findings.Findings(
            values=_values_of(trainer, module),
            updates=updates_in_all(trainer),
            evaluations=validations(trainer) or max(0, trainer.max_epochs or 0),
            scores=self._scores,
            own_metric=watcher and watcher.monitor,
            own_mode=watcher and watcher.mode,
            held_out=getattr(trainer, "tuner_held_out", 0),
            has_own_optimizer=True,
            gpus=trainer.world_size if trainer.strategy.root_device.type == "cuda" else 0,
            ranks=trainer.world_size,
        )
        findings.leave(found, trainer.is_global_zero)


def _values_of(trainer: Any, module: Any) -> dict[str, Any]:
    found: dict[str, Any] = {values.RATE: values.highest_rate(trainer.optimizers)}
    if trainer.gradient_clip_val and module.automatic_optimization:
        found["gradient_clip_val"] = trainer.gradient_clip_val
    if trainer.max_steps > 0:
        return found | {"max_steps": trainer.max_steps}
    has_a_length = 0 < (trainer.max_epochs or 0) != _USUAL_MAX_EPOCHS
    return found | ({"max_epochs": trainer.max_epochs} if has_a_length else {})
