"""The reporter of an unchanged program, which also adds evaluations, and folds them into `max_epochs` epochs."""

from __future__ import annotations

import contextlib
import copy
import re
import sys
from typing import Any

from ... import session
from .. import program, resuming
from . import arguments
from .reporter import Evaluation, Reporter, as_on_first_rank, unheard
from .schedule import Draws, Schedule
from .teller import Teller


class HookReporter(Reporter):
    """A reporter that reports only if the Trainer's evaluations hold the search's metric."""

    def __init__(self, is_first: bool, schedule: Schedule, teller: Teller) -> None:
        self._is_first = is_first
        self._schedule = schedule
        self._teller = teller
        self._is_read_from_output = not program.may_report()
        self._evaluations = 0
        self._origin = "own"
        self._best: Evaluation | None = None
        """The best evaluation of the epoch that is under way."""
        self._drafts = contextlib.ExitStack()

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        super().on_train_begin(args, state, control)
        self._draws = Draws(args, has_drawn=bool(self._resumed and self._resumed["draws"]))
        self._is_catching_up = self._epochs > 0 and not self._ends_the_last_epoch(state.global_step)
        """Whether it has resumed from inside an epoch that is reported, whose later evaluations come again."""
        if self._schedule.count and program.may_report():
            program.hold_output()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        super().on_train_end(args, state, control)
        self._send_best()
        if args.process_index == 0:
            self._tell_last_model(args, state)
        if program.may_report():
            program.hold_output()

    def _tell_last_model(self, args: Any, state: Any) -> None:
        """Leave word of which step's model the program has from here on, and so may merge and save."""
        best = state.best_model_checkpoint if args.load_best_model_at_end else None
        step = best.rpartition("-")[2] if best else state.global_step
        (session.trial_dir() / session.LAST_MODEL_FILE).write_text(str(step) if self._is_first else "")

    def _is_asked_for_perplexity(self) -> bool:
        return any(re.search("perplexity|ppl", name.lower()) for name in program.brief().metrics)

    # Our own evaluations

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not self._resumed:
            self._draws.begin_pass()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._draws.check()
        if self._has_ended:  # a Trainer that resumes at its last step may make one more
            control.should_training_stop = True
        elif self._is_read_from_output and self._schedule.added_every:
            # Every evaluation is then an epoch, so there must be just `max_epochs` of them.
            arguments.set_eval_strategy(args, "no")
            due = (self._evaluations + 1) * state.max_steps
            control.should_evaluate = state.global_step * program.brief().max_epochs >= due
        elif self._schedule.adds_one_at(state.global_step) and not _is_about_to_evaluate(args, state, control):
            self._add_evaluation(control)

    def _add_evaluation(self, control: Any) -> None:
        """Evaluate so that the training cannot tell: its random numbers, callbacks and history stay as they are."""
        history = self._trainer.state.log_history
        before, length = copy.copy(control), len(history)
        self._origin = "added" if self._can_be_exported() else "probe"
        with resuming.leaving_no_trace(self._callbacks()):
            self._evaluate_dev()
        self._origin = "own"
        del history[length:]
        vars(control).update(vars(before), should_save=before.should_save or self._is_own_save)
        self._draws.expect_none()

    def _can_be_exported(self) -> bool:
        """Whether the user's file can be made to evaluate at this step, and still be the same training.

        A script is given only its new values, and a dev set that trials have held out is not in the user's run.
        """
        trainer = self._trainer
        deaf = sys.modules["transformers.trainer_callback"].TrainerCallback.on_evaluate
        is_heard = any(getattr(type(callback), "on_evaluate", deaf) is not deaf for callback in self._callbacks())
        has_plateau = trainer.args.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy")
        is_last = trainer.state.global_step >= trainer.state.max_steps
        is_ours_alone = program.brief().is_a_script or self._dev_sets.taken_from_training
        return is_last or not (self._draws.matter or is_heard or has_plateau or is_ours_alone)

    # The program's evaluations

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **kwargs: Any) -> None:
        if not program.may_report():
            return
        self._draws.expect_none()
        if self._dev_sets.take_news():
            self._teller.tell()
        if not self._is_on_dev and not self._dev_sets.fingerprints:
            self._cost_of(self._figures(metrics))  # so that the training set's score is not read from the output
        elif self._is_training:
            was_pending = self._pending is not None
            super().on_evaluate(args, state, control, metrics)
            if self._pending is not None and not was_pending:
                self._evaluations += 1
        elif not self._epochs:
            self._report_only_evaluation(metrics)

    def _report_only_evaluation(self, metrics: Any) -> None:
        """Report the dev set's score after training, for a program that made no evaluation before."""
        if not self._is_on_dev and self._trainer.eval_dataset is None:
            return
        if not self._is_on_dev:
            with resuming.leaving_no_trace([]), unheard(self._trainer):
                metrics = self._evaluate_dev()
        evaluation = Evaluation(self._trainer.state.global_step, self._figures(metrics))
        if self._cost_of(evaluation.figures) is None:
            return
        evaluation.checkpoint = session.trial_dir() / "evaluated"
        self._trainer.save_model(str(evaluation.checkpoint))
        resuming.forbid(evaluation.checkpoint)
        self._is_own_save = True
        super()._take(evaluation)

    def _cost_of(self, figures: dict[str, float]) -> float | None:
        args = self._trainer.args
        return as_on_first_rank(args, program.cost_of(figures) if args.process_index == 0 else None)

    # From evaluations to epochs

    def _needs_a_checkpoint(self, evaluation: Evaluation) -> bool:
        evaluation.origin = self._origin
        evaluation.cost = self._cost_of(evaluation.figures)
        return self._is_new_best(evaluation)

    def _is_new_best(self, evaluation: Evaluation) -> bool:
        if evaluation.cost is None or self._is_catching_up:
            return False
        return self._best is None or evaluation.rank < self._best.rank

    def _ends_the_last_epoch(self, step: int) -> bool:
        return self._schedule.ends_an_epoch(step, self._epochs - 1)

    def _facts_with(self, evaluation: Evaluation | None) -> dict[str, Any]:
        has_begun_an_epoch = self._best is not None or (evaluation is not None and self._is_new_best(evaluation))
        return {"epochs": self._epochs + has_begun_an_epoch, "draws": self._draws.matter}

    def _has_updates_to_come(self) -> bool:
        state = self._trainer.state
        return self._is_first and state.global_step < state.max_steps

    def _may_resume(self, epochs: int, has_ended: bool) -> bool:
        """Whether the program's first training can go on from here. After its end, only if no score is to come."""
        return self._is_first and (not has_ended or epochs >= program.brief().max_epochs)

    def _take(self, evaluation: Evaluation) -> None:
        if evaluation.cost is None:
            if not self._epochs and not self._best:
                self._is_read_from_output = True
                program.release_output()
        elif self._is_catching_up:
            self._is_catching_up = not self._ends_the_last_epoch(evaluation.step)
        else:
            if self._is_new_best(evaluation):
                self._drafts.close()
                self._keep_checkpoint(evaluation, self._drafts)
                self._best = evaluation
            if self._schedule.ends_an_epoch(evaluation.step, self._epochs):
                self._send_best()

    def _send_best(self) -> None:
        best, self._best = self._best, None
        with self._drafts:
            if best:
                self._send(best)

    def _report(self, evaluation: Evaluation) -> None:
        program.report(evaluation.figures, evaluation.checkpoint, evaluation.origin)


def _is_about_to_evaluate(args: Any, state: Any, control: Any) -> bool:
    ends_a_pass = float(state.epoch).is_integer() or control.should_training_stop
    is_due_by_pass = arguments.eval_strategy(args) == "epoch" and (args.eval_delay or 0) <= state.epoch
    return control.should_evaluate or (ends_a_pass and is_due_by_pass)
