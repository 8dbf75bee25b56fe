"""Refuse Hydra's own sweeper files, with a message that shows how to write one as a space file."""

import re
from collections.abc import Mapping
from typing import Any

from tuner.errors import SettingError
from tuner.space import dotted, yaml_io

_RANGE = re.compile(r"(interval|range)\(([^,()]+),([^,()]+)(?:,(?:step=)?([^,()]+))?\)")
_EXAMPLE_PARAMS = {"optim.lr": "tag(log, interval(1e-5, 1e-2))"}


def refuse_sweeper_file(data: Mapping[str, Any]) -> None:
    sweeper = dotted.get(data, "hydra.sweeper", None)
    names_a_sweeper = isinstance(sweeper, dict) or "hydra/sweeper" in str(data.get("defaults"))
    if "space" in data or not names_a_sweeper:
        return
    params = dotted.get(sweeper, "params", None)
    if not params or not isinstance(params, dict):
        params = _EXAMPLE_PARAMS
    direction = dotted.get(sweeper, "direction", None)
    lines = [
        "command: python train.py ${args_override_hydra} hydra.run.dir=${trial_dir}",
        "config: conf/config.yaml",
        f"metric: {yaml_io.inline(data.get('optimized_metric') or 'val_loss')}",
        *(["mode: max" if direction == "maximize" else "mode: min"] if isinstance(direction, str) else []),
        "max_epochs: 10",
        "space:",
    ]
    for key, sweep in params.items():
        lines.append(f"  {str(key).lstrip('+')}: {_as_param(str(sweep))}")
    if trials := dotted.get(sweeper, "n_trials", None):
        lines.append(f"search: {{trials: {trials}}}")
    example = "".join(f"\n  {line}" for line in lines)
    raise SettingError(
        (),
        f"this is a Hydra sweeper file, which tuner does not read. Write its params as `space`:{example}",
    )


def _as_param(sweep: str) -> str:
    """Convert a sweep in Hydra's override grammar to a parameter of a space file."""
    text = sweep.replace(" ", "")
    found = _RANGE.search(text)
    if not found:
        choices = text.removeprefix("choice(").removesuffix(")").replace(",", ", ")
        return f"{{choices: [{choices}]}}"
    kind, low, high, step = found.groups()
    has_whole_numbers = all(isinstance(yaml_io.scalar(number), int) for number in (low, high, step or "1"))
    is_whole = "int(" in text or (kind == "range" and has_whole_numbers)
    entries = ["type: int" if is_whole else "type: float", f"low: {low}", f"high: {high}"]
    if step:
        entries.append(f"step: {step}")
    if "tag(log" in text:
        entries.append("log: true")
    return "{" + ", ".join(entries) + "}"
