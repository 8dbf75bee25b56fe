"""Change a Trainer's arguments as a trial needs: its own folder, no pushes, and checkpoints that can be resumed."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from ... import session
from .. import program

USUAL_OUTPUT_DIR = "trainer_output"
_output_dirs: dict[Path, list[Path]] = {}
"""The output folders that each trial's Trainers have asked for, in order."""


def use_trial_dir(args: Any) -> None:
    """Keep trials out of each other's folder, and out of the folder and the repository of the user's own model."""
    args.output_dir = _own_output_dir(args.output_dir or USUAL_OUTPUT_DIR)
    if getattr(args, "logging_dir", None) and not program.is_the_trials(args.logging_dir):
        args.logging_dir = str(session.trial_dir() / "runs")
    args.push_to_hub = False


def _own_output_dir(asked: str) -> str:
    """Return the trial's folder for the first output folder, and one inside it for each other, as for each stage."""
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


def save_all_at_any_step(trainer: Any) -> None:
    """Have the Trainer save when a callback asks, with the optimizer's state if the model can."""
    args = trainer.args
    if args.save_strategy == "best":  # under which the Trainer overrules a callback's wish to save
        args.save_strategy = type(args.save_strategy)("steps")
    is_sharded = trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled
    if args.save_only_model and not is_sharded:
        args.save_only_model = False
        save = trainer._save_optimizer_and_scheduler
        trainer._save_optimizer_and_scheduler = functools.partial(_save_if_possible, args, save)


def _save_if_possible(args: Any, save: Any, folder: str) -> None:
    try:
        save(folder)
    except Exception as error:  # which is why the user saves only the model
        args.save_only_model = True
        Path(folder, "optimizer.pt").unlink(missing_ok=True)
        session.note("only the model", f"The optimizer cannot be saved ({error!s:.100}), so no trial is paused.")


def last_checkpoint_in(folder: str) -> Path | None:
    return next(iter(checkpoints_in(folder)), None)


def checkpoints_in(folder: str) -> list[Path]:
    """Return the Trainer's checkpoints, the latest first."""
    numbered = [path for path in Path(folder).glob("checkpoint-*") if path.name.partition("-")[2].isdecimal()]
    return sorted(numbered, key=lambda path: -int(path.name.partition("-")[2]))


def _strategy_key(args: Any) -> str:
    return "eval_strategy" if hasattr(args, "eval_strategy") else "evaluation_strategy"  # before transformers 4.41


def eval_strategy(args: Any) -> str:
    return getattr(args, _strategy_key(args))


def set_eval_strategy(args: Any, strategy: str) -> None:
    setattr(args, _strategy_key(args), type(eval_strategy(args))(strategy))
