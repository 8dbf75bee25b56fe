"""The best config in a trainer's own terms. What cannot be carried over is refused or named."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.interop import to_deepspeed, to_hf, to_joeynmt
from tuner.interop.as_is import passed_on
from tuner.interop.dialects import SCHEDULE_KEYS
from tuner.interop.recipe import recognize
from tuner.interop.rescale import rescaled
from tuner.interop.target import Request, Translation
from tuner.record.folder import RunFolder
from tuner.result import Result
from tuner.search.outcome import at_its_best, summarize
from tuner.space import dotted, edit, yaml_io
from tuner.space.document import Document
from tuner.training import tasks

_TRANSLATORS: dict[str, Callable[[Request], Translation]] = {
    "hf": to_hf.translate,
    "deepspeed": to_deepspeed.translate,
    "joeynmt": to_joeynmt.translate,
}
# What a built-in task does when its config is silent, and another trainer might not.
_IMPLIED = {"learning_rate", "schedule", "grad_clip", "optimizer", "betas", "eps", "weight_decay", "batch_size"}
_LENGTH_KEYS = {"hf": "max_steps", "joeynmt": "training.updates"}
_NOT_OF_THE_RECIPE = {*SCHEDULE_KEYS, "max_steps", "width"}


@dataclass
class Export:
    text: str
    notes: list[str]


def export(
    run: RunFolder, target: str, into: Path | None = None, steps: int | None = None, trial: int | None = None
) -> Export:
    """`trial` takes the winner's place."""
    result = summarize(run)
    if trial is not None:
        result = replace(
            result, best=at_its_best(run, run.record.trial(trial)), conclusion=f"Trial {trial} has no result."
        )
    if result.best is None:
        raise InputError(f"{run.path} has nothing to export. {result.conclusion}")
    if into and target == "args":
        raise InputError("--into takes a YAML or JSON file, so it does not go with --to args. Use --to yaml or hf.")
    config = result.best.config
    tuned = {*result.best.params, *run.spec.values_of(result.best.params)}
    notes: list[str] = []
    total = int(result.best.metrics.get("total_steps", 0)) or None
    if steps:
        scaled = rescaled(recognize(config), total, steps, bool(run.spec.task), config, notes)
        config = dotted.overlay(config, scaled)
        tuned |= set(scaled)
        total = steps
    own_file = Document.read(into) if into else None

    removals: list[str] = []
    if target in ("yaml", "args"):
        values = {key: dotted.get(config, key) for key in sorted(tuned)}
    elif recognize(config).is_in_terms_of(target):
        values, removals = passed_on(config, target, tuned, bool(own_file), notes)
    else:
        flat = dotted.flatten(own_file.data) if own_file else {}
        values, removals = _translated(run, result, config, tuned, total, target, flat, notes)
        if steps and target in _LENGTH_KEYS:
            values[_LENGTH_KEYS[target]] = steps
    if own_file:
        return Export(_edited(own_file, values, removals, notes), notes)
    if target == "args":
        return Export(shlex.join(dotted.as_flags(config)) + "\n", notes)
    tree = config if target == "yaml" else dotted.overlay({}, {k: v for k, v in values.items() if v is not None})
    return Export(json.dumps(tree, indent=2) + "\n" if target in ("hf", "deepspeed") else yaml_io.dump(tree), notes)


def _translated(
    run: RunFolder,
    result: Result,
    config: dict[str, Any],
    tuned: set[str],
    total: int | None,
    target: str,
    into: dict[str, Any],
    notes: list[str],
) -> tuple[dict[str, Any], list[str]]:
    if run.spec.task:
        config = tasks.defaults(run.spec.task, _IMPLIED) | config
    recipe = recognize(config)
    if result.best and "width" in result.best.metrics:
        recipe.settings["width"] = result.best.metrics["width"]
    if "learning_rate" not in recipe.settings and recipe.settings.get("schedule") != "noam":
        raise InputError("The best config has no key called learning_rate or lr. Use --to yaml or --to args.")
    if "schedule" not in recipe.settings:
        notes.append("The config names no schedule. Linear decay is assumed: check that your trainer did the same.")
    translation = _TRANSLATORS[target](Request(recipe, total or recipe.total, result.metric, result.mode, into))
    notes += translation.notes
    values = dict(translation.schedule)
    tuned_names = {name for key, name in recipe.sources.items() if any(f"{k}.".startswith(f"{key}.") for k in tuned)}
    for name, keys in translation.others.items():
        if not into or name in tuned_names:
            values |= keys
        else:
            unlike = [key for key, value in keys.items() if into.get(key) not in (value, "auto")]
            notes += [f"{key} stays {into.get(key, 'unset')}; the search ran with {keys[key]}." for key in unlike]
    left = [key for key in sorted(tuned) if not any(f"{key}.".startswith(f"{known}.") for known in recipe.sources)]
    left = [key for key in left if key != "max_epochs"]
    for key, name in recipe.sources.items():
        if name not in translation.others and name not in _NOT_OF_THE_RECIPE and dotted.get(config, key):
            left.append(key)
    if left:
        pairs = ", ".join(f"{key}={dotted.get(config, key)}" for key in left)
        notes.append(f"Not exported, as this format has no key for it: {pairs}. Set it in your own code.")
    return values, translation.removals


def _edited(file: Document, values: dict[str, Any], removals: list[str], notes: list[str]) -> str:
    changes = {}
    for key, value in values.items():
        old = dotted.get(file.data, key)
        if old == "auto":  # the Hugging Face Trainer fills it in, and refuses a file that disagrees with it
            notes.append(f'{key} stays "auto": your training arguments must give {value} (see --to hf).')
        elif value is None:
            removals.append(key)
        elif old != value:
            changes[key] = value
            notes.append(f"{key}: {'added as' if old is dotted.MISSING else f'{old} ->'} {value}")
    removals = [key for key in removals if dotted.get(file.data, key) is not dotted.MISSING]
    notes += [f"{key}: removed (was {dotted.get(file.data, key)})" for key in removals]
    with file.blame():
        return edit.edit(file.text, changes, removals)
