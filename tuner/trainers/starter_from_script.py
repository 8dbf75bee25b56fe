"""Write a space file around a script, from what its trainer was found to have, for `tuner init --from`."""

from pathlib import Path

from tuner.errors import InputError
from tuner.hooks.findings import Findings
from tuner.trainers import gpus
from tuner.trainers.goal import goal_of
from tuner.trainers.starter import Starter, clipping_range, evaluations_of, line, rate_range, warmup_range
from tuner.trainers.starter_from_config import heading, past_run_in, search_lines


def space_around_script(path: Path, command: str, found: Findings, gpus_in_sight: int) -> Starter:
    goal = goal_of(found)
    if goal is None:
        raise InputError(f"{path} evaluates, but logs no score. Have it log its dev loss, and run this again.")
    if not found.values["learning_rate"]:
        raise InputError(f"{path} has an optimizer that sets its own learning rate, so there is none to search.")
    past_run = past_run_in(found.output_dir)
    can_reuse_it = past_run is not None and not (found.held_out or found.has_own_optimizer)
    resources = gpus.resources_found(found, gpus_in_sight)
    norms = list(past_run.norms.values()) if past_run else []
    lines = [
        heading(path),
        line("command", gpus.without_devices(command)),
        line("script", str(path), comment="it gets no flags: each trial's values are set on its trainer"),
        *goal.lines,
        line("max_epochs", evaluations_of(found), comment="how many times a trial evaluates"),
        "",
        "config:  # as its trainer has them" + (f", for {found.updates:,} updates" if found.updates else ""),
        *(line(f"  {key}", value) for key, value in found.values.items()),
        "",
        "space:",
        *(f"  {key}: {values}" for key, values in _ranges(found, norms).items()),
        *search_lines(_from_here(found.output_dir) if can_reuse_it else None, gpus.picks_its_own(found, command)),
        *resources.lines,
    ]
    notes = _notes(path, found, leaves_out_a_past_run=past_run is not None and not can_reuse_it)
    return Starter(lines, [*goal.notes, *notes, *resources.notes])


def _ranges(found: Findings, gradient_norms: list[float]) -> dict[str, str]:
    ranges = {"learning_rate": rate_range(found.values["learning_rate"])}
    for key, value in found.values.items():
        if key in ("warmup_steps", "warmup_ratio"):
            ranges[key] = warmup_range(value, found.updates)
        elif key in ("max_grad_norm", "gradient_clip_val") and value:
            ranges[key] = clipping_range(value, gradient_norms)
    return ranges


def _notes(path: Path, found: Findings, leaves_out_a_past_run: bool) -> list[str]:
    notes = []
    if found.held_out:
        notes.append(
            f"{path} has no dev set apart from its training data. "
            f"So every trial holds out the same {found.held_out:,} rows, and is scored on those."
        )
    if leaves_out_a_past_run:
        why = "has trained on those rows" if found.held_out else "does not show the rate of the script's own optimizer"
        notes.append(f"Your run in {_from_here(found.output_dir)} {why}, so the baseline is trained again.")
    return notes


def _from_here(folder: str | None) -> str:
    path = Path(folder or "")
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
