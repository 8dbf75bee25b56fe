"""Give a script the values that a trial's hook set on its trainer."""

from pathlib import Path

from tuner.errors import InputError
from tuner.record.setup import Setup
from tuner.trainers.export.script import lightning
from tuner.trainers.export.script.flow import Flow
from tuner.trainers.export.script.huggingface import Arguments
from tuner.trainers.export.script.optimizers import Optimizers
from tuner.trainers.export.script.options import Command
from tuner.trainers.export.script.source import Script
from tuner.trainers.export.script.writer import Setting, Writer


def tuned_script(path: Path, settings: list[Setting], command: Command, setup: Setup) -> tuple[bytes, list[str]]:
    """Return the file with the values in place, and a note on each change. Raise if a value has no place."""
    script = Script(path)
    writer = Writer(Flow(script, command))
    if _runs_lightning(script, setup):
        module = lightning.Lightning(writer)
        for setting in settings:
            module.put(setting)
    else:
        arguments = Arguments(writer, _is_version_4(settings, setup))
        for setting in settings:
            if setting.name == "learning_rate":
                _put_rate(setting, arguments, Optimizers(writer), setup)
            else:
                arguments.put(setting)
    if writer.left_out:
        values = ", ".join(f"{one.name}={script.spell(one.value)}" for one in settings if not one.is_unchanged)
        lines = [f"{path} has no sure place for these values:", *(f"  {line}" for line in writer.left_out)]
        lines.append(f"Set the new values yourself, or export --into the file that has them: {values}")
        raise InputError("\n".join(lines))
    return script.edited(), writer.notes or [f"{path} has these values already."]


def _put_rate(setting: Setting, arguments: Arguments, optimizers: Optimizers, setup: Setup) -> None:
    """Set the rate that the trial trained with, and that of an optimizer which other flags would turn on."""
    own_rates = optimizers.rates() if arguments.may_get_an_optimizer else []
    if setup.has_own_optimizer or own_rates:
        optimizers.put_rate(setting, also=arguments.places(setting.name))
    if not setup.has_own_optimizer:
        arguments.put(setting, also=own_rates)


def _runs_lightning(script: Script, setup: Setup) -> bool:
    if "transformers" in setup.versions:
        return False
    return any(package in setup.versions or script.imports(package) for package in lightning.PACKAGES)


def _is_version_4(settings: list[Setting], setup: Setup) -> bool:
    if version := setup.versions.get("transformers"):
        return version.startswith("4.")
    return any(setting.name == "warmup_ratio" for setting in settings)
