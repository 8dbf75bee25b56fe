"""This module writes a space file around a past run, with that run as its baseline."""

import math
from typing import Any

from tuner.space import yaml_io
from tuner.trainers.inspect.diagnose import Diagnosis
from tuner.trainers.inspect.past_run import Log

HEADING = "# A search around an earlier run, which is its baseline. Complete each line marked FILL IN."
UNSEEN = "the log does not show it"
CLIP_RANGE = "{type: float, low: 0.1, high: 10.0, log: true}"
CONFIRM = "confirm: true"

Setting = tuple[Any, str]
"""A setting is a value and the reason why the user must check it. The reason is empty if they need not."""


def space_text(log: Log, found: Diagnosis, command: list[str], metric: str, keys: list[str], confirm: str) -> str:
    """Lay out the space file of an outside trainer. `keys` are the lines of `config` and `space`."""
    goal = [
        line("metric", metric, "" if found.best else "the log has no evaluation"),
        line("mode", found.mode or "min"),
        *length_lines(log, found),
    ]
    return "\n".join([HEADING, *command, *goal, "", *keys, "", "search: {trainings: 8}", confirm, ""])


def line(key: str, value: object, fill_in: str = "") -> str:
    """Format one `key: value` line. `fill_in` says why the user must check the value, if they must."""
    comment = f"  # FILL IN: {fill_in}" if fill_in else ""
    return f"{key}: {yaml_io.inline(value)}{comment}"


def length_lines(log: Log, found: Diagnosis) -> list[str]:
    planned = log.planned_evaluations
    epochs = line("max_epochs", planned or 10, "" if planned else "how many times a run evaluates")
    if planned and log.is_cut_short:
        epochs += f"  # for the whole run. The log ends at step {log.last_step} of {log.planned_steps}"
    return [epochs, line("patience", log.patience or _patience(found))]


def peak_of(log: Log, found: Diagnosis) -> tuple[float, str]:
    """Return the peak learning rate, and any reason to check it. An unknown warmup is taken as 0."""
    schedule = found.schedule
    if schedule.learning_rate:
        return schedule.learning_rate, schedule.remark if schedule.is_guess else ""
    if schedule.peak_without_warmup:
        return schedule.peak_without_warmup, f"{UNSEEN}; this gives its rates if there was no warmup"
    highest = max([*filter(math.isfinite, log.rates.values()), 0]) or 5e-5
    return float(f"{highest:.2g}"), f"{UNSEEN}; this is the highest logged"


def warmup_of(log: Log, found: Diagnosis) -> tuple[int, str]:
    schedule = found.schedule
    if schedule.warmup_steps is not None:
        return schedule.warmup_steps, schedule.remark if schedule.is_guess else ""
    if schedule.ends_in_warmup:  # which goes with the highest logged rate
        return max(log.rates), f"{UNSEEN}; it lasted at least this long"
    return 0, UNSEEN


def rate_range(peak: float) -> str:
    return f"{{type: float, low: {peak / 10:.3g}, high: {peak * 10:.3g}, log: true}}"


def _patience(found: Diagnosis) -> int:
    """Return the least patience, from 3 up, that would have kept the run's best evaluation, or 0 if none would."""
    safe = [stop.patience for stop in found.patience if stop.patience >= 3 and stop.best == found.best]
    return min(safe, default=0)
