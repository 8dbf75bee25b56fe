"""What `tuner init` learns of a program by starting it, and stopping it before its first update."""

from __future__ import annotations

import dataclasses
import json
import os
from dataclasses import dataclass, field
from typing import Any, NoReturn

from .. import session
from . import program

FINDINGS_FILE = "findings.json"
DEV_ROWS = 8  # which are enough to learn the names of the scores
OWN_LOOP = "it trains by a loop of its own"
is_on_a_trainer = False
"""Whether the updates that the program makes from now on are a trainer's, as in Lightning's search for a rate."""


@dataclass(frozen=True)
class Findings:
    """A program's first training, as its trainer has it.

    Attributes:
        values: Its rate, warmup, clipping and length, as far as a hook can set them, under that version's names.
        updates: The updates in all, if that is known.
        evaluations: How often it evaluates by its own settings.
        evaluation_cost: The work of one more evaluation as a share of the training's, or None if none can be added.
        scores: The names of the scores of one evaluation.
        computes_metrics: Whether those include scores that the program itself has asked for.
        own_metric: The score by which it picks its best model or stops early, and `own_mode` its direction.
        held_out: The training rows that trials take as their dev set.
        output_dir: Where its own runs leave their checkpoints.
        gpus: The GPUs that it trains on, and `ranks` its processes.
        visible_devices: Its `CUDA_VISIBLE_DEVICES`, which it or its launcher may have set.
    """

    values: dict[str, Any]
    updates: int | None
    evaluations: int
    evaluation_cost: float | None = None
    scores: list[str] = field(default_factory=list)
    computes_metrics: bool = True
    own_metric: str | None = None
    own_mode: str | None = None
    held_out: int = 0
    has_own_optimizer: bool = False
    output_dir: str | None = None
    gpus: int = 0
    ranks: int = 1
    visible_devices: str | None = field(default_factory=lambda: os.environ.get("CUDA_VISIBLE_DEVICES"))


def leave(findings: Findings, is_first_rank: bool) -> NoReturn:
    """Write the findings into the trial's folder, and end the program."""
    if is_first_rank:
        (session.trial_dir() / FINDINGS_FILE).write_text(json.dumps(dataclasses.asdict(findings)))
        session.ask_worker({"refuse": "it has told its findings"})  # so that it is ended, whatever it catches
    raise session.TrialStopped


def hook_optimizers(module: Any) -> None:
    """End a program that comes to an update with no hooked trainer, as it would else train to its end."""

    def before_update(*_: Any) -> None:
        if not is_on_a_trainer:
            program.refuse(OWN_LOOP)

    if program.brief().is_a_probe and hasattr(module, "register_optimizer_step_pre_hook"):  # from torch 2 on
        module.register_optimizer_step_pre_hook(before_update)
