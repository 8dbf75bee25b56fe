"""Export a trial into the user's Python script."""

from pathlib import Path

from tuner.errors import InputError
from tuner.rates import name_in_a_trainer
from tuner.record.folder import RunFolder
from tuner.record.setup import Setup
from tuner.result import Best
from tuner.space import dotted, secrets
from tuner.trainers.export.frontends import is_the_end
from tuner.trainers.export.script.options import Command
from tuner.trainers.export.script.source import COMPUTED
from tuner.trainers.export.script.tuned import tuned_script
from tuner.trainers.export.script.writer import Setting


def into_script(run: RunFolder, best: Best, path: Path, setup: Setup) -> tuple[bytes, list[str]]:
    spec = run.spec
    if not spec.command:
        raise InputError(
            f"This search ran no program, so its keys are not those of {path}. "
            "Use --to hf for the Trainer's arguments, or --to yaml for the config."
        )
    command = Command(spec.command, spec.script or path.name)
    text, notes = tuned_script(path, _settings(run, best, setup), command, setup)
    if setup.held_out:
        notes.append(f"The trials held out {setup.held_out:,} of the rows to be scored on. This script trains on all.")
    if not is_the_end(run.record.trials[best.trial]) and not setup.arguments.get("load_best_model_at_end"):
        notes.append(f"The trial had its best {spec.metric} before its end, so this script's last model may be worse.")
    return text, notes


def _settings(run: RunFolder, best: Best, setup: Setup) -> list[Setting]:
    """Return what the hook may have set: all the config of a `script`, and of another program the searched keys."""
    spec = run.spec
    config = secrets.without_marks(best.config)
    searched = spec.values_of(best.params)
    settings = []
    for key in dotted.flatten(config) if spec.script else searched:
        baseline = dotted.get(spec.config, key, COMPUTED)
        if f"config.{key}" in run.given_as.overrides:  # which is not the script's own
            baseline = COMPUTED
        name = name_in_a_trainer(key)
        setting = Setting(name, dotted.get(config, key), baseline)
        if not spec.script and setting.is_unchanged:
            continue
        is_the_trainers = spec.script or name == "learning_rate" or key in setup.values
        if not is_the_trainers:
            raise InputError(f"{key} is no setting of the trainer, so it has no place in a script. Use --to args.")
        settings.append(setting)
    return settings
