"""When a trial evaluates: wherever the user's own run does, and where an evaluation is added.

A script gets `max_epochs` evaluations at least, and any other program those of `only_in_trials`.
"""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterator
from typing import Any

from .. import digests, program
from . import arguments

_DEFAULTS = {"eval_delay": 0, "save_strategy": "steps", "save_steps": 500}


class Schedule:
    def __init__(self, args: Any) -> None:
        """Give the Trainer back the user's own schedule, if `only_in_trials` has replaced it."""
        self.added_every: int | None = None
        """The updates between two evaluations of ours."""
        self.count: int | None = None
        """All the evaluations of a whole training."""
        self.own_count = 0
        self.is_by_pass = True
        """Whether each of the search's epochs is one pass over the data."""
        self._is_a_script = program.brief().is_a_script and program.may_report()
        self._asked = _asked_for(args) if program.may_report() and not self._is_a_script else None
        self._total = 0
        if self._asked:
            _restore_own(args)

    def plan(self, args: Any, state: Any, loader: Any) -> None:
        self._total = total = state.max_steps
        batches = digests.length_of(loader)
        a_pass = math.ceil(batches / args.gradient_accumulation_steps) if batches else total
        strategy = arguments.eval_strategy(args)
        own: set[int] = set()
        if strategy != "no":
            own = _every(a_pass if strategy == "epoch" else _updates(args.eval_steps, total), total)
        epochs = program.brief().max_epochs
        self.own_count = len(own)
        if self._is_a_script and len(own) < epochs:
            self.added_every = _interval_for(epochs, total)
            own |= _every(self.added_every, total)
        elif self._asked and len(own) < epochs:
            self.added_every = a_pass if self._asked == "epoch" else _updates(self._asked, total)
            if self._asked != "epoch" and self._asked < 1 and math.isclose(self._asked * epochs, 1):
                self.added_every = _interval_for(epochs, total)
            own |= _every(self.added_every, total)
        self.count = len(own)
        self.is_by_pass = own == _every(a_pass, total) and len(own) <= epochs

    def adds_one_at(self, step: int) -> bool:
        if step == self._total:  # where the Trainer of version 4 makes none by itself
            return self._is_a_script or self.added_every is not None
        return self.added_every is not None and step % self.added_every == 0

    def ends_an_epoch(self, step: int, epochs: int) -> bool:
        """Whether the evaluation at this step completes the epoch after `epochs`.

        Where a training has more evaluations than `max_epochs`, several make one epoch, and the best stands for them.
        """
        most = program.brief().max_epochs
        return (self.count or 0) <= most or step * most >= (epochs + 1) * self._total


def _every(interval: int, total: int) -> set[int]:
    return {*range(interval, total, interval), total}


def _interval_for(count: int, total: int) -> int:
    """Return the updates between two evaluations that give this many, or else the fewest more."""
    longer = math.ceil(total / count)
    return longer if len(_every(longer, total)) >= count else max(1, total // count)


def _updates(eval_steps: float, total: int) -> int:
    return max(1, int(eval_steps) if eval_steps >= 1 else math.ceil(eval_steps * total))


def turn_on_evaluations(args: Any) -> None:
    """Have new arguments evaluate by the `eval_steps` of `only_in_trials`, whatever the strategy is called there."""
    steps = program.brief().only_in_trials.get("eval_steps")
    if steps and args.eval_steps == steps:
        for key in ("eval_strategy", "evaluation_strategy"):
            if getattr(args, key, None) is not None:
                setattr(args, key, "steps")


def must_evaluate(args: Any) -> bool:
    """Whether trials add evaluations, and so need a dev set even if the program has none."""
    return program.brief().is_a_script or _asked_for(args) is not None


@contextlib.contextmanager
def until_it_has_a_dev_set(args: Any) -> Iterator[None]:
    """Hide the evaluations of `only_in_trials` from a Trainer that is being made, which would insist on a dev set."""
    if args is None or _asked_for(args) is None:
        yield
        return
    strategy = arguments.eval_strategy(args)
    arguments.set_eval_strategy(args, "no")
    yield
    arguments.set_eval_strategy(args, strategy)


def _asked_for(args: Any) -> Any:
    """Return the `eval_steps` of `only_in_trials`, or its `epoch`, if that has reached the Trainer."""
    given = program.brief().only_in_trials
    strategy = arguments.eval_strategy(args)
    if strategy == "steps" and given.get("eval_steps") == args.eval_steps:
        return args.eval_steps
    is_by_epoch = "epoch" in (given.get("eval_strategy"), given.get("evaluation_strategy"))
    return "epoch" if strategy == "epoch" and is_by_epoch else None


def _restore_own(args: Any) -> None:
    brief = program.brief()
    own: dict[str, Any] = _DEFAULTS | {"eval_steps": args.logging_steps} | brief.own_schedule
    arguments.set_eval_strategy(args, own["eval_strategy"])
    args.eval_steps = own["eval_steps"]
    for key in _DEFAULTS.keys() & brief.only_in_trials.keys():
        setattr(args, key, type(args.save_strategy)(own[key] or "no") if key == "save_strategy" else own[key])


class Draws:
    """Whether an evaluation would change the training, by taking random numbers that the training would have had."""

    def __init__(self, args: Any, has_drawn: bool) -> None:
        self._torch = sys.modules["torch"]
        self._is_watched = args.device.type == "cpu"  # a GPU has a generator of its own, and repeats no run exactly
        self.matter = has_drawn or (self._is_watched and args.dataloader_num_workers > 0)
        self._expected: Any = None

    def begin_pass(self) -> None:
        """Expect the one draw that a loader makes as it starts."""
        generator = self._torch.Generator()
        generator.set_state(self._torch.get_rng_state())
        self._torch.empty((), dtype=self._torch.int64).random_(generator=generator)
        self._expected = generator.get_state()

    def expect_none(self) -> None:
        self._expected = self._torch.get_rng_state()

    def check(self) -> None:
        if self._is_watched and not self.matter and self._expected is not None:
            self.matter = not self._torch.equal(self._expected, self._torch.get_rng_state())
        self.expect_none()
