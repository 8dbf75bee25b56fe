"""This module makes a trial of a Hugging Face `Trainer`, through `tuner.hf.ReportCallback` or through the hook."""

from __future__ import annotations

import contextlib
import importlib
import json
import math
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from .. import session
from . import program

_WORST_LOSS = 300
_USUAL_OUTPUT_DIR = "trainer_output"
# Scripts save their model and its parts through `save_pretrained` of these classes.
_SAVERS = {
    "transformers.modeling_utils": "PreTrainedModel",
    "transformers.tokenization_utils_base": "PreTrainedTokenizerBase",
    "transformers.processing_utils": "ProcessorMixin",
    "transformers.feature_extraction_utils": "FeatureExtractionMixin",
    "peft.peft_model": "PeftModel",
}
_trainings = 0
"""This process has called `Trainer.train` so many times."""
_output_dirs: dict[Path, list[Path]] = {}
"""It holds the output folders that each trial's Trainers have asked for, in order."""


class Reporter:
    """A Trainer's callback that reports each evaluation during training, with that step's checkpoint."""

    def __init__(self) -> None:
        self._pending: dict[str, float] = {}
        self._is_training = False
        self._rate: float | None = None
        self._norm: dict[str, float] = {}
        self._is_own_save = False
        """It is true if the Trainer is about to save only because we asked."""

    def on_init_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if session.is_in_a_search():
            _use_trial_dir(args)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._is_training = True
        self._rate = None
        if not session.is_in_a_search():
            return
        _use_trial_dir(args)  # a callback that was added later has missed `on_init_end`
        args.save_only_model = False
        if args.save_strategy == "best":  # under which the Trainer overrules a callback's wish to save
            args.save_strategy = type(args.save_strategy)("steps")

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        self._norm.update(session.numbers_in({"grad_norm": (logs or {}).get("grad_norm")}))

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **kwargs: Any) -> None:
        # The others come before the first update, or score the best checkpoint. A Trainer that resumes at its last
        # step may make one more.
        if not self._is_training or self._rate is None or state.global_step > state.max_steps:
            return
        self._pending.update(self._figures(args, state, metrics))
        if session.is_in_a_search() and not control.should_save and self._is_wanted(args):
            self._is_own_save = not _folder_of(args, state).exists()
            control.should_save = True

    def _figures(self, args: Any, state: Any, metrics: Any) -> dict[str, float]:
        scores = session.numbers_in(metrics or {})
        scores.pop("epoch", None)
        is_likelihood = not args.label_smoothing_factor and not any("reward" in key for key in scores)
        for key in [key for key in scores if is_likelihood and key.endswith("_loss")]:
            perplexity = math.inf if scores[key] >= _WORST_LOSS else math.exp(scores[key])
            scores.setdefault(f"{key.removesuffix('loss')}perplexity", perplexity)
        steps = {"learning_rate": self._rate, "step": state.global_step, "total_steps": state.max_steps}
        return scores | self._norm | session.numbers_in(steps)

    def _is_wanted(self, args: Any) -> bool:
        """Say whether the pending figures are to be reported."""
        return True

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        folder = _folder_of(args, state)
        is_ours = self._is_own_save and str(folder) != state.best_model_checkpoint
        self._is_own_save = False
        self._send(args, state, folder, moves=is_ours)

    # The Trainer saves after it evaluates, so a report waits for the save, or else for whatever comes next.
    def on_step_begin(self, args: Any, state: Any, control: Any, optimizer: Any = None, **kwargs: Any) -> None:
        self._send(args, state, None)
        self._rate = float(optimizer.param_groups[0]["lr"])

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._is_training = False
        self._send(args, state, None)

    def _send(self, args: Any, state: Any, checkpoint: Path | None, moves: bool = False) -> None:
        """Report on the first rank. If the search stops the trial, every rank raises."""
        is_due = self._pending and self._is_wanted(args)
        figures, self._pending = self._pending, {}
        if not is_due:
            return
        if args.world_size > 1:
            _wait_for_all_ranks(args)  # each saves a part
        goes_on = not state.is_world_process_zero
        if state.is_world_process_zero:
            with contextlib.suppress(session.TrialStopped):
                _report(figures, checkpoint if checkpoint and checkpoint.is_dir() else None, moves)
                goes_on = True
        if not _as_on_first_rank(args, goes_on):
            raise session.TrialStopped


class _HookReporter(Reporter):
    """The hook's callback. It reports only if the Trainer's evaluations hold the search's metric."""

    def __init__(self, trainer: Any) -> None:
        super().__init__()
        self._trainer = trainer
        self._is_first = _trainings == 1
        self._has_epochs = False
        self._evaluation_steps: set[int] = set()

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        super().on_train_begin(args, state, control)
        self._has_epochs = _has_evaluated(state.log_history, after=0)
        count = int(os.environ[program.MAX_EPOCHS_VARIABLE])
        if _evaluates(args) == "steps" and math.isclose(args.eval_steps * count, 1) and count > 1:
            # The Trainer rounds this share of the run up to whole steps, and so may evaluate less often.
            self._evaluation_steps = {math.ceil(number * state.max_steps / count) for number in range(1, count + 1)}
        if self._is_first:
            program.begin_training()
        if _evaluates(args) != "no":
            program.hold_output()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._evaluation_steps:
            control.should_evaluate = state.global_step in self._evaluation_steps

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **kwargs: Any) -> None:
        super().on_evaluate(args, state, control, metrics)
        if not self._is_training and not self._has_epochs:
            self._report_only_evaluation(args, state, metrics)

    def _report_only_evaluation(self, args: Any, state: Any, metrics: Any) -> None:
        """Report an evaluation after training, of a program that made none before."""
        self._pending = self._figures(args, state, metrics)
        if self._is_wanted(args):
            folder = session.trial_dir() / "evaluated"
            self._trainer.save_model(str(folder))
            self._mark(folder)
            self._send(args, state, folder, moves=True)

    def _is_wanted(self, args: Any) -> bool:
        is_wanted = _as_on_first_rank(args, args.process_index == 0 and program.is_an_epoch(self._pending))
        self._has_epochs |= is_wanted
        return is_wanted

    def _send(self, args: Any, state: Any, checkpoint: Path | None, moves: bool = False) -> None:
        has_evaluated = bool(self._pending)
        super()._send(args, state, checkpoint, moves)
        if has_evaluated and not self._has_epochs:
            program.release_output()

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not self._is_first:
            self._mark(_folder_of(args, state))
        super().on_save(args, state, control)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        super().on_train_end(args, state, control)
        program.hold_output()

    @staticmethod
    def _mark(folder: Path) -> None:
        program.refuse_to_resume()
        if folder.is_dir():
            program.mark_as_no_start(folder)


def _report(figures: dict[str, float], checkpoint: Path | None, moves: bool) -> None:
    """Report an epoch. A checkpoint that the Trainer has no use for is moved to the search, which spares a copy."""
    if not (checkpoint and moves):
        session.report(figures, checkpoint=checkpoint)
        return
    with session.new_checkpoint() as draft:
        for entry in list(checkpoint.iterdir()):
            shutil.move(str(entry), draft)
        checkpoint.rmdir()
        session.report(figures, checkpoint=draft)


def _folder_of(args: Any, state: Any) -> Path:
    return Path(args.output_dir, f"checkpoint-{state.global_step}")


def _evaluates(args: Any) -> str:
    return getattr(args, "eval_strategy", None) or args.evaluation_strategy  # its name before transformers 4.41


def _has_evaluated(history: list[dict[str, Any]], after: int) -> bool:
    return any(entry.get("step", 0) > after and key.startswith("eval_") for entry in history for key in entry)


def _wait_for_all_ranks(args: Any) -> None:
    distributed = importlib.import_module("torch.distributed")
    if distributed.is_initialized() and distributed.get_backend() == "gloo":
        distributed.barrier()  # accelerate would ask for a GPU for each rank, if the machine has any
    else:
        args.distributed_state.wait_for_everyone()


def _as_on_first_rank(args: Any, answer: bool) -> bool:
    if args.world_size == 1:
        return answer
    return importlib.import_module("accelerate.utils").broadcast_object_list([answer])[0]


def _use_trial_dir(args: Any) -> None:
    """Keep trials out of each other's folder, and out of the folder and the repository of the user's own model."""
    args.output_dir = _own_output_dir(args.output_dir or _USUAL_OUTPUT_DIR)
    if getattr(args, "logging_dir", None) and not program.is_the_trials(args.logging_dir):
        args.logging_dir = str(session.trial_dir() / "runs")
    args.push_to_hub = False


def _own_output_dir(asked: str) -> str:
    """Return the trial's folder for the first output folder, and one inside it for each other, as for each fold."""
    root = session.trial_dir()
    wanted = Path(asked).expanduser().resolve()
    known = _output_dirs.setdefault(root, [])
    is_own = program.is_the_trials(wanted)
    if wanted not in known and not (is_own and known):
        known.append(wanted)
    if is_own:
        return asked
    number = known.index(wanted)
    return str(root / f"{wanted.name}-{number}" if number else root)


def keep_off_the_hub(owner: Any) -> None:
    """Make the class's `push_to_hub` do nothing in a trial."""

    def push(original: Any, *arguments: Any, **options: Any) -> Any:
        if not session.is_in_a_search():
            return original(*arguments, **options)
        return session.note("no push", "The training pushes its model to the Hub. A trial does not.")

    program.wrap(owner, "push_to_hub", push)


# The hooks


def hook_arguments(module: Any) -> None:
    """Change the arguments as they are made, since scripts use them before they make a Trainer."""

    def set_up(original: Any, args: Any) -> None:
        if program.is_in_a_trial():
            asked = args.output_dir or _USUAL_OUTPUT_DIR
            _use_trial_dir(args)
            program.tell_of_move(asked, args.output_dir)
            if hasattr(args, "overwrite_output_dir") and program.may_report():
                args.overwrite_output_dir = True  # or transformers 4's scripts refuse the folder of a paused trial
            if seed := os.environ.get(program.FRESH_SEED_VARIABLE):
                args.seed = int(seed)
                args.data_seed = None if args.data_seed is None else int(seed)
        original(args)

    program.wrap(module.TrainingArguments, "__post_init__", set_up)


def hook_trainer(module: Any) -> None:
    if not program.is_in_a_trial():
        return

    def train(original: Any, trainer: Any, resume_from_checkpoint: Any = None, *rest: Any, **options: Any) -> Any:
        global _trainings
        _trainings += 1
        if _trainings == 1:
            _keep_saves_in_trial(module.Trainer)
        if program.may_report():
            callbacks = trainer.callback_handler.callbacks
            callbacks[:] = [callback for callback in callbacks if not isinstance(callback, _HookReporter)]
            trainer.add_callback(type("TunerCallback", (_HookReporter, module.TrainerCallback), {})(trainer))
            if _trainings == 1:
                resume_from_checkpoint = _start_of(trainer.args, resume_from_checkpoint)
        return original(trainer, resume_from_checkpoint, *rest, **options)

    program.wrap(module.Trainer, "train", train)
    keep_off_the_hub(module.Trainer)


def _keep_saves_in_trial(trainer_class: Any) -> None:
    """Move what is saved once training has begun. Before that, a script may save what it is about to load."""
    program.save_into_trial(trainer_class, "save_model")
    for module, name in _SAVERS.items():
        if module in sys.modules:
            saver = getattr(sys.modules[module], name)
            program.save_into_trial(saver, "save_pretrained")
            keep_off_the_hub(saver)


def _start_of(args: Any, asked: Any) -> Any:
    """Return the checkpoint to resume from: the search's, or a later one that the Trainer saved before a kill."""
    start = program.checkpoint_to_resume()
    reported = _state_in(start).get("global_step", 0) if start else 0
    step = reported
    for folder in filter(program.can_resume_from, Path(args.output_dir).glob("checkpoint-*")):
        state = _state_in(folder)
        if state.get("global_step", 0) > step and not _has_evaluated(state["log_history"], after=reported):
            start, step = folder, state["global_step"]
    if start:
        return str(start)
    is_nothing_saved = not any(map(_state_in, Path(args.output_dir).glob("checkpoint-*")))
    is_of_an_earlier_attempt = asked is True or (asked and program.is_the_trials(asked))
    return None if is_of_an_earlier_attempt and is_nothing_saved else asked


def _state_in(checkpoint: Path) -> dict[str, Any]:
    """Return the Trainer's state, which it saves last. It is empty if the save was cut off."""
    try:
        return json.loads((checkpoint / "trainer_state.json").read_bytes())
    except (OSError, ValueError):
        return {}
