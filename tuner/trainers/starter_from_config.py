"""Write a space file around a trainer's own config, for `tuner init --from`."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tuner.errors import InputError
from tuner.hooks.findings import Findings
from tuner.space import yaml_io
from tuner.space.document import Document
from tuner.trainers import gpus
from tuner.trainers.adapters.base import Match, Trainer
from tuner.trainers.inspect.logs import read_log
from tuner.trainers.inspect.past_run import Log
from tuner.trainers.recipe import Config
from tuner.trainers.registry import BASE_TRAINER, detect
from tuner.trainers.starter import Starter, line

_KEYS_OF_A_SPACE = {"space", "parameters"}  # the latter is a sweep's
_KEYS_OF_SHARDING = ("deepspeed", "fsdp", "fsdp_config", "fsdp_version")
_OF_A_PAST_RUN = "your earlier run, which is not trained again if it proves to be this training"


@dataclass(frozen=True)
class ConfigFile:
    """A trainer's config, with the `command` that trains it, in which `${config}` stands for its path."""

    path: Path
    document: Document
    trainer: Trainer
    command: str

    @classmethod
    def read(cls, path: Path, command: str | None) -> Self:
        document = Document.read(path, yaml_io.pyyaml_scalar)
        if _KEYS_OF_A_SPACE & document.data.keys():
            raise InputError(f"{path} is a space file or a sweep already. Run it with `tuner run`.")
        trainer = _trainer_with_a_starter(document.data) or BASE_TRAINER
        command = _with_config(command, path) if command else trainer.command(document.data, path)
        if command is None:
            raise InputError(
                f"{path} does not show which program reads it. Add the command that trains it, "
                f'as in --command "python train.py {path}".'
            )
        return cls(path, document, trainer, command)

    @property
    def config(self) -> Config:
        return self.document.data

    @property
    def as_typed(self) -> str:
        return self.command.replace("${config}", shlex.quote(str(self.path)))

    def starter(self, found: Findings | None, gpus_in_sight: int) -> Starter:
        """Write the space, by what was `found` as the command started, or else by the file's keys."""
        config, frontend = self.config, self.trainer.frontend
        past_run = past_run_in(config.get("output_dir"))
        if frontend:
            norms = list(past_run.norms.values()) if past_run else []
            starter = frontend.starter(config, self.path, self.command, found, norms)
        else:
            assert self.trainer.starter
            starter = self.trainer.starter(config, self.path, self.command)
        if found:
            resources = gpus.resources_found(found, gpus_in_sight)
        else:
            is_sharded = any(map(config.get, _KEYS_OF_SHARDING))
            takes_all = bool(frontend and frontend.takes_all_gpus and not frontend.is_users_script)
            resources = gpus.resources_guessed(self.command, is_sharded, takes_all, gpus_in_sight)
        if found and found.held_out:
            starter.notes.append(f"It has no dev set, so every trial holds out the same {found.held_out:,} rows.")
            past_run = None  # which has trained on them
        picks_its_gpus = found is not None and gpus.picks_its_own(found, self.command)
        lines = [
            heading(self.path),
            line("command", gpus.without_devices(self.command)),
            line("config", str(self.path)),
            *starter.lines,
            *search_lines(config["output_dir"] if past_run else None, picks_its_gpus),
            *resources.lines,
        ]
        return Starter(lines, starter.notes + resources.notes)


def heading(path: Path) -> str:
    return f"# A search around {path.name}, whose values are the baseline. It and its output folder stay as they are."


def search_lines(past_run: str | None, picks_its_gpus: bool) -> list[str]:
    return [
        "",
        "search:",
        "  trainings: auto  # it ends once one more training would gain little. A number is a budget to be used",
        *([line("  past_runs", [past_run], comment=_OF_A_PAST_RUN)] if past_run else []),
        *(["  concurrency: 1  # it chooses its GPUs itself, so trials would share them"] if picks_its_gpus else []),
        "confirm: true  # train the best again on fresh seeds, while its gain is in doubt",
    ]


def past_run_in(output_dir: Any) -> Log | None:
    """Return the log in a program's output folder, if it has been run."""
    try:
        return read_log(Path(output_dir).expanduser()) if isinstance(output_dir, str) else None
    except InputError:
        return None


def words_of(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise InputError(f"--command cannot be split into words: {str(error).lower()}.") from None


def refuse_trainers_file(path: Path) -> None:
    """If the file is a script or a trainer's config, and no space file, say how to make one of it."""
    if path.suffix == ".py" and path.is_file():
        init = shlex.join(["tuner", "init", "--from", str(path)])
        raise InputError(f"{path} is a script, not a space file. To search around it, run: {init}") from None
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
    words = words_of(command)
    if "${config}" in command or "${args" in command:
        return command

    def as_typed(word: str) -> str:
        flag, equals, value = word.rpartition("=")
        return f"{flag}{equals}${{config}}" if Path(value).resolve() == path.resolve() else shlex.quote(word)

    typed = " ".join(map(as_typed, words))
    return typed if "${config}" in typed else f"{typed} ${{config}}"
