"""Refuse bad input before Ray starts."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from tuner.errors import SettingError
from tuner.interop import dead_keys
from tuner.runtime import function
from tuner.runtime.command import arguments
from tuner.space import chosen, dotted
from tuner.space.load import Space
from tuner.space.spec import Spec
from tuner.training import space_check, tasks
from tuner.training.config import TrainConfig
from tuner.training.plan import Plan


def check(space: Space, is_local: bool, preload: Iterable[str] = ()) -> list[str]:
    """Raises a SettingError, or returns what is worth telling the user."""
    spec = space.spec
    if spec.command:
        arguments.check(spec.command, space.folder, is_local)
        _check_seed(spec)
        return [*dead_keys.notes_on(spec), *_notes_on_shared_files(spec)]
    elif spec.task and spec.task.endswith(".py"):
        raise SettingError(("train",), f"name the function too, as in {spec.task}:train. For a script, use `command`.")
    elif spec.task:
        with contextlib.chdir(space.folder):
            return _check_task(spec)
    elif spec.train and not space.function:
        function.check(spec.train, space.folder, preload)
    return list(dead_keys.notes_on(spec))


def _notes_on_shared_files(spec: Spec) -> Iterator[str]:
    if spec.concurrency != spec.search.concurrency:
        yield "output.file is the same for every trial, so they run one at a time. Put ${trial_dir} in it."
    if spec.hydra and spec.concurrency != 1 and "trial_dir" not in arguments.placeholders(spec.command or []):
        yield "Trials that start together share one Hydra folder. Add hydra.run.dir=${trial_dir} to the command."


def _check_seed(spec: Spec) -> None:
    if spec.confirm is None or spec.confirm.seed_key != "seed" or "seed" in spec.config:
        return
    if "seed" in arguments.placeholders([*(spec.command or []), *map(str, dotted.flatten(spec.config).values())]):
        return
    raise SettingError(
        ("confirm",), "needs a way to give the command fresh seeds. Use ${seed} in it, or set confirm.seed_key."
    )


def _check_task(spec: Spec) -> list[str]:
    """Try the corners of the space, the baseline and the enqueued configs, on the data and the model."""
    space_check.check_searchable(spec)
    corners = space_check.corners(spec)
    baselines = [spec.baseline] if spec.baseline else []
    configs: list[TrainConfig] = []
    notes: list[str] = []
    for params in [*corners, *baselines]:
        try:
            configs.append(_try_config(spec, params, notes))
        except SettingError as error:
            raise SettingError(space_check.place(error.path, spec, params in corners), error.problem) from None
    space_check.check_keys_matter(spec, configs)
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
