"""This module makes a trial of a Lightning `Trainer`, through `tuner.lightning.ReportCallback` or through the hook."""

from __future__ import annotations

import contextlib
import importlib
import inspect
from typing import Any

from .. import session
from . import loggers, program

CHECKPOINT_FILE = "lightning.ckpt"
_fits = 0
"""This process has called `Trainer.fit` so many times."""


class Reporter:
    """A Lightning callback that reports the module's logged metrics at each validation of `fit`."""

    def __init__(self, checkpoints: bool = True) -> None:
        self._saves = checkpoints
        self._rate: float | None = None
        self._is_due = False
        self._reported_step = 0

    def on_train_start(self, trainer: Any, *_: Any) -> None:
        self._reported_step = trainer.global_step  # a resumed run may validate again where it was saved

    def on_train_batch_start(self, trainer: Any, *_: Any, **__: Any) -> None:
        """Record this update's learning rate, because the scheduler has moved on by the end of the epoch."""
        rates = [group["lr"] for optimizer in trainer.optimizers for group in optimizer.param_groups]
        self._rate = max((float(rate) for rate in rates if rate is not None), default=None)  # Adafactor has none

    def on_validation_end(self, trainer: Any, *_: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        if trainer.is_last_batch:  # a checkpoint from before the epoch's end would resume inside it
            self._is_due = True
        else:
            self._report(trainer)

    def on_train_epoch_end(self, trainer: Any, *_: Any) -> None:
        if self._is_due or not trainer.enable_validation:
            self._is_due = False
            self._report(trainer)

    def _report(self, trainer: Any) -> None:
        """Report on the first rank. If the search stops the trial, every rank raises."""
        if trainer.global_step == self._reported_step:
            return
        self._reported_step = trainer.global_step
        metrics = session.numbers_in({**trainer.callback_metrics, "learning_rate": self._rate})
        if not self._is_wanted(trainer, metrics):
            return
        saves = self._saves and session.is_in_a_search()
        goes_on = not trainer.is_global_zero
        with session.new_checkpoint() if saves else contextlib.nullcontext() as folder:
            if folder:
                self._save(trainer, folder)
            if trainer.is_global_zero:
                with contextlib.suppress(session.TrialStopped):
                    session.report(metrics, checkpoint=folder)
                    goes_on = True
        if not trainer.strategy.broadcast(goes_on):
            raise session.TrialStopped

    def _is_wanted(self, trainer: Any, metrics: dict[str, float]) -> bool:
        return True

    def _save(self, trainer: Any, folder: Any) -> None:
        trainer.save_checkpoint(trainer.strategy.broadcast(str(folder / CHECKPOINT_FILE)))  # every rank must call it


class _HookReporter(Reporter):
    """The hook's reporter. It is no callback, since a program may replace those, or save their names."""

    def __init__(self) -> None:
        super().__init__()
        self._is_first = _fits == 1

    def _is_wanted(self, trainer: Any, metrics: dict[str, float]) -> bool:
        is_wanted = trainer.strategy.broadcast(trainer.is_global_zero and program.is_an_epoch(metrics))
        if not is_wanted:
            program.release_output()
        return is_wanted

    def _save(self, trainer: Any, folder: Any) -> None:
        super()._save(trainer, folder)
        if not self._is_first:
            program.refuse_to_resume()
            program.mark_as_no_start(folder)


class _Listener(Reporter):
    """It only passes the figures on as a logger's, where the hook may not report: the program might do so itself."""

    def _is_wanted(self, trainer: Any, metrics: dict[str, float]) -> bool:
        position = {"epoch": trainer.current_epoch, "step": trainer.global_step}
        if trainer.is_global_zero:
            loggers.copy_figures("Lightning", metrics | position)
        return False


def hook_trainer(module: Any) -> None:
    if not program.is_in_a_trial():
        return
    program.wrap(module.Trainer, "__init__", _with_trial_dir)
    program.wrap(module.Trainer, "fit", _fit)
    program.save_into_trial(module.Trainer, "save_checkpoint")
    program.wrap(importlib.import_module(f"{module.__package__}.call"), "_call_callback_hooks", _around_callbacks)


def _with_trial_dir(original: Any, trainer: Any, *arguments: Any, **options: Any) -> None:
    root = options.get("default_root_dir")
    if not (root and program.is_the_trials(root)):
        options["default_root_dir"] = str(session.trial_dir())
    original(trainer, *arguments, **options)


def _fit(original: Any, trainer: Any, *arguments: Any, **options: Any) -> Any:
    global _fits
    _move_checkpoints(trainer)  # before Lightning looks for "last" there
    is_a_finder = any(getattr(callback, "_early_exit", False) for callback in trainer.callbacks)  # as `lr_find` is
    trainer.tuner_reporter = None if is_a_finder else _Listener()
    if is_a_finder or trainer.num_nodes > 1 or not program.may_report():
        return original(trainer, *arguments, **options)
    _fits += 1
    trainer.tuner_reporter = _HookReporter()  # which goes with the trainer to ranks that are spawned
    call = inspect.signature(original).bind(trainer, *arguments, **options)
    if _fits == 1:
        _resume(call)
        program.begin_training()
    program.hold_output()
    return original(*call.args, **call.kwargs)


def _resume(call: inspect.BoundArguments) -> None:
    if folder := program.checkpoint_to_resume():
        call.arguments["ckpt_path"] = str(folder / CHECKPOINT_FILE)
        if "weights_only" in call.signature.parameters:
            call.arguments["weights_only"] = False  # the program's own hyperparameters may be objects


def _move_checkpoints(trainer: Any) -> None:
    for number, saver in enumerate([] if program.knows_tuner() else trainer.checkpoint_callbacks):
        if not (getattr(saver, "dirpath", None) and program.is_the_trials(saver.dirpath)):
            saver.dirpath = str(session.trial_dir() / f"checkpoints{number or ''}")


def _around_callbacks(original: Any, trainer: Any, hook_name: str, *arguments: Any, **options: Any) -> Any:
    if hook_name == "setup":  # by then the module has added its own callbacks
        _move_checkpoints(trainer)
    result = original(trainer, hook_name, *arguments, **options)
    method = getattr(getattr(trainer, "tuner_reporter", None), hook_name, None)
    if method and options.get("monitoring_callbacks") is not False:  # an epoch's end comes twice
        method(trainer)
    return result
