"""Check that a built-in task accepts the configs of a search space."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.errors import KeyPath, SettingError
from tuner.space import dotted
from tuner.space.paths import with_absolute_paths
from tuner.space.spec import Spec
from tuner.training import scripts, tasks
from tuner.training.config import TrainConfig

_SET_BY_SEARCH = ("task", "metric", "mode", "patience", "min_delta", "warmup_aware", "threads", "pilot_share")
_PER_TOKEN = ("perplexity", "loss")


def corners(spec: Spec) -> list[dict[str, Any]]:
    """Return a config for each end of each range, with the other parameters low, and one with all high ends."""
    lows = {key: param.extremes()[0] for key, param in spec.space.items()}
    cases = [lows]
    for key, param in spec.space.items():
        needed = {parent: values[0] for parent, values in spec.conditions.needs([key]).items() if values}
        cases += [lows | needed | {key: value} for value in param.extremes()]
    cases.append({key: param.extremes()[-1] for key, param in spec.space.items()})  # large batches make short runs
    return list({spec.key_of(case): spec.conditions.active(case) for case in cases}.values())


def check_searchable(spec: Spec) -> None:
    for key in spec.space:
        if key in _SET_BY_SEARCH:
            raise SettingError(("space", key), "is set for the whole search, and cannot be searched.")
        if key == "data.vocab_size" and spec.metric in _PER_TOKEN:  # a smaller one has fewer tokens to choose from
            raise _incomparable(key, spec)


def _incomparable(key: str, spec: Spec) -> SettingError:
    other = " Or search by wer, cer, bleu or chrf." if spec.metric in _PER_TOKEN and spec.task != "lm" else ""
    return SettingError(
        ("space", key),
        f"changes what {spec.metric} measures, so trials could not be compared. Fix it in `config`.{other}",
    )


def yardstick(config: TrainConfig, data: tasks.Data) -> dict[str, Any]:
    """Return all that the metric depends on besides the model. It must be the same for every trial."""
    dev = data.splits["dev"]
    references = [data.normalize(text) for text in dev.references]
    if config.metric in _PER_TOKEN:
        return {"tokens": int(dev.tokens.sum())}
    tokenizer = None
    if config.metric == "bleu":
        tokenizer = config.bleu_tokenizer or scripts.bleu_tokenizer(references)
    return {"references": references, "tokenizer": tokenizer}


def check_one_yardstick(spec: Spec, yardsticks: Sequence[tuple[dict[str, Any], dict[str, Any]]]) -> None:
    """Refuse a searched key that changes the dev set or its scoring. Each yardstick comes with its params."""
    (first_params, first), *others = yardsticks
    for params, other in others:
        # Packing text into blocks of another size adds or drops a few tokens.
        is_same = math.isclose(first["tokens"], other["tokens"], rel_tol=0.01) if "tokens" in first else first == other
        if not is_same:
            raise _incomparable(next(key for key in params if params[key] != first_params.get(key)), spec)


def check_keys_matter(spec: Spec, configs: Sequence[TrainConfig]) -> None:
    for key, param in spec.space.items():
        if spec.conditions.can_hold(key) and all(config.ignores(key) for config in configs):
            problem = f"the {configs[0].schedule} schedule ignores it. Remove it from `space`."
            raise SettingError(("space", key), problem)
        if param.type == "float" and any(type(dotted.get(config.model_dump(), key)) is int for config in configs):
            raise SettingError(("space", key), "takes whole numbers. Use type: int.")


def parse(spec: Spec, params: Mapping[str, Any], folder: Path) -> TrainConfig:
    """Parse a trial's config. It reads no data, so it suits a running search. `folder` holds the space file."""
    return tasks.parse(with_absolute_paths(spec.trial_config(dict(params)), folder))


def check_ranges(spec: Spec, folder: Path) -> None:
    """Check that the task accepts the ends of every range. Like `parse`, this reads no data."""
    check_searchable(spec)
    try:
        configs = [parse(spec, params, folder) for params in corners(spec)]
    except SettingError as error:
        raise SettingError(place(error.path, spec, is_searched=True), error.problem) from None
    check_keys_matter(spec, configs)


def place(path: KeyPath, spec: Spec, is_searched: bool) -> KeyPath:
    """Return where in the space file a key of the trial's config comes from."""
    key = ".".join(map(str, path))
    around_or_inside = (name for name in spec.space if f"{key}.".startswith(f"{name}.") or name.startswith(f"{key}."))
    searched = next(around_or_inside, None)
    if searched and is_searched and (key.startswith(searched) or dotted.get(spec.config, key) is dotted.MISSING):
        return ("space", searched)
    if key == "task":
        return ("train",)
    return path if key in _SET_BY_SEARCH else ("config", *path)
