"""Write a space file around a trainer's own config, for `tuner init --from`."""

import shlex
from pathlib import Path

from tuner.errors import InputError
from tuner.search.narrowing import clip_range
from tuner.space import yaml_io
from tuner.space.document import Document
from tuner.trainers.adapters.base import Match, Trainer
from tuner.trainers.inspect.logs import read_log
from tuner.trainers.inspect.past_run import Log
from tuner.trainers.recipe import Config
from tuner.trainers.registry import BASE_TRAINER, detect
from tuner.trainers.starter import Starter, line

_KEYS_OF_A_SPACE = {"space", "parameters"}  # the latter is a sweep's
_OF_A_PAST_RUN = "your earlier run, which is not trained again if it proves to be this training"


def space_from(path: Path, command: str | None = None) -> Starter:
    config = Document.read(path, yaml_io.pyyaml_scalar).data
    if _KEYS_OF_A_SPACE & config.keys():
        raise InputError(f"{path} is a space file or a sweep already. Run it with `tuner run`.")
    trainer = _trainer_with_a_starter(config) or BASE_TRAINER
    command = _with_config(command, path) if command else trainer.command(config, path)
    if command is None:
        raise InputError(
            f"{path} does not show which program reads it. Add the command that trains it, "
            f'as in --command "python train.py {path}".'
        )
    assert trainer.starter
    starter = trainer.starter(config, path, command)
    past_run = _past_run(config)
    if past_run and (clips := clip_range(list(past_run.norms.values()))):
        starter.lines = [_with_clips(text, *clips) for text in starter.lines]
    lines = [
        f"# A search around {path.name}, whose values are the baseline. It and its output folder stay as they are.",
        line("command", command),
        line("config", str(path)),
        *starter.lines,
        "",
        "search:",
        "  trainings: auto  # it ends once one more training would gain little. A number is a budget to be used",
        *([line("  past_runs", [str(config["output_dir"])], comment=_OF_A_PAST_RUN)] if past_run else []),
        "confirm: true  # train the best again on fresh seeds, while its gain is in doubt",
        "# resources: {gpus: 2}  # a trial has one GPU. Give it as many as your own runs have, or its batch differs",
    ]
    return Starter(lines, starter.notes)


def _past_run(config: Config) -> Log | None:
    """Return the log in the config's output folder, if it has been run."""
    try:
        return read_log(Path(config["output_dir"]).expanduser()) if isinstance(config.get("output_dir"), str) else None
    except InputError:
        return None


def _with_clips(text: str, low: float, high: float) -> str:
    if not text.startswith("  max_grad_norm: {"):
        return text
    return f"  max_grad_norm: {{type: float, low: {low:g}, high: {high:g}, log: true}}  # around your run's norms"


def refuse_trainers_file(path: Path) -> None:
    """If the file is a trainer's config and no space file, say how to make one of it."""
    try:
        config = Document.read(path, yaml_io.pyyaml_scalar).data
    except InputError:
        return
    trainer = _trainer_with_a_starter(config)
    if trainer is None or _KEYS_OF_A_SPACE & config.keys():
        return
    words = ["tuner", "init", "--from", str(path)]
    if not trainer.command(config, path):
        words += ["--command", "python YOUR_SCRIPT.py"]
    raise InputError(
        f"{path} is a config for {trainer.title}, not a space file. To search around it, run: {shlex.join(words)}"
    ) from None


def _trainer_with_a_starter(config: Config) -> Trainer | None:
    trainer = detect(config, Match.FILE)
    return trainer if trainer and trainer.starter else None


def _with_config(command: str, path: Path) -> str:
    """Put the placeholder where the command names the file, or else at its end."""
    if "${config}" in command or "${args" in command:
        return command
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"--command cannot be split into words: {str(error).lower()}.") from None

    def as_typed(word: str) -> str:
        flag, equals, value = word.rpartition("=")
        return f"{flag}{equals}${{config}}" if Path(value).resolve() == path.resolve() else shlex.quote(word)

    typed = " ".join(map(as_typed, words))
    return typed if "${config}" in typed else f"{typed} ${{config}}"
