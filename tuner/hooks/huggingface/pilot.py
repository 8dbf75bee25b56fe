"""Turn a Trainer's run into a pilot: as many passes over a share of its rows, saving nothing."""

from __future__ import annotations

import functools
import math
from typing import Any

from ... import session
from .. import digests, pilot, program
from . import arguments
from .reporter import unheard
from .sets import DevSets, scores_on, some_rows

# Trackers would list a pilot as a run, and early stopping insists on the evaluations that a pilot does not make.
_NOT_FOR_A_PILOT = ("transformers.integrations", "EarlyStoppingCallback")


class Pilot:
    """The callback of a pilot. Making it shrinks the Trainer's run."""

    def __init__(self, trainer: Any, dev_sets: DevSets) -> None:
        self._trainer = trainer
        self._dev = _smaller_dev_set(dev_sets)
        self._pace, passes = _shrink(trainer)
        self._evaluations = min(program.brief().max_epochs, passes)
        _do_only_the_training(trainer)

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._pace.begin_step()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        step, updates = state.global_step, self._pace.updates
        self._pace.end_step(step, [self._trainer.lr_scheduler])
        due_by_now = step * self._evaluations // updates
        due_before = (step - 1) * self._evaluations // updates
        if due_by_now == due_before:
            return
        with unheard(self._trainer):
            scores = scores_on(self._trainer, self._dev)
        if args.process_index == 0:
            program.report(scores | self._pace.figures(step), None, "own")

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        raise session.TrialStopped  # what the program does next is for a real model


def _shrink(trainer: Any) -> tuple[pilot.Pace, int]:
    """Give the Trainer fewer rows and updates, but the whole run's scheduler. Return the pace and the passes."""
    args, data = trainer.args, trainer.train_dataset
    if rows := digests.length_of(data):
        whole_pass = _updates_in_a_pass(trainer)
        wanted = round(rows * pilot.updates_a_pass(whole_pass) / whole_pass)
        trainer.train_dataset = some_rows(data, wanted)
        own_pass = _updates_in_a_pass(trainer)
    else:
        batch = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        whole_pass = math.ceil(pilot.count_stream(data, args.max_steps * batch) / batch)
        own_pass = pilot.updates_a_pass(whole_pass)
        trainer.train_dataset = some_rows(data, own_pass * batch)
    whole_run = args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs * whole_pass)
    pace = pilot.Pace(whole_run, whole_pass, own_pass)
    args.max_steps = pace.updates
    for name in ("create_scheduler", "create_optimizer_and_scheduler"):
        setattr(trainer, name, functools.partial(_for_updates, whole_run, getattr(trainer, name)))
    return pace, math.ceil(whole_run / whole_pass)


def _for_updates(updates: int, create: Any, num_training_steps: int, *rest: Any, **options: Any) -> Any:
    return create(updates, *rest, **options)


def _updates_in_a_pass(trainer: Any) -> int:
    return math.ceil(len(trainer.get_train_dataloader()) / trainer.args.gradient_accumulation_steps)


def _smaller_dev_set(dev_sets: DevSets) -> Any:
    """Return a share of the dev set. Of several, it is the one that the metric names, or else the first."""
    metric = program.brief().metrics[0]
    sets = dev_sets.held_out
    if not sets:
        raise session.TrialStopped
    dev = next((data for name, data in sets.items() if f"_{name}_" in metric), next(iter(sets.values())))
    rows = digests.length_of(dev) or 0
    return some_rows(dev, max(pilot.FEWEST_DEV_ROWS, round(rows * program.brief().pilot_share)))


def _do_only_the_training(trainer: Any) -> None:
    args = trainer.args
    arguments.set_eval_strategy(args, "no")
    args.save_strategy = type(args.save_strategy)("no")
    args.load_best_model_at_end = False
    args.eval_on_start = False
    if program.brief().is_scored_by_loss:
        trainer.compute_metrics = None
        args.prediction_loss_only = True
        args.predict_with_generate = False
    handler = trainer.callback_handler
    handler.callbacks = [callback for callback in handler.callbacks if not _is_unwanted(callback)]


def _is_unwanted(callback: Any) -> bool:
    names = [name for base in type(callback).__mro__ for name in (base.__module__, base.__name__)]
    return any(name.startswith(_NOT_FOR_A_PILOT) for name in names)
