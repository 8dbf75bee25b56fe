"""The best config in a trainer's own terms. What cannot be carried over is refused or named."""

import json
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.interop.dialects import SCHEDULE_KEYS
from tuner.interop.export import to_deepspeed, to_hf, to_joeynmt
from tuner.interop.export.as_is import passed_on
from tuner.interop.export.into import edited
from tuner.interop.export.rescale import rescaled
from tuner.interop.export.target import Request, Translation
from tuner.interop.recipe import Recipe, recognize
from tuner.record.folder import RunFolder
from tuner.result import Best
from tuner.search.outcome import at_its_best, summarize
from tuner.space import dotted, flags, yaml_io
from tuner.space.document import Document
from tuner.space.spec import Spec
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
_OF_THE_MODEL = re.compile(r"(^|\.)(lora|spec_augment|freeze_encoder|short_window)|dropout")  # no target has these


@dataclass
class Export:
    text: str
    notes: list[str]


def export(
    run: RunFolder,
    target: str,
    into: Path | None = None,
    steps: int | None = None,
    trial: int | None = None,
    devices: int | None = None,
) -> Export:
    """`trial` takes the winner's place. `steps` and `devices` are those of the production run."""
    if into and target in ("args", "hydra"):
        raise InputError(
            f"--into takes a YAML or JSON file, so it does not go with --to {target}. Use --to yaml or hf."
        )
    spec = run.spec
    best = _chosen(run, trial)
    config = best.config
    tuned = {*best.params, *spec.values_of(best.params)}
    notes: list[str] = []
    total = int(best.metrics.get("total_steps", 0)) or None
    if steps:
        scaled = rescaled(recognize(config), total, steps, bool(spec.task), config, notes)
        config = dotted.overlay(config, scaled)
        tuned |= set(scaled)
        total = steps
    if target == "hydra" or (target == "args" and spec.hydra):
        return Export(_overrides(spec, config, tuned), notes)
    if target == "args":
        return Export(shlex.join(flags.joined(config)) + "\n", notes)

    own_file = Document.read(into) if into else None
    flat = dotted.flatten(own_file.data) if own_file else None
    removals: list[str] = []
    if target == "yaml":
        values = {key: dotted.get(config, key) for key in sorted(tuned)}
    elif recognize(config).is_in_terms_of(target):
        values, removals = passed_on(config, target, tuned, flat, notes)
    else:
        config = (tasks.defaults(spec.task, _IMPLIED) if spec.task else {}) | config
        recipe = _recipe(config, best, notes)
        workers = spec.resources.workers
        request = Request(
            recipe, total or recipe.total, spec.metric, spec.goal.mode, flat or {}, workers, devices or workers
        )
        values, removals = _translated(request, _TRANSLATORS[target](request), config, tuned, notes)
        if steps and target in _LENGTH_KEYS:
            values[_LENGTH_KEYS[target]] = steps
    if devices and not any("--devices" in note for note in notes):
        notes.append("--devices changes nothing here: the batch size is given as the search had it.")
    if own_file:
        return Export(edited(own_file, values, removals, notes), notes)
    tree = config if target == "yaml" else dotted.overlay({}, {k: v for k, v in values.items() if v is not None})
    return Export(json.dumps(tree, indent=2) + "\n" if target in ("hf", "deepspeed") else yaml_io.dump(tree), notes)


def _chosen(run: RunFolder, trial: int | None) -> Best:
    if trial is None:
        result = summarize(run)
        best, why_not = result.best, result.conclusion
    else:
        best, why_not = at_its_best(run, run.record.trial(trial)), f"Trial {trial} has no result."
    if best is None:
        raise InputError(f"{run.path} has nothing to export. {why_not}")
    return best


def _overrides(spec: Spec, config: dict[str, Any], tuned: set[str]) -> str:
    in_order = [*(key for key in spec.space if key in tuned), *sorted(tuned - set(spec.space))]
    values = spec.hydra_values(config, dict.fromkeys(in_order)) if spec.hydra else dotted.flatten(config)
    values = {key: value for key, value in values.items() if "${trial_dir}" not in str(value)}
    is_forced = not any("${args_no_hyphens}" in word for word in spec.command or [])
    return shlex.join(flags.overrides(values, spec.groups, is_forced)) + "\n"


def _recipe(config: dict[str, Any], best: Best, notes: list[str]) -> Recipe:
    recipe = recognize(config)
    if "width" in best.metrics:
        recipe.settings["width"] = best.metrics["width"]
    if "learning_rate" not in recipe.settings and recipe.settings.get("schedule") != "noam":
        raise InputError("The best config has no key called learning_rate or lr. Use --to yaml or --to args.")
    if "schedule" not in recipe.settings:
        notes.append("The config names no schedule. Linear decay is assumed: check that your trainer did the same.")
    return recipe


def _translated(
    request: Request, translation: Translation, config: dict[str, Any], tuned: set[str], notes: list[str]
) -> tuple[dict[str, Any], list[str]]:
    """Into a file, only the schedule and the tuned keys go."""
    recipe, into = request.recipe, request.into
    notes += translation.notes
    values = dict(translation.schedule)
    tuned_names = {name for key, name in recipe.sources.items() if any(f"{k}.".startswith(f"{key}.") for k in tuned)}
    for name, keys in translation.others.items():
        if not into or name in tuned_names:
            values |= keys
    for keys in translation.others.values():
        unlike = [key for key, value in keys.items() if key not in values and into.get(key) not in (value, "auto")]
        notes += [f"{key} stays {into.get(key, 'unset')}; the search ran with {keys[key]}." for key in unlike]
    notes[:] = dict.fromkeys(notes)
    if left := _left_out(recipe, translation, config, tuned):
        pairs = ", ".join(f"{key}={dotted.get(config, key)}" for key in left)
        notes.append(f"Not exported, as this format has no key for it: {pairs}. Set it in your own code.")
    return values, translation.removals


def _left_out(recipe: Recipe, translation: Translation, config: dict[str, Any], tuned: set[str]) -> list[str]:
    left = [key for key in sorted(tuned) if not any(f"{key}.".startswith(f"{known}.") for known in recipe.sources)]
    for key, name in recipe.sources.items():
        if name not in translation.others and name not in _NOT_OF_THE_RECIPE and dotted.get(config, key):
            left.append(key)
    for key, value in dotted.flatten(config).items():
        if _OF_THE_MODEL.search(key) and value is not None and value is not False:
            left.append(key)
    return [key for key in dict.fromkeys(left) if key != "max_epochs"]
