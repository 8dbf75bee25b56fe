"""Build the `command` of one trial, and write the files that its placeholders name."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tuner.hooks.program import Brief
from tuner.masking import Masker
from tuner.runtime.command import arguments
from tuner.runtime.command.brief import brief_of
from tuner.runtime.job import Job
from tuner.runtime.protocol import Assignment
from tuner.space import dotted, edit, flags, secrets, yaml_io
from tuner.space.pilot import pilot_epochs
from tuner.trainers.registry import own_keys


@dataclass(frozen=True)
class Invocation:
    words: list[str]
    variables: dict[str, str]
    trial_dir: Path
    output_file: Path | None
    """The file to which the program writes its reports, or None if it prints them."""
    brief: Brief
    digest: str = ""
    """A hash of the trial's config and seed."""
    own_variables: dict[str, str] = field(default_factory=dict)
    """The variables that tuner adds to the command's own `variables`."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The trial's config, with dotted keys."""


def prepare(job: Job, assignment: Assignment, seed: int, trial_dir: Path, private: Path) -> Invocation:
    """Fill in the command. A config that holds a secret is given to it from the folder `private`."""
    spec = job.spec
    command = spec.command or []
    is_pilot = assignment.trial.kind == "pilot"
    max_epochs = pilot_epochs(spec) if is_pilot else spec.max_epochs
    values = {"trial_dir": str(trial_dir), "seed": str(seed), "max_epochs": str(max_epochs)}
    config = dotted.overlay(assignment.config(spec), spec.only_in_trials)
    used = arguments.placeholders(command)
    output_file = spec.output.file
    has_fresh_seed = assignment.trial.seed is not None and spec.seed_key == "seed"
    if keys := own_keys(config):
        if has_fresh_seed and "config" in used and (keys.may_be_added or keys.seed in config):
            dotted.put(config, keys.seed, seed)
        may_add = keys.may_be_added and "config" in used and job.config_text is not None
        output_file = _move_output(config, keys.folder, output_file, may_add)
        for key in keys.more_folders:
            folder = dotted.get(config, key)
            follows_output_dir = "${" in str(folder)
            if folder is not dotted.MISSING and not follows_output_dir:
                dotted.put(config, key, f"${{trial_dir}}/{key.partition('.')[0]}")
    digest = hashlib.sha256(repr((secrets.hidden(config), seed)).encode()).hexdigest()
    settings = dotted.flatten(config)
    config = arguments.fill(config, values)
    sent = {} if spec.script else config
    if spec.hydra:
        scaled = dict.fromkeys(spec.pilot.scale if spec.pilot and is_pilot else [])
        sent = spec.hydra_values(config, assignment.params | scaled, has_fresh_seed=assignment.trial.seed is not None)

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
    variables, words = arguments.split_variables(command, values)
    words = arguments.expand(words, sent, values, spec.groups, is_hydra=spec.hydra is not None)
    if spec.hydra and "trial_dir" not in used and not any("hydra.run.dir=" in word for word in words):
        # Hydra names its folder after the second at which it starts, so trials would share one.
        words += flags.overrides({"hydra.run.dir": str(trial_dir)}, [], is_forced=False)
    swept = config if job.config_text is None else {key: dotted.get(config, key) for key in assignment.params}
    own_variables = {"WANDB_SWEEP_PARAM_PATH": _write_for_wandb(_without_secrets(swept, job.masker), private)}
    own_folder = dotted.get(config, keys.folder, None) if keys else None
    brief = brief_of(job, assignment, trial_dir, private, seed if has_fresh_seed else None, own_folder)
    report_file = Path(arguments.fill(output_file, values)) if output_file else None
    return Invocation(words, variables, trial_dir, report_file, brief, digest, own_variables, settings)


def _without_secrets(values: dict[str, Any], masker: Masker) -> dict[str, Any]:
    return {
        key: _without_secrets(value, masker) if isinstance(value, dict) else value
        for key, value in values.items()
        if isinstance(value, dict) or masker.mask(str(value)) == str(value)
    }


def _write_for_wandb(values: dict[str, Any], folder: Path) -> str:
    """Write the values as a W&B agent does. They then override what the script gives to `wandb.init`."""
    path = folder / "sweep.yaml"
    path.write_text(yaml.safe_dump({"wandb_version": 1} | {key: {"value": value} for key, value in values.items()}))
    return str(path)


def _move_output(config: dict[str, Any], key: str, output_file: str | None, may_add: bool) -> str | None:
    """Point the trainer's output folder at the trial's own. Return the report file, which moves with it."""
    own = dotted.get(config, key, None)
    if "${trial_dir}" in str(own) or not (own or may_add):  # a program may refuse a flag that it does not know
        return output_file
    moved = "${trial_dir}" if key == "output_dir" else "${trial_dir}/model"  # JoeyNMT refuses a folder that exists
    dotted.put(config, key, moved)
    if own and output_file and Path(output_file).absolute().is_relative_to(Path(own).absolute()):
        return f"{moved}/{Path(output_file).absolute().relative_to(Path(own).absolute())}"
    return output_file


def _config_text(job: Job, config: dict[str, Any]) -> str:
    """Return the user's config file with this trial's values, so that all else means to their program what it did."""
    if job.config_text is None:
        return yaml_io.dump(config)
    before = dotted.flatten(yaml_io.parse(job.config_text, "config", yaml_io.pyyaml_scalar)[0])
    after = dotted.flatten(config)
    changed = {key: value for key, value in after.items() if key not in before or repr(before[key]) != repr(value)}
    return edit.edit(job.config_text, changed)
