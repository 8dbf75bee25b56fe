"""The callback that finds out for `tuner init` what a Trainer trains with, and ends the program there."""

from __future__ import annotations

import os
from typing import Any

from ... import session
from .. import digests, findings
from ..values import RATE
from . import values
from .reporter import unheard
from .schedule import Schedule
from .sets import DevSets, scores_on, some_rows
from .teller import own_parts

_WITHOUT_WARMUP = ("constant", "reduce_lr_on_plateau", "greedy")
# The work on one dev row, beside that on one row of training.
_TO_SCORE = 1 / 3
_TO_GENERATE = 3


class Probe:
    def __init__(self, trainer: Any, schedule: Schedule, dev_sets: DevSets, output_dir: str) -> None:
        self._trainer = trainer
        self._schedule = schedule
        self._dev_sets = dev_sets
        self._output_dir = output_dir
        self._values = _values_of(trainer)
        self._has_own_optimizer = values.has_own_optimizer(trainer)

    def on_train_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        trainer = self._trainer
        self._schedule.plan(args, state, train_dataloader)
        is_on_gpus = args.device.type == "cuda"
        found = findings.Findings(
            values=self._values,
            updates=state.max_steps,
            evaluations=self._schedule.own_count,
            evaluation_cost=self._evaluation_cost(args, state),
            scores=list(self._scores()),
            computes_metrics=trainer.compute_metrics is not None,
            own_metric="reward" if hasattr(trainer, "reward_funcs") else args.metric_for_best_model,
            own_mode={True: "max", False: "min"}.get(args.greater_is_better),
            held_out=self._dev_sets.taken_from_training,
            has_own_optimizer=self._has_own_optimizer,
            output_dir=os.path.abspath(os.path.expanduser(self._output_dir)),
            gpus=max(args.n_gpu * args.world_size, _devices_of(trainer.model)) if is_on_gpus else 0,
            ranks=args.world_size,
        )
        findings.leave(found, args.process_index == 0)

    def _evaluation_cost(self, args: Any, state: Any) -> float | None:
        lengths = [digests.length_of(dev) for dev in self._dev_sets.held_out.values()]
        if None in lengths:
            return None
        work = _TO_GENERATE if getattr(args, "predict_with_generate", False) else _TO_SCORE
        work *= getattr(self._trainer, "num_generations", 1)
        trained = state.max_steps * args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        return work * sum(filter(None, lengths)) / trained

    def _scores(self) -> dict[str, float]:
        sets = self._dev_sets.held_out
        if not sets:
            return {}
        few = {name: some_rows(dev, findings.DEV_ROWS) for name, dev in sets.items()}
        with unheard(self._trainer):
            try:
                return scores_on(self._trainer, few.get("", few))
            except Exception:  # the program's metric may need all the rows, as that of question answering does
                return session.numbers_in(self._trainer.evaluate())


def _values_of(trainer: Any) -> dict[str, Any]:
    args = trainer.args
    found = {RATE: values.value_of(trainer, RATE), "max_grad_norm": args.max_grad_norm}
    if "lr_scheduler" in own_parts(trainer) and not trainer.is_deepspeed_enabled:
        return found  # its warmup and its length are the program's affair
    if args.lr_scheduler_type not in _WITHOUT_WARMUP:
        warmup = values.argument(args, "warmup_steps")
        is_by_ratio = warmup < 1 and not values.takes_a_share_as_steps(args)
        found["warmup_ratio" if is_by_ratio else "warmup_steps"] = warmup
    length = "max_steps" if args.max_steps > 0 else "num_train_epochs"
    return found | {length: getattr(args, length)}


def _devices_of(model: Any) -> int:
    """Count the GPUs over which a model's layers are spread."""
    return len({weights.device for weights in model.parameters() if weights.is_cuda})
