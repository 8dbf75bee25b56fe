"""Write a space around the user's script or config file, for `tuner init --from`."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path

from tuner.errors import InputError
from tuner.hooks.findings import Findings
from tuner.runtime.command import arguments
from tuner.runtime.command.probe import CannotStart, probe
from tuner.runtime.driver.resources import gpus_in_sight
from tuner.space import secrets, yaml_io
from tuner.space.document import Document, validate
from tuner.space.spec import Spec
from tuner.trainers.starter import Starter
from tuner.trainers.starter_from_config import ConfigFile, words_of
from tuner.trainers.starter_from_script import space_around_script

Say = Callable[[str], None]
# A probe trains nothing, so its goal and its ranges only have to be valid.
_ANY_GOAL = {"metric": "loss", "mode": "min", "max_epochs": 1, "space": {"learning_rate": {"choices": [1, 2]}}}
_REFUSES_KEYS = re.compile("unrecognized arguments|not used by the HfArgumentParser")
_LINES_SHOWN = 12


def space_from(path: Path, command: str | None, may_start: bool, say: Say) -> Starter:
    if path.suffix == ".ipynb":
        raise InputError(f"{path} is a notebook. Make a script of it first: jupyter nbconvert --to python {path}")
    if path.suffix == ".py":
        return _from_script(path, command, may_start, say)
    return _from_config(
        ConfigFile.read(path, command), is_command_guessed=command is None, may_start=may_start, say=say
    )


def _from_script(path: Path, command: str | None, may_start: bool, say: Say) -> Starter:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if not may_start:
        raise InputError(f"A script shows its values only when it is started, so {path} does not go with --no-start.")
    command = command or shlex.join(["python", str(path)])
    words = words_of(command)
    if arguments.passes_settings(words):
        raise InputError(
            "Give --command as you type it yourself, with its numbers. Each trial's are set on the trainer."
        )
    try:
        found = _probe(_ANY_GOAL | {"command": words, "script": str(path)}, None, say)
    except CannotStart as failure:
        advice = "If it needs arguments or a launcher, give them with --command."
        if not failure.last_output:
            advice = "For a loop of your own, see `tuner init own_command`." if failure.is_unknown else ""
        raise InputError("\n".join(filter(None, [f"{path} {failure}.", _end_of(failure), advice]))) from None
    return space_around_script(path, command, found, gpus_in_sight())


def _from_config(file: ConfigFile, is_command_guessed: bool, may_start: bool, say: Say) -> Starter:
    guess = file.starter(None, gpus_in_sight())
    why_not = "was not started"
    if may_start:
        data = yaml_io.parse("\n".join(guess.lines), "the space")[0]
        keys = {"command": file.command, "config": file.config, "only_in_trials": data.get("only_in_trials", {})}
        try:
            return file.starter(_probe(_ANY_GOAL | keys, file.document, say), gpus_in_sight())
        except CannotStart as failure:
            if _REFUSES_KEYS.search(failure.last_output):
                advice = "If another program reads it, name that with --command. Else take those keys out."
                raise InputError(
                    f"`{file.as_typed}` does not take {file.path}:\n{_end_of(failure, 1)}\n{advice}"
                ) from None
            why_not = str(failure)
    guessed = f"{'The command, the' if is_command_guessed else 'The'} metric, the evaluations and the defaults"
    guess.notes.insert(0, f"{guessed} are guessed from the file's keys, as `{file.as_typed}` {why_not}.")
    return guess


def _probe(keys: dict[str, object], file: Document | None, say: Say) -> Findings:
    spec = validate(Spec, keys)
    arguments.check(spec.command or [])
    say(secrets.hidden(f"Starting {' '.join(spec.command or [])}, to stop it before its first update."))
    return probe(spec, say, file.text, Path(file.name).suffix) if file else probe(spec, say)


def _end_of(failure: CannotStart, lines: int = _LINES_SHOWN) -> str:
    return "\n".join(f"  {line}" for line in failure.last_output.strip().splitlines()[-lines:])
