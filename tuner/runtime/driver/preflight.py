"""Refuse bad input before Ray starts."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.errors import SettingError
from tuner.masking import Masker
from tuner.runtime import function, secrets
from tuner.runtime.command import arguments
from tuner.runtime.driver.resources import gpus_in_sight
from tuner.space import chosen, dotted
from tuner.space.load import Space
from tuner.space.spec import Spec
from tuner.trainers import dead_keys, gpus
from tuner.trainers.registry import frontend_of, own_keys
from tuner.training import space_check, tasks
from tuner.training.config import TrainConfig
from tuner.training.plan import Plan

_TRAINER = re.compile(rb"TrainingArguments|\btrl\b")  # whose seed the hook sets
_TAKES_ALL_GPUS = re.compile(rb"TrainingArguments|\btrl\b|lightning")


@dataclass
class Checked:
    notes: list[str]
    """Notes for the user."""
    is_left_to_workers: bool = False
    """Whether the driver lacks an input, which a cluster's nodes may have."""
    recordings: list[Path] = field(default_factory=list)
    """The files that a built-in task's manifests name."""
    bleu_tokenizer: str | None = None
    """The tokenizer that the metric uses, which may depend on what is installed."""
    data: tasks.Data | None = None
    """A built-in task's data."""


def check(space: Space, is_local: bool, preload: Iterable[str] = ()) -> Checked:
    spec = space.spec
    secrets.values_of(spec.env)
    if spec.task and spec.task.endswith(".py"):
        raise SettingError(("train",), f"name the function too, as in {spec.task}:train. For a script, use `command`.")
    notes = [] if spec.task else dead_keys.check(spec)
    if spec.command:
        arguments.check(spec.command)
        _check_script(spec)
        _check_seed(spec, space.folder)
        if is_local:
            _check_gpus(spec, space.folder)
        notes += _notes_on_shared_files(spec)
    try:
        notes += check_inputs(spec, space.folder, is_local, bool(space.function), preload)
        return _with_task_inputs(Checked(notes), spec, space.folder) if spec.task else Checked(notes)
    except SettingError as error:
        if is_local or not _may_be_on_workers(error):
            raise
        notes.append(f"The workers will be asked for what the driver lacks. {error}")
        return Checked(notes, is_left_to_workers=True)


def _with_task_inputs(checked: Checked, spec: Spec, folder: Path) -> Checked:
    with contextlib.chdir(folder):  # the data has just been read, and is still in memory
        config = tasks.parse(spec.trial_config(space_check.corners(spec)[-1]))
        data = tasks.prepare(config, thorough=True)
        checked.recordings = [path.absolute() for path in data.recordings]
    checked.data = data
    checked.bleu_tokenizer = space_check.yardstick(config, data).get("tokenizer")
    return checked


def check_inputs(
    spec: Spec, folder: Path, is_on_a_worker: bool, has_function: bool, preload: Iterable[str] = ()
) -> list[str]:
    """Make the checks whose outcome depends on the machine, and return their notes."""
    if spec.command:
        arguments.check_files(spec.command, folder, needs_program=is_on_a_worker)
    elif spec.task:
        with contextlib.chdir(folder):
            return _check_task(spec)
    elif spec.train and not has_function:
        function.check(spec.train, folder, Masker(secrets.values_of(spec.env)).mask, preload)
    return []


def _may_be_on_workers(error: SettingError) -> bool:
    """Whether the error is of the code or the data, which the workers may have although the driver does not."""
    is_of_the_code = error.path[:1] in [("train",), ("command",)]
    is_of_the_data = len(error.path) > 1 and str(error.path[1]).startswith("data")
    return is_of_the_code or is_of_the_data


def _notes_on_shared_files(spec: Spec) -> Iterator[str]:
    if spec.concurrency != spec.search.concurrency:
        yield "output.file is the same for every trial, so they run one at a time. Put ${trial_dir} in it."


def _check_script(spec: Spec) -> None:
    if spec.script and (spec.hydra or spec.only_in_trials or arguments.passes_settings(spec.command or [])):
        problem = "is for a program that is sent nothing, and this one is sent its settings. Keep one of the two ways."
        raise SettingError(("script",), problem)
    if spec.script and (nested := [key for key in (*dotted.flatten(spec.config), *spec.space) if "." in key]):
        raise SettingError(("script",), f"takes its trainer's own names, such as learning_rate, and not {nested[0]}.")


def _check_seed(spec: Spec, folder: Path) -> None:
    if spec.confirm is None or spec.script or spec.confirm.seed_key != "seed" or "seed" in spec.config:
        return
    values = map(str, dotted.flatten(spec.config).values())
    if "seed" in arguments.placeholders([*(spec.command or []), *values]):
        return
    if _has_a_script_with(_TRAINER, spec, folder) or own_keys(spec.config):
        return
    raise SettingError(
        ("confirm",), "needs a way to give the command fresh seeds. Use ${seed} in it, or set confirm.seed_key."
    )


def _has_a_script_with(pattern: re.Pattern[bytes], spec: Spec, folder: Path) -> bool:
    scripts = [folder / word for word in spec.command or [] if word.endswith(".py")]
    return any(script.is_file() and pattern.search(script.read_bytes()) for script in scripts)


def _check_gpus(spec: Spec, folder: Path) -> None:
    """Ask for a trial's GPUs where the user's own run may have several, and so another total batch."""
    if spec.resources.gpus is not None:
        return
    asked_for = gpus.number_in(spec.command or [])
    is_on_a_trainer = spec.script or frontend_of(spec.config) or _has_a_script_with(_TAKES_ALL_GPUS, spec, folder)
    if asked_for == 1 or not (asked_for or is_on_a_trainer):
        return
    in_sight = gpus_in_sight()
    if in_sight < 2:
        return
    raise SettingError(
        ("resources",),
        f"{in_sight} GPUs are in sight. How many does your own run train on? With another number, trials would "
        f"train at another batch. Add `resources: {{gpus: {asked_for or 1}}}`, or the number that is right.",
    )


def _check_task(spec: Spec) -> list[str]:
    """Try the corners of the space, the baseline and the enqueued configs, on the data and the model."""
    space_check.check_searchable(spec)
    corners = space_check.corners(spec)
    baselines = [spec.baseline] if spec.baseline else []
    configs: list[TrainConfig] = []
    notes: list[str] = []
    yardsticks = []
    for params in [*corners, *baselines]:
        try:
            configs.append(config := _try_config(spec, params, notes))
            yardsticks.append((params, space_check.yardstick(config, tasks.prepare(config, thorough=True))))
        except SettingError as error:
            raise SettingError(space_check.place(error.path, spec, params in corners), error.problem) from None
    space_check.check_keys_matter(spec, configs)
    if spec.soup and not all(config.source for config in configs):
        raise SettingError(("soup",), "averages fine-tunings of one pretrained model, and `model` names none.")
    space_check.check_one_yardstick(spec, yardsticks)
    for index, entry in enumerate(spec.search.enqueue):
        try:
            _try_config(spec, spec.conditions.active(corners[0] | chosen.enqueued(spec, entry)), notes)
        except SettingError as error:
            raise SettingError(("search", "enqueue", index, *error.path), error.problem) from None
    return list(dict.fromkeys(notes))


def _try_config(spec: Spec, params: dict[str, Any], notes: list[str]) -> TrainConfig:
    config = tasks.parse(spec.trial_config(params))
    data = tasks.prepare(config, thorough=True)
    Plan(config, data.splits["train"].lengths)
    tasks.check_model(config, data)
    notes += [*data.notes, data.describe()]
    return config
