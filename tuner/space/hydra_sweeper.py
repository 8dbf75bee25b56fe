"""Hydra's own sweeper files. They are not read, but are told how to become a space."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tuner.errors import SettingError
from tuner.space import dotted, yaml_io


def refuse_sweeper_file(data: Mapping[str, Any]) -> None:
    sweeper = dotted.get(data, "hydra.sweeper", None)
    if "space" in data or not (isinstance(sweeper, dict) or "hydra/sweeper" in str(data.get("defaults"))):
        return
    params = sweeper.get("params") if isinstance(sweeper, dict) else None
    lines = [
        "command: python train.py ${args_override_hydra} hydra.run.dir=${trial_dir}",
        "config: conf/config.yaml",
        "metric: val_loss",
        "max_epochs: 10",
        "space:",
        *_space_lines(
            params if isinstance(params, dict) and params else {"optim.lr": "tag(log, interval(1e-5, 1e-2))"}
        ),
    ]
    if trials := dotted.get(sweeper, "n_trials", None):
        lines.append(f"search: {{trials: {trials}}}")
    example = "".join(f"\n  {line}" for line in lines)
    raise SettingError(
        (),
        f"this is a Hydra sweeper file, which tuner does not read. Write its params as `space`:{example}",
    )


def _space_lines(params: Mapping[Any, Any]) -> Iterator[str]:
    for key, sweep in params.items():
        text = str(sweep).replace(" ", "")
        if ends := re.search(r"(interval|range)\(([^,()]+),([^,()]+)(?:,(?:step=)?([^,()]+))?\)", text):
            kind, low, high, step = ends.groups()
            is_whole = "int(" in text or (
                kind == "range" and all(isinstance(yaml_io.scalar(n), int) for n in (low, high, step or "1"))
            )
            more = (f", step: {step}" if step else "") + (", log: true" if "tag(log" in text else "")
            param = f"{{type: {'int' if is_whole else 'float'}, low: {low}, high: {high}{more}}}"
        else:
            choices = text.removeprefix("choice(").removesuffix(")").replace(",", ", ")
            param = f"{{choices: [{choices}]}}"
        yield f"  {str(key).lstrip('+')}: {param}"
