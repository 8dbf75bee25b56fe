"""Tell how many GPUs the user's own run has. A trial with another number would train at another total batch."""

import contextlib
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from tuner.errors import InputError
from tuner.hooks.findings import Findings
from tuner.space import yaml_io
from tuner.space.document import Document
from tuner.trainers.starter import Starter, line

# Of torchrun, torchtune and ms-swift, of accelerate and TRL, and of DeepSpeed.
_NUMBER_OF_RANKS = re.compile(
    r"(?:^| )(?:--nproc[_-]per[_-]node|NPROC_PER_NODE|--num[_-]processes|--num_gpus)[ =](\d+)"
)
_LIST_OF_DEVICES = re.compile(r"(?:^| )(?:CUDA_VISIBLE_DEVICES=|--gpu_ids[ =]|--include[ =]localhost:)([\d,]+)")
_ACCELERATE_FILE = re.compile(r"--(?:config_file|accelerate_config)[ =](\S+)")
_VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES="
_AS_YOUR_OWN = "as your own run has. With another number, a trial would train at another batch"


def number_in(command: Sequence[str]) -> int | None:
    """Return the number of GPUs that the command asks for, itself or in the file of `accelerate launch`."""
    text = " ".join(command)
    if number := _NUMBER_OF_RANKS.search(text):
        return int(number[1])
    if "accelerate" in text and (number_in_file := _number_for_accelerate(text)):
        return number_in_file
    devices = _LIST_OF_DEVICES.search(text)
    return len(devices[1].strip(",").split(",")) if devices else None


def _number_for_accelerate(command: str) -> int | None:
    named = _ACCELERATE_FILE.search(command)
    usual = Path(os.environ.get("HF_HOME", "~/.cache/huggingface"), "accelerate/default_config.yaml")
    with contextlib.suppress(InputError, OSError, KeyError, TypeError, ValueError):
        settings = Document.read(Path(named[1] if named else usual).expanduser(), yaml_io.pyyaml_scalar).data
        return int(settings["num_processes"]) // int(settings.get("num_machines", 1))
    return None


def without_devices(command: str) -> str:
    """Take out the choice of GPUs, which would put all the trials on the same ones."""
    words = shlex.split(command)
    if not any(word.startswith(_VISIBLE_DEVICES) for word in words):
        return command
    return " ".join(
        word if "${" in word else shlex.quote(word) for word in words if not word.startswith(_VISIBLE_DEVICES)
    )


def picks_its_own(found: Findings, command: str) -> bool:
    """Whether the program or its launcher chooses the GPUs, so that every trial would take the same ones."""
    given = os.environ.get("CUDA_VISIBLE_DEVICES")
    for word in shlex.split(command):
        if word.startswith(_VISIBLE_DEVICES):
            given = word.removeprefix(_VISIBLE_DEVICES)
    return found.gpus > 0 and found.visible_devices != given


def resources_found(found: Findings, in_sight: int) -> Starter:
    """Write `resources` for a program that has shown what it runs on, on a machine with `in_sight` GPUs."""
    if found.gpus or in_sight:
        cpus = {"cpus": found.ranks} if found.ranks > 1 else {}
        return Starter([line("resources", {"gpus": found.gpus} | cpus, comment=_AS_YOUR_OWN)])
    if found.ranks > 1:
        return Starter([line("resources", {"cpus": found.ranks}, comment="a rank each. On GPUs, add as many `gpus`")])
    return _left_open()


def resources_guessed(command: str, is_sharded: bool, takes_all: bool, in_sight: int) -> Starter:
    """Write `resources` by the command, or else by the habit of a trainer that `takes_all` the GPUs in sight."""
    if number := number_in(shlex.split(command)):
        return Starter([line("resources", {"gpus": number}, comment=_AS_YOUR_OWN)])
    if takes_all and in_sight > 1:
        note = f"The trainer takes every GPU in sight, so a trial has all {in_sight}. If yours has fewer, say so there."
        return Starter([line("resources", {"gpus": in_sight}, comment=_AS_YOUR_OWN)], [note])
    starter = _left_open()
    if is_sharded:
        starter.notes.append(
            "The file shards its model. Over how many GPUs? Give that number as `resources: {gpus: N}`."
        )
    elif in_sight > 1:
        starter.notes.append(
            f"How many of the {in_sight} GPUs does your own run have? Say so in `resources: {{gpus: N}}`."
        )
    return starter


def _left_open() -> Starter:
    return Starter(["# resources: {gpus: 2}  # as many as your own run has, or a trial trains at another batch"])
