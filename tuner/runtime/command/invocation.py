"""This module builds the `command` of one trial, and writes the files that its placeholders name."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.runtime.command import arguments
from tuner.runtime.job import Job
from tuner.runtime.protocol import Assignment
from tuner.space import dotted, edit, flags, yaml_io


@dataclass(frozen=True)
class Invocation:
    words: list[str]
    variables: dict[str, str]
    trial_dir: Path
    output_file: Path | None
    """The program writes its reports to this file. It is None if the program prints them."""


def prepare(job: Job, assignment: Assignment, seed: int, trial_dir: Path, private: Path) -> Invocation:
    """Fill in the command. A config that holds a secret is given to it from the folder `private`."""
    spec = job.spec
    command = spec.command or []
    values = {"trial_dir": str(trial_dir), "seed": str(seed), "max_epochs": str(spec.max_epochs)}
    config = arguments.fill(spec.trial_config(assignment.params, assignment.trial.seed), values)
    sent = config
    if spec.hydra:
        sent = spec.hydra_values(config, assignment.params, has_fresh_seed=assignment.trial.seed is not None)
    used = arguments.placeholders(command)

    def write(suffix: str, text: str) -> str:
        path = Path(f"{trial_dir}{suffix}")  # beside the trial's folder, since some trainers empty theirs as they start
        masked = job.masker.mask(text)
        path.write_text(masked, "utf-8")
        if masked != text:
            path = private / path.name
            path.write_text(text, "utf-8")
        return str(path)

    if "config" in used:
        values["config"] = write(job.config_suffix, _config_text(job, config))
    if "args_json_file" in used:
        values["args_json_file"] = write(".args.json", json.dumps(config))
    output_file = Path(arguments.fill(spec.output.file, values)) if spec.output.file else None
    variables, words = arguments.split_variables(command, values)
    words = arguments.expand(words, sent, values, spec.groups, is_hydra=spec.hydra is not None)
    if spec.hydra and "trial_dir" not in used and not any("hydra.run.dir=" in word for word in words):
        # Hydra names its folder after the second at which it starts, so trials would share one.
        words += flags.overrides({"hydra.run.dir": str(trial_dir)}, [], is_forced=False)
    return Invocation(words, variables, trial_dir, output_file)


def _config_text(job: Job, config: dict[str, Any]) -> str:
    """Return the user's config file with this trial's values, so that all else means to their program what it did."""
    if job.config_text is None:
        return yaml_io.dump(config)
    before = dotted.flatten(yaml_io.parse(job.config_text, "config", yaml_io.pyyaml_scalar)[0])
    after = dotted.flatten(config)
    changed = {key: value for key, value in after.items() if key not in before or repr(before[key]) != repr(value)}
    return edit.edit(job.config_text, changed)
