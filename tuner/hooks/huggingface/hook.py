"""Make a whole trial of a program on the Trainer that knows nothing of tuner."""

from __future__ import annotations

import copy
import inspect
import itertools
import sys
from typing import Any, NoReturn

from ... import session
from .. import hub, program, resuming, setup, side_runs
from ..files import paths
from ..values import is_same
from . import arguments, schedule, values
from .hook_reporter import HookReporter
from .past_run import PastRunScorer
from .pilot import Pilot
from .probe import Probe
from .sets import DevSets, fit_dev_batch
from .teller import Teller, own_parts

_asked_outputs: dict[str, str] = {}
"""For each folder of the trial's, the output folder that it replaces."""
_seeds_of_weights: set[int] = set()
"""The seeds that torch had when each Trainer was made, and so when its model was."""


def hook_arguments(module: Any) -> None:
    """Change the arguments as they are made, since scripts use them before they make a Trainer."""
    numbers = itertools.count()

    def set_up(original: Any, args: Any) -> None:
        _move_output(args)
        if hasattr(args, "overwrite_output_dir") and program.may_report():
            args.overwrite_output_dir = True  # or transformers 4's scripts refuse the folder of a paused trial
        if program.brief().is_a_probe:
            args.report_to = "none"
        _set_seed(args)
        values.set_as_made(args, is_first=next(numbers) == 0)
        schedule.turn_on_evaluations(args)
        original(args)

    program.wrap(module.TrainingArguments, "__post_init__", set_up)


def hook_trainer(module: Any) -> None:
    numbers = itertools.count()

    def make(original: Any, *given: Any, **options: Any) -> None:
        _seeds_of_weights.add(setup.torch_seed())
        # Not by `bind`: version 4 takes a `tokenizer` that its signature lacks.
        call = dict(zip(inspect.signature(original).parameters, given)) | options
        with schedule.until_it_has_a_dev_set(call.get("args") if call.get("eval_dataset") is None else None):
            original(*given, **options)

    def train(original: Any, trainer: Any, resume_from_checkpoint: Any = None, *rest: Any, **options: Any) -> Any:
        number = next(numbers)
        program.check_training(number, type(trainer).__name__)
        _move_output(trainer.args)  # again, as the script may have set it since
        trainer.args.hub_token = None  # which `training_args.bin` would hold
        values.set_before_training(trainer, is_first=number == 0)
        dev_sets = _dev_sets_of(trainer, is_first=number == 0)
        fit_dev_batch(trainer)
        ignore_keys = options.get("ignore_keys_for_eval")
        brief = program.brief()
        if brief.is_a_probe:
            _add(trainer, Probe, trainer, schedule.Schedule(trainer.args), dev_sets, _asked_for(trainer.args))
            return original(trainer, None, *rest, **options)
        if brief.is_a_side_run:
            _side_runs(trainer, dev_sets, ignore_keys, lambda: original(trainer, None, *rest, **options))
        start = _start_of(trainer.args, resume_from_checkpoint, is_first=number == 0)
        _follow(trainer, HookReporter if program.checks_resumes() else None, number, dev_sets, start, ignore_keys)
        return original(trainer, start, *rest, **options)

    program.wrap(module.Trainer, "__init__", make)
    program.wrap(module.Trainer, "train", train)
    hub.keep_off_the_hub(module.Trainer)


def _add(trainer: Any, kind: type, *given: Any) -> Any:
    base = sys.modules["transformers.trainer_callback"].TrainerCallback
    callback = type(f"Tuner{kind.__name__}", (kind, base), {})(*given)
    others = [other for other in trainer.callback_handler.callbacks if not isinstance(other, kind)]
    trainer.callback_handler.callbacks = [*others, callback]
    return callback


def _follow(trainer: Any, reporter: type | None, number: int, dev_sets: DevSets, start: Any, ignore_keys: Any) -> None:
    """Have the Trainer tell its setup, and report through a callback of this class."""
    evaluations = schedule.Schedule(trainer.args)
    teller = _add(trainer, Teller, trainer, number, evaluations, dev_sets)
    if reporter:
        _add(trainer, reporter, number == 0, evaluations, teller).attach(trainer, start, ignore_keys, dev_sets)


def _side_runs(trainer: Any, dev_sets: DevSets, ignore_keys: Any, train: Any) -> NoReturn:
    """Make a pilot or a check of the training, and then each further one that the worker has for this process."""
    first = program.brief()

    def run() -> None:
        trainer.state, trainer.control = copy.deepcopy((trainer.state, trainer.control))
        if program.brief().fresh_seed != first.fresh_seed:
            _set_seed(trainer.args)
            sys.modules["transformers.trainer_utils"].set_seed(trainer.args.seed)
        if program.brief().is_reused:
            values.set_before_training(trainer, is_first=True)
        if program.brief().is_a_check:
            _follow(trainer, PastRunScorer, 0, dev_sets, None, ignore_keys)
        else:
            _add(trainer, Pilot, trainer, dev_sets)
            program.hold_output()
        try:
            train()
        finally:
            if noise := getattr(trainer, "neftune_hook_handle", None):  # which only a whole training takes off
                noise.remove()

    takes_seeds = first.is_a_script and trainer.args.seed not in _seeds_of_weights
    side_runs.run_each(run, _start_to_come_back_to(trainer), _names_to_vary(trainer), takes_seeds)


def _names_to_vary(trainer: Any) -> list[str]:
    """Return the values that the hook can change for a further side run, just as a new start would.

    It cannot if the program works them out, or has an optimizer or a schedule that may go by its own flags.
    """
    brief = program.brief()
    is_users_class = paths.in_view(getattr(inspect.getmodule(trainer), "__file__", None)) is not None
    if not brief.is_a_script and is_users_class and own_parts(trainer):
        return []
    sent = [name for name in values.READ_AS_IT_TRAINS if name in brief.values]
    return [name for name in sent if is_same(values.value_of(trainer, name), brief.values[name])]


def _start_to_come_back_to(trainer: Any) -> side_runs.Start | None:
    is_plain = trainer.args.world_size == 1 and not (trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled)
    has_own_parts = trainer.optimizer is not None or trainer.lr_scheduler is not None
    modules = {one for one in vars(trainer).values() if isinstance(one, sys.modules["torch"].nn.Module)}
    if not is_plain or has_own_parts or not side_runs.is_small_enough(modules):
        return None
    handler = trainer.callback_handler
    holders = [trainer, trainer.args, handler, trainer.accelerator.scaler]
    return side_runs.Start(list(modules), holders, list(handler.callbacks))


def _set_seed(args: Any) -> None:
    if (seed := program.brief().fresh_seed) is not None:
        args.seed = seed
        args.data_seed = None if args.data_seed is None else seed


def _move_output(args: Any) -> None:
    asked = args.output_dir or arguments.USUAL_OUTPUT_DIR
    arguments.use_trial_dir(args)
    paths.replace_output(asked, args.output_dir)
    if not program.is_the_trials(asked):
        _asked_outputs[args.output_dir] = asked


def _asked_for(args: Any) -> str:
    return _asked_outputs.get(args.output_dir, args.output_dir)


def _dev_sets_of(trainer: Any, is_first: bool) -> DevSets:
    dev_sets = DevSets(trainer)
    lacks_one = schedule.must_evaluate(trainer.args) and is_first and trainer.eval_dataset is None
    if not (program.may_report() and (lacks_one or dev_sets.are_training_data)):
        return dev_sets
    if program.brief().may_hold_out and (rows := dev_sets.hold_out()):
        return DevSets(trainer, taken_from_training=rows)
    if lacks_one:
        program.refuse(program.CANNOT_HOLD_OUT)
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
