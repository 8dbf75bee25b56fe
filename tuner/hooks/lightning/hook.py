"""Make a whole trial of a Lightning program that knows nothing of tuner."""

from __future__ import annotations

import contextlib
import copy
import importlib
import inspect
import itertools
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

from ... import session
from .. import digests, findings, loggers, program, resuming, side_runs
from ..files import paths
from ..values import RATE
from .pilot import Pilot
from .probe import Probe
from .reporter import CHECKPOINT_FILE, Reporter, updates_in_all, watch_loaders
from .sets import see_to_dev_set
from .teller import Teller
from .values import Setter, set_on_trainer

_numbers = itertools.count()
_trainers = itertools.count()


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

    def on_train_end(self, trainer: Any, *_: Any) -> None:
        super().on_train_end(trainer)
        trainer.tuner_last_weights = _digest_of(trainer) if self._is_first else None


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
    program.wrap(module.Trainer, "__init__", _make)
    program.wrap(module.Trainer, "fit", _fit)
    program.wrap(module.Trainer, "save_checkpoint", _save_checkpoint)
    calls = importlib.import_module(f"{module.__package__}.call")
    program.wrap(calls, "_call_callback_hooks", _around_callbacks)
    program.wrap(calls, "_call_setup_hook", _set_up)
    # Whichever comes first. A module may make its loader only once it has its optimizer, or ask for it sooner.
    loops = importlib.import_module(f"{module.__package__.removesuffix('.trainer')}.loops.fit_loop")
    program.wrap(loops._FitLoop, "setup_data", lambda original, loop: _with_dev_set(original, loop, loop.trainer))
    program.wrap(module.Trainer, "_run_stage", lambda original, trainer: _with_dev_set(original, trainer, trainer))
    watch_loaders(module.__package__.removesuffix(".trainer"))


def _make(original: Any, trainer: Any, *arguments: Any, **options: Any) -> None:
    root = options.get("default_root_dir")
    if root:
        paths.replace_output(root, session.trial_dir())
    else:
        paths.earlier_outputs.extend(os.path.realpath(name) for name in ("lightning_logs", "checkpoints"))
    if not (root and program.is_the_trials(root)):
        options["default_root_dir"] = str(session.trial_dir())
    set_on_trainer(options, original, is_first=next(_trainers) == 0)
    original(trainer, *arguments, **options)


def _fit(original: Any, trainer: Any, *arguments: Any, **options: Any) -> Any:
    _move_checkpoints(trainer)  # before Lightning looks for "last" there
    if any(getattr(callback, "_early_exit", False) for callback in trainer.callbacks):  # as in `lr_find`
        trainer.tuner_listeners = []
        findings.is_on_a_trainer = True
        return original(trainer, *arguments, **options)
    number = next(_numbers)
    program.check_training(number, "Trainer")
    call = inspect.signature(original).bind(trainer, *arguments, **options)
    if program.brief().is_a_probe:
        trainer.tuner_listeners = [Probe()]
        call.arguments["ckpt_path"] = None
        return original(*call.args, **call.kwargs)
    if program.brief().is_a_check:  # of a past run of the Hugging Face Trainer, which this program is not on
        raise session.TrialStopped
    if program.brief().pilot_share < 1:
        _pilots(original, call)
    reports = trainer.num_nodes == 1 and program.may_report()
    # These go with the trainer to ranks that are spawned.
    reporter = _HookReporter(number == 0) if reports else _Listener()
    trainer.tuner_listeners = [Setter(number == 0), Teller(number), reporter]
    asked = call.arguments.get("ckpt_path")
    if asked not in (None, "last", "best", "hpc"):
        call.arguments["ckpt_path"] = _own_checkpoint(trainer, asked)
    if reports and number == 0:
        _resume(call)
        program.begin_training()
    if reports:
        program.hold_output()
    return original(*call.args, **call.kwargs)


def _save_checkpoint(original: Any, trainer: Any, filepath: Any, *arguments: Any, **options: Any) -> None:
    """List a save that follows the training and has its weights, which the search then need not keep."""
    original(trainer, filepath, *arguments, **options)
    last_weights = getattr(trainer, "tuner_last_weights", None)
    if last_weights and trainer.is_global_zero and last_weights == _digest_of(trainer):
        with (session.trial_dir() / session.SECOND_COPIES_FILE).open("a") as file:
            print(paths.view.find(os.path.realpath(filepath)), file=file)


def _digest_of(trainer: Any) -> str:
    return digests.of_tensors(trainer.lightning_module.parameters())


def _pilots(fit: Any, call: inspect.BoundArguments) -> NoReturn:
    """Make a pilot of the training, and then each further one that the worker has for this process."""
    trainer, module = call.args[:2]
    call.arguments["ckpt_path"] = None
    start = None
    own_hparams = dict(module.hparams)
    # Any program but a script works its rate out by itself.
    if program.brief().is_a_script and trainer.world_size == 1 and side_runs.is_small_enough([module]):
        with contextlib.suppress(Exception):  # a callback or a logger may hold what cannot be copied
            copy.deepcopy(trainer, {id(module): module})
            # The module and the data module, whose `setup` comes again with each fit.
            holders = [given for given in call.arguments.values() if hasattr(given, "prepare_data")]
            start = side_runs.Start([module], holders, [module])

    def run() -> None:
        own = copy.deepcopy(trainer, {id(module): module}) if start else trainer  # a Trainer fits only once
        module.hparams.update(own_hparams)
        with contextlib.closing(Pilot()) as pilot:
            own.tuner_listeners = [Setter(is_first=True), pilot]
            program.hold_output()
            fit(own, *call.args[1:], **call.kwargs)

    side_runs.run_each(run, start, [RATE], takes_seeds=True)


def _is_a_scripts_fit(trainer: Any) -> bool:
    return program.brief().is_a_script and trainer.state.fn == "fit" and bool(getattr(trainer, "tuner_listeners", None))


def _with_dev_set(original: Any, owner: Any, trainer: Any) -> Any:
    if _is_a_scripts_fit(trainer) and program.may_report() and not hasattr(trainer, "tuner_held_out"):
        trainer.tuner_held_out = 0
        see_to_dev_set(trainer)
    return original(owner)


def _set_up(original: Any, trainer: Any) -> None:
    """Give a script confirmation's seed, once it has made its splits."""
    original(trainer)
    brief = program.brief()
    if _is_a_scripts_fit(trainer) and brief.fresh_seed is not None:
        package = sys.modules[original.__module__.removesuffix(".trainer.call")]
        package.seed_everything(brief.fresh_seed, workers=os.environ.get("PL_SEED_WORKERS") == "1")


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
    if program.knows_tuner():
        return
    for number, saver in enumerate(trainer.checkpoint_callbacks):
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
