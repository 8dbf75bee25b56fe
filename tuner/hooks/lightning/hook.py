"""Make a whole trial of a Lightning program that knows nothing of tuner."""

from __future__ import annotations

import importlib
import inspect
import itertools
import os
from pathlib import Path
from typing import Any

from ... import session
from .. import loggers, program, resuming
from ..files import paths
from .pilot import Pilot
from .reporter import CHECKPOINT_FILE, Reporter, updates_in_all, watch_loaders
from .teller import Teller

_numbers = itertools.count()


class _HookReporter(Reporter):
    """The hook's reporter. It is no callback, since a program may replace those, or save their names."""

    def __init__(self, is_first: bool) -> None:
        super().__init__()
        self._is_first = is_first

    def _is_wanted(self, trainer: Any, metrics: dict[str, float]) -> bool:
        is_wanted = trainer.strategy.broadcast(trainer.is_global_zero and program.cost_of(metrics) is not None)
        if not is_wanted:
            program.release_output()
        return is_wanted

    def _position(self, trainer: Any) -> dict[str, float]:
        is_comparable = self._is_first and trainer.lightning_module.automatic_optimization  # else it counts each step
        total = updates_in_all(trainer) if is_comparable else None
        return {"step": trainer.global_step, "total_steps": total} if total else {}

    def _save(self, trainer: Any, folder: Path) -> None:
        super()._save(trainer, folder)
        if not self._is_first:
            resuming.forbid(folder)


class _Listener(Reporter):
    """A reporter that only passes the figures on as a logger's, since the program might report by itself."""

    def on_train_start(self, trainer: Any, *_: Any) -> None:
        self._reported_step = trainer.global_step

    def on_train_end(self, trainer: Any, *_: Any) -> None:
        pass

    def _is_wanted(self, trainer: Any, metrics: dict[str, float]) -> bool:
        position = {"epoch": trainer.current_epoch, "step": trainer.global_step}
        if trainer.is_global_zero:
            loggers.copy_figures("Lightning", metrics | position)
        return False


def hook_trainer(module: Any) -> None:
    program.wrap(module.Trainer, "__init__", _with_trial_dir)
    program.wrap(module.Trainer, "fit", _fit)
    program.wrap(importlib.import_module(f"{module.__package__}.call"), "_call_callback_hooks", _around_callbacks)
    watch_loaders(module.__package__.removesuffix(".trainer"))


def _with_trial_dir(original: Any, trainer: Any, *arguments: Any, **options: Any) -> None:
    root = options.get("default_root_dir")
    if root:
        paths.replace_output(root, session.trial_dir())
    else:
        paths.earlier_outputs.extend(os.path.realpath(name) for name in ("lightning_logs", "checkpoints"))
    if not (root and program.is_the_trials(root)):
        options["default_root_dir"] = str(session.trial_dir())
    original(trainer, *arguments, **options)


def _fit(original: Any, trainer: Any, *arguments: Any, **options: Any) -> Any:
    _move_checkpoints(trainer)  # before Lightning looks for "last" there
    if any(getattr(callback, "_early_exit", False) for callback in trainer.callbacks):  # as in `lr_find`
        trainer.tuner_listeners = []
        return original(trainer, *arguments, **options)
    number = next(_numbers)
    if program.brief().is_a_check:  # of a past run of the Hugging Face Trainer, which this program is not on
        raise session.TrialStopped
    if program.brief().pilot_share < 1:
        trainer.tuner_listeners = [Pilot()]
        program.hold_output()
        return original(trainer, *arguments, **options)
    reports = trainer.num_nodes == 1 and program.may_report()
    # These go with the trainer to ranks that are spawned.
    trainer.tuner_listeners = [Teller(number), _HookReporter(number == 0) if reports else _Listener()]
    call = inspect.signature(original).bind(trainer, *arguments, **options)
    asked = call.arguments.get("ckpt_path")
    if asked not in (None, "last", "best", "hpc"):
        call.arguments["ckpt_path"] = _own_checkpoint(trainer, asked)
    if reports and number == 0:
        _resume(call)
        program.begin_training()
    if reports:
        program.hold_output()
    return original(*call.args, **call.kwargs)


def _own_checkpoint(trainer: Any, asked: Any) -> str | None:
    for logger in trainer.loggers:
        if logger.save_dir:
            paths.earlier_outputs.append(os.path.realpath(os.path.join(logger.save_dir, logger.name or "")))
    return paths.own_checkpoint(asked)


def _resume(call: inspect.BoundArguments) -> None:
    """Resume from the search's checkpoint or from none, as no other has a snapshot to be checked against."""
    folder = session.last_checkpoint()
    if folder and resuming.load(folder, 0) is None:
        session.start_over()
    call.arguments["ckpt_path"] = folder and str(folder / CHECKPOINT_FILE)
    if folder and "weights_only" in call.signature.parameters:
        call.arguments["weights_only"] = False  # the program's own hyperparameters may be objects


def _move_checkpoints(trainer: Any) -> None:
    for number, saver in enumerate([] if program.knows_tuner() else trainer.checkpoint_callbacks):
        asked = getattr(saver, "dirpath", None)
        if not (asked and program.is_the_trials(asked)):
            saver.dirpath = str(session.trial_dir() / f"checkpoints{number or ''}")
        if asked:
            paths.replace_output(asked, saver.dirpath)


def _around_callbacks(original: Any, trainer: Any, hook_name: str, *arguments: Any, **options: Any) -> Any:
    if hook_name == "setup":  # by then the module has added its own callbacks
        _move_checkpoints(trainer)
    result = original(trainer, hook_name, *arguments, **options)
    if options.get("monitoring_callbacks") is not False:  # an epoch's end comes twice
        for listener in getattr(trainer, "tuner_listeners", []):
            if method := getattr(listener, hook_name, None):
                method(trainer, trainer.lightning_module, *arguments)
    return result
