"""Make a whole trial of a program on the Trainer that knows nothing of tuner."""

from __future__ import annotations

import itertools
from typing import Any

from ... import session
from .. import hub, program, resuming
from ..files import paths
from . import arguments
from .hook_reporter import HookReporter
from .past_run import PastRunScorer
from .pilot import Pilot
from .schedule import Schedule
from .sets import DevSets
from .teller import Teller


def hook_arguments(module: Any) -> None:
    """Change the arguments as they are made, since scripts use them before they make a Trainer."""

    def set_up(original: Any, args: Any) -> None:
        _move_output(args)
        if hasattr(args, "overwrite_output_dir") and program.may_report():
            args.overwrite_output_dir = True  # or transformers 4's scripts refuse the folder of a paused trial
        if (seed := program.brief().fresh_seed) is not None:
            args.seed = seed
            args.data_seed = None if args.data_seed is None else seed
        original(args)

    program.wrap(module.TrainingArguments, "__post_init__", set_up)


def hook_trainer(module: Any) -> None:
    numbers = itertools.count()

    def add(trainer: Any, kind: type, *given: Any) -> Any:
        callback = type(f"Tuner{kind.__name__}", (kind, module.TrainerCallback), {})(*given)
        callbacks = trainer.callback_handler.callbacks
        callbacks[:] = [*(other for other in callbacks if not isinstance(other, kind)), callback]
        return callback

    def train(original: Any, trainer: Any, resume_from_checkpoint: Any = None, *rest: Any, **options: Any) -> Any:
        number = next(numbers)
        _move_output(trainer.args)  # again, as the script may have set it since
        trainer.args.hub_token = None  # which `training_args.bin` would hold
        dev_sets = _dev_sets_of(trainer)
        if program.brief().pilot_share < 1:
            add(trainer, Pilot, trainer, dev_sets)
            program.hold_output()
            return original(trainer, None, *rest, **options)
        schedule = Schedule(trainer.args)
        teller = add(trainer, Teller, trainer, number, schedule, dev_sets)
        start = _start_of(trainer.args, resume_from_checkpoint, is_first=number == 0)
        if program.checks_resumes() or program.brief().is_a_check:
            reporter = add(
                trainer, PastRunScorer if program.brief().is_a_check else HookReporter, number == 0, schedule, teller
            )
            reporter.attach(trainer, start, options.get("ignore_keys_for_eval"), dev_sets)
        return original(trainer, start, *rest, **options)

    program.wrap(module.Trainer, "train", train)
    hub.keep_off_the_hub(module.Trainer)


def _move_output(args: Any) -> None:
    asked = args.output_dir or arguments.USUAL_OUTPUT_DIR
    arguments.use_trial_dir(args)
    paths.replace_output(asked, args.output_dir)


def _dev_sets_of(trainer: Any) -> DevSets:
    dev_sets = DevSets(trainer)
    if not (program.may_report() and dev_sets.are_training_data):
        return dev_sets
    if program.brief().may_hold_out and dev_sets.hold_out():
        return DevSets(trainer, is_taken_from_training=True)
    if not program.brief().trusts_dev_set:
        program.refuse(program.SCORES_THE_TRAINING_SET)
    dev_sets.found["seen"].clear()
    return dev_sets


def _start_of(args: Any, asked: Any, is_first: bool) -> str | None:
    """Return the checkpoint to resume from, which is always one that this trial has saved."""
    if is_first and program.checks_resumes() and (asked or program.may_report()):
        if asked and asked is not True:
            paths.own_checkpoint(asked)
        return _latest_start(args)
    if asked is True:
        asked = arguments.last_checkpoint_in(args.output_dir)
    return paths.own_checkpoint(asked) if asked else None


def _latest_start(args: Any) -> str | None:
    """Return the search's checkpoint, or a later one that the Trainer saved before a kill and its next evaluation."""
    start = session.last_checkpoint()
    reported = resuming.load(start, args.process_index) if start else {"epochs": 0, "step": 0}
    if reported is None:
        session.start_over()
    for folder in arguments.checkpoints_in(args.output_dir):
        snapshots = [resuming.load(folder, rank) or {} for rank in range(args.world_size)]
        if all(one.get("epochs") == reported["epochs"] and one["step"] > reported["step"] for one in snapshots):
            return str(folder)
    return str(start) if start else None
