"""The `command` of one trial, with the files that its placeholders name."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.runtime.command import arguments
from tuner.runtime.job import Job
from tuner.space import dotted, edit, yaml_io


@dataclass(frozen=True)
class Invocation:
    words: list[str]
    output_file: Path | None
    """Where its reports are, if not in what it prints."""


def prepare(job: Job, config: dict[str, Any], seed: int, trial_dir: Path) -> Invocation:
    spec = job.spec
    command = spec.command or []
    values = {"trial_dir": str(trial_dir), "seed": str(seed), "max_epochs": str(spec.max_epochs)}
    config = arguments.fill(config, values)
    used = arguments.placeholders(command)
    # Beside the trial's folder, not in it: some trainers empty theirs as they start.
    if "config" in used:
        values["config"] = f"{trial_dir}{job.config_suffix}"
        Path(values["config"]).write_text(_config_text(job, config), "utf-8")
    if "args_json_file" in used:
        values["args_json_file"] = f"{trial_dir}.args.json"
        Path(values["args_json_file"]).write_text(json.dumps(config), "utf-8")
    output_file = Path(arguments.fill(spec.output.file, values)) if spec.output.file else None
    return Invocation(arguments.expand(command, config, values), output_file)


def _config_text(job: Job, config: dict[str, Any]) -> str:
    """The user's own file with this trial's values, so that all else means to their program what it did."""
    if job.config_text is None:
        return yaml_io.dump(config)
    before = dotted.flatten(yaml_io.parse(job.config_text, "config")[0])
    after = dotted.flatten(config)
    changed = {key: value for key, value in after.items() if key not in before or repr(before[key]) != repr(value)}
    return edit.edit(job.config_text, changed)
