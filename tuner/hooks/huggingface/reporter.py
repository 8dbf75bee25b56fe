"""The callback that reports a Trainer's evaluations, each with a checkpoint that resumes the very same training."""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ... import session
from ...errors import first_line, is_disk_full
from .. import program, resuming
from . import arguments
from .sets import DevSets

_WORST_LOSS = 300
_OPTIMIZER_FILE = "optimizer.pt"
# These packages' callbacks keep what belongs to their process, such as a tracker's run or a progress bar.
_NO_PART_OF_IT = ("transformers.integrations", "transformers.utils", __package__)


@dataclass
class Evaluation:
    step: int
    figures: dict[str, float]
    origin: str = "own"
    """Whose it is, as `Reported.origin` has it."""
    cost: float | None = None
    checkpoint: Path | None = None

    @property
    def rank(self) -> tuple[bool, float | None]:
        return self.origin == "probe", self.cost


class Reporter:
    """A Trainer's callback that reports each evaluation of the dev set during training, with that step's checkpoint.

    A report waits for the next batch, which the checkpoint's snapshot needs, or for the end of the training.
    """

    _is_training = False
    _is_on_dev = True

    def attach(self, trainer: Any, start: Any, ignore_keys: Any = None, dev_sets: DevSets | None = None) -> None:
        """Begin a call of `Trainer.train`, which resumes from the checkpoint `start` if there is one."""
        methods = (trainer.evaluate, trainer.training_step, trainer._save_checkpoint)
        evaluate, training_step, save = vars(trainer).setdefault("unwrapped", methods)
        trainer._save_checkpoint = functools.partial(self._save, save)
        trainer.evaluate = functools.partial(self._evaluate, evaluate)
        trainer.training_step = functools.partial(self._train_on, training_step)
        self._evaluate_dev = functools.partial(trainer.evaluate, ignore_keys=ignore_keys)
        self._trainer = trainer
        self._dev_sets = dev_sets or DevSets(trainer)
        self._pending: Evaluation | None = None
        self._saved: Path | None = None
        self._is_own_save = False
        """Whether the Trainer saves this step only because we asked."""
        self._epochs = 0
        self._rate: float | None = None
        self._norm: dict[str, float] = {}
        self._before_evaluating: dict[str, Any] = {}
        self._resumed = self._snapshot_of(start) if start and session.is_in_a_search() else None
        self._has_ended = bool(self._resumed and "facts" not in self._resumed)

    def _snapshot_of(self, start: Any) -> resuming.Snapshot | None:
        args = self._trainer.args
        args.ignore_data_skip = False
        folder = arguments.last_checkpoint_in(args.output_dir) if start is True else Path(start)
        snapshot = resuming.load(folder, args.process_index) if folder else None
        self._epochs = snapshot["epochs"] if snapshot else 0
        return snapshot

    def _callbacks(self) -> list[Any]:
        """Return the callbacks whose state is part of the training."""
        flow = sys.modules["transformers.trainer_callback"]
        skipped = (flow.ProgressCallback, flow.PrinterCallback, flow.DefaultFlowCallback)
        return [
            callback
            for callback in self._trainer.callback_handler.callbacks
            if not isinstance(callback, skipped)
            and not any(base.__module__.startswith(_NO_PART_OF_IT) for base in type(callback).__mro__)
        ]

    # What the Trainer calls

    def on_init_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if session.is_in_a_search():
            arguments.use_trial_dir(args)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._resumed and self._resumed.get("losses"):
            self._check_score(self._resumed)
        self._is_training = True
        if session.is_in_a_search():
            arguments.use_trial_dir(args)  # a callback that was added later has missed `on_init_end`
            arguments.save_all_at_any_step(self._trainer)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        self._norm.update(session.numbers_in({"grad_norm": (logs or {}).get("grad_norm")}))

    def _evaluate(self, original: Any, *given: Any, **options: Any) -> Any:
        self._is_on_dev = self._dev_sets.counts(given[0] if given else options.get("eval_dataset"))
        if self._pending is None:
            self._before_evaluating = resuming.random_state()
        return original(*given, **options)

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **kwargs: Any) -> None:
        # The others come before the first update, or score the best checkpoint.
        if not (self._is_training and self._is_on_dev) or self._rate is None or self._has_ended:
            return
        self._pending = self._pending or Evaluation(state.global_step, {})
        self._pending.figures.update(self._figures(metrics))
        if self._needs_a_checkpoint(self._pending) and not control.should_save:
            self._is_own_save = not self._folder().exists()
            control.should_save = True

    def _save(self, original: Any, *given: Any, **options: Any) -> None:
        """Save. Where only we have asked, go on without if the model cannot be saved, which may be why it never is."""
        if self._trainer.args.process_index == 0:
            (self._folder() / _OPTIMIZER_FILE).unlink(missing_ok=True)  # an earlier one may be linked to the store
        is_only_ours = self._is_own_save and self._saved is None
        skips_optimizer = is_only_ours and not self._has_updates_to_come()
        try:
            with _without_optimizer(self._trainer) if skips_optimizer else contextlib.nullcontext():
                original(*given, **options)
        except (RuntimeError, ValueError, TypeError) as error:
            if not self._is_own_save or is_disk_full(error) or self._trainer.args.world_size > 1:
                raise
            shutil.rmtree(self._folder(), ignore_errors=True)
            session.note("cannot save", f"The model cannot be saved ({first_line(error):.150}), so trials keep none.")

    def _has_updates_to_come(self) -> bool:
        """Whether a training that resumes from this step may make an update. The user's code may lengthen it."""
        return True

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if session.is_in_a_search():
            self._is_own_save &= self._saved is None  # the Trainer has saved the same step again, for itself
            self._saved = self._folder()

    def _train_on(self, original: Any, model: Any, inputs: Any, *rest: Any, **options: Any) -> Any:
        trainer = self._trainer
        parts = (trainer.model, [trainer.optimizer])
        resumed = None if self._has_ended else self._resumed
        self._resumed = None
        if resumed:
            resuming.restore_and_check(resumed, *parts, self._callbacks(), inputs)
        snapshot = resuming.take(*parts, self._callbacks(), inputs) if self._saved else None
        rate = session.as_number(trainer.optimizer.param_groups[0]["lr"]) or 0.0
        loss = original(model, inputs, *rest, **options)
        if resumed:
            resuming.check_number("the next batch's loss", resumed["loss"], float(loss))
        self._finish_step(snapshot and snapshot | {"loss": float(loss)})
        self._rate = rate
        return loss

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._is_training = False
        self._finish_step(None)

    # Scores

    def _figures(self, metrics: Any) -> dict[str, float]:
        state = self._trainer.state
        scores = session.numbers_in(metrics or {})
        scores.pop("epoch", None)
        if self._has_perplexity() and not any("reward" in key for key in scores):
            for key in [key for key in scores if key.endswith("_loss")]:
                perplexity = math.inf if scores[key] >= _WORST_LOSS else math.exp(scores[key])
                scores.setdefault(f"{key.removesuffix('loss')}perplexity", perplexity)
        steps = {"learning_rate": self._rate, "step": state.global_step, "total_steps": state.max_steps}
        return scores | self._norm | session.numbers_in(steps)

    def _has_perplexity(self) -> bool:
        """Whether the loss is a mean cross-entropy of tokens, as far as the model shows."""
        model = self._trainer.model
        classes = [type(module).__name__ for module in model.modules()]
        if self._trainer.args.label_smoothing_factor or any("CTC" in name for name in classes):
            return False
        generates = getattr(model, "can_generate", lambda: False)()
        return generates or any("MaskedLM" in name for name in classes) or self._is_asked_for_perplexity()

    def _is_asked_for_perplexity(self) -> bool:
        """Whether a model that shows nothing is to have a perplexity."""
        return not hasattr(self._trainer.model, "can_generate")

    def _check_score(self, snapshot: resuming.Snapshot) -> None:
        with resuming.leaving_no_trace([]), unheard(self._trainer):
            resuming.set_random_state(snapshot["before_evaluating"])
            scores = self._evaluate_dev()
        for key in snapshot["losses"].keys() & scores.keys():
            resuming.check_number("the restored model's score", snapshot["losses"][key], scores[key])

    # Checkpoints and reports

    def _folder(self) -> Path:
        return Path(self._trainer.args.output_dir, f"checkpoint-{self._trainer.state.global_step}")

    def _needs_a_checkpoint(self, evaluation: Evaluation) -> bool:
        return session.is_in_a_search()

    def _finish_step(self, snapshot: resuming.Snapshot | None) -> None:
        """Complete the last step's checkpoint, and report its evaluation."""
        evaluation, self._pending = self._pending, None
        saved, self._saved = self._saved, None
        if saved:
            self._seal(saved, snapshot, evaluation)
        if evaluation:
            evaluation.checkpoint = saved if saved and saved.is_dir() else None
            self._take(evaluation)
        self._is_own_save = False

    def _seal(self, checkpoint: Path, snapshot: resuming.Snapshot | None, evaluation: Evaluation | None) -> None:
        """Add what lets the training resume from the checkpoint, or else the mark that it cannot."""
        args = self._trainer.args
        facts = self._facts_with(evaluation) | {"step": self._trainer.state.global_step}
        if not self._may_resume(facts["epochs"], has_ended=snapshot is None) or args.save_only_model:
            resuming.forbid(checkpoint)
            return
        if snapshot and evaluation and self._trainer.eval_dataset is not None:
            losses = {key: value for key, value in evaluation.figures.items() if key.endswith("_loss")}
            facts |= {"losses": losses, "before_evaluating": self._before_evaluating}
        resuming.save((snapshot or {}) | facts, checkpoint, args.process_index)

    def _facts_with(self, evaluation: Evaluation | None) -> dict[str, Any]:
        return {"epochs": self._epochs + bool(evaluation)}

    def _may_resume(self, epochs: int, has_ended: bool) -> bool:
        state = self._trainer.state
        return not has_ended or state.global_step >= state.max_steps

    def _take(self, evaluation: Evaluation) -> None:
        with contextlib.ExitStack() as drafts:
            self._keep_checkpoint(evaluation, drafts)
            self._send(evaluation)

    def _keep_checkpoint(self, evaluation: Evaluation, drafts: contextlib.ExitStack) -> None:
        """Put the checkpoint into a draft of the search's. One that the Trainer has no use for is moved there."""
        args, folder = self._trainer.args, evaluation.checkpoint
        if args.world_size > 1:
            _wait_for_all_ranks(args)  # each saves a part
        if folder is None or args.process_index:
            return
        evaluation.checkpoint = drafts.enter_context(session.new_checkpoint())
        if self._is_own_save and str(folder) != self._trainer.state.best_model_checkpoint:
            for entry in list(folder.iterdir()):
                shutil.move(str(entry), evaluation.checkpoint)
            folder.rmdir()
        else:
            shutil.copytree(folder, evaluation.checkpoint, copy_function=_copy_or_link, dirs_exist_ok=True)

    def _send(self, evaluation: Evaluation) -> None:
        """Report on the first rank. If the search stops the trial, every rank raises."""
        args = self._trainer.args
        self._epochs += 1
        goes_on = args.process_index != 0
        if args.process_index == 0:
            with contextlib.suppress(session.TrialStopped):
                self._report(evaluation)
                goes_on = True
        if not as_on_first_rank(args, goes_on):
            raise session.TrialStopped

    def _report(self, evaluation: Evaluation) -> None:
        session.report(evaluation.figures, checkpoint=evaluation.checkpoint)


def _copy_or_link(source: str, target: str) -> None:
    """Link the optimizer's state, which is most of a checkpoint. The model is copied, as the program may change it."""
    if Path(source).name == _OPTIMIZER_FILE:
        with contextlib.suppress(OSError):
            os.link(source, target)
            return
    shutil.copy2(source, target)


@contextlib.contextmanager
def _without_optimizer(trainer: Any) -> Iterator[None]:
    save = trainer._save_optimizer_and_scheduler
    if not (trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled):  # which save the model's shards in that call
        trainer._save_optimizer_and_scheduler = lambda folder: None
    try:
        yield
    finally:
        trainer._save_optimizer_and_scheduler = save


@contextlib.contextmanager
def unheard(trainer: Any) -> Iterator[None]:
    """Keep an evaluation from the callbacks and from the Trainer's history."""
    handler, history = trainer.callback_handler, trainer.state.log_history
    callbacks, length = handler.callbacks, len(history)
    handler.callbacks = []
    try:
        yield
    finally:
        handler.callbacks = callbacks
        del history[length:]


def _wait_for_all_ranks(args: Any) -> None:
    distributed = importlib.import_module("torch.distributed")
    if distributed.is_initialized() and distributed.get_backend() == "gloo":
        distributed.barrier()  # accelerate would ask for a GPU for each rank, if the machine has any
    else:
        args.distributed_state.wait_for_everyone()


def as_on_first_rank(args: Any, answer: Any) -> Any:
    if args.world_size == 1:
        return answer
    return importlib.import_module("accelerate.utils").broadcast_object_list([answer])[0]


def attach_reporters(trainer_class: Any) -> None:
    """Let each `Reporter` among a Trainer's callbacks know that Trainer, which the Trainer itself does not."""

    def train(original: Any, trainer: Any, resume_from_checkpoint: Any = None, *rest: Any, **options: Any) -> Any:
        for callback in trainer.callback_handler.callbacks:
            if isinstance(callback, Reporter):
                callback.attach(trainer, resume_from_checkpoint, options.get("ignore_keys_for_eval"))
        return original(trainer, resume_from_checkpoint, *rest, **options)

    program.wrap(trainer_class, "train", train)
