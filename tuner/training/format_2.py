"""A built-in task's run that began in format 1 or 2 goes on only as it began, so that its scores stay comparable."""

import math
from collections.abc import Mapping
from typing import Any

_SAME_LOSS = 1e-3  # a GPU's sums differ by less from run to run


def earlier_defaults(task: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """Return what such a run had for the keys whose default has changed, but for those that the config sets."""
    speech = {"timestamps": 0.0, "short_validation": True, "keep_characters": False} if task == "asr" else {}
    return {key: value for key, value in ({"stop_loops": False} | speech).items() if key not in config}


def describe_other_reading(report: Mapping[str, float], loss: float, total_steps: int) -> str | None:
    """Describe a sign that the data is now read otherwise, as some chats and tables are, or return None.

    `report` is a checkpoint's own. `loss` is its dev loss today, and `total_steps` is the run's length today.
    """
    then = report["loss"]
    if math.isfinite(then) and not math.isclose(then, loss, rel_tol=_SAME_LOSS, abs_tol=_SAME_LOSS):
        return f"had a dev loss of {then:.4g}, and now has {loss:.4g}"
    if report["total_steps"] != total_steps:
        return f"had training data for {report['total_steps']:,.0f} updates, and now has it for {total_steps:,}"
    return None


def refusal(folder: object, sign: str) -> str:
    return (
        f"An earlier release began {folder}, and this one does not read the same data: {sign}. The folder was left in "
        "its format, so that release can still finish it. Give another --out to start anew, or add --accept-changes "
        "to go on all the same."
    )
