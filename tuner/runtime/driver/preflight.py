"""Refuse bad input before Ray starts."""

import contextlib
from collections.abc import Iterable
from typing import Any

from tuner.errors import SettingError
from tuner.runtime import function
from tuner.runtime.command import arguments
from tuner.space import dotted
from tuner.space.load import Space
from tuner.space.spec import Spec
from tuner.training import tasks
from tuner.training.config import TrainConfig
from tuner.training.plan import Plan

_SET_BY_SEARCH = ("task", "metric", "mode", "patience", "min_delta", "warmup_aware", "threads")


def check(space: Space, is_local: bool, preload: Iterable[str] = ()) -> list[str]:
    """Raises a SettingError, or returns what is worth telling the user."""
    spec = space.spec
    if spec.command:
        arguments.check(spec.command, space.folder, is_local)
        _check_seed(spec)
        if spec.concurrency != spec.search.concurrency:
            return ["output.file is the same for every trial, so they run one at a time. Put ${trial_dir} in it."]
    elif spec.task and spec.task.endswith(".py"):
        raise SettingError(("train",), f"name the function too, as in {spec.task}:train. For a script, use `command`.")
    elif spec.task:
        with contextlib.chdir(space.folder):
            return _check_task(spec)
    elif spec.train and not space.function:
        function.check(spec.train, space.folder, preload)
    return []


def _check_seed(spec: Spec) -> None:
    if spec.confirm is None or spec.confirm.seed_key != "seed" or "seed" in spec.config:
        return
    if "seed" in arguments.placeholders([*(spec.command or []), *map(str, dotted.flatten(spec.config).values())]):
        return
    raise SettingError(
        ("confirm",), "needs a way to give the command fresh seeds. Use ${seed} in it, or set confirm.seed_key."
    )


def _check_task(spec: Spec) -> list[str]:
    """Try the baseline, and each end of each range with the other parameters at their low ends, and all high ends."""
    for key in spec.space:
        if key in _SET_BY_SEARCH:
            raise SettingError(("space", key), "is set for the whole search, and cannot be searched.")
    usual = {key: param.extremes()[0] for key, param in spec.space.items()}
    cases = [usual, *(usual | {key: value} for key, param in spec.space.items() for value in param.extremes()[1:])]
    cases.append({key: param.extremes()[-1] for key, param in spec.space.items()})  # large batches make short runs
    configs: list[TrainConfig] = []
    notes: list[str] = []
    for params in [*cases, spec.baseline] if spec.baseline else cases:
        try:
            config = tasks.parse(spec.trial_config(params))
            data = tasks.prepare(config, thorough=True)
            Plan(config, data.splits["train"].lengths)
            tasks.check_model(config, data)
        except SettingError as error:
            raise SettingError(_place(error.path, spec, is_searched=params in cases), error.problem) from None
        configs.append(config)
        notes += [*data.notes, data.describe()]
    for key in spec.space:
        if all(config.ignores(key) for config in configs):
            raise SettingError(
                ("space", key), f"the {configs[0].schedule} schedule ignores it. Remove it from `space`."
            )
        if spec.space[key].type == "float" and type(dotted.get(configs[0].model_dump(), key)) is int:
            raise SettingError(("space", key), "takes whole numbers. Use type: int.")
    return list(dict.fromkeys(notes))


def _place(path: tuple[Any, ...], spec: Spec, is_searched: bool) -> tuple[Any, ...]:
    """Where in the space file a key of the trial's config comes from."""
    key = ".".join(map(str, path))
    searched = next(
        (name for name in spec.space if f"{key}.".startswith(f"{name}.") or name.startswith(f"{key}.")), None
    )
    if searched and is_searched and (key.startswith(searched) or dotted.get(spec.config, key) is dotted.MISSING):
        return ("space", searched)
    if key == "task":
        return ("train",)
    return path if key in _SET_BY_SEARCH else ("config", *path)
