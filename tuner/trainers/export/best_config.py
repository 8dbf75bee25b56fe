"""This module exports the best config in a trainer's own terms. What cannot be carried over is refused or named."""

import codecs
import json
import math
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.outcome.summary import at_its_best, summarize
from tuner.record.folder import BEST_CONFIG, RunFolder
from tuner.result import Best
from tuner.space import dotted, edit, flags, secrets, yaml_io
from tuner.space.document import Document
from tuner.space.params import is_number
from tuner.space.spec import Spec
from tuner.trainers import axolotl, deepspeed, huggingface, joeynmt
from tuner.trainers.config_files import frontend_of
from tuner.trainers.dialects import recognize
from tuner.trainers.export import frontends
from tuner.trainers.export.ending import to_end_with_the_best
from tuner.trainers.export.rescale import rescaled
from tuner.trainers.export.values import passed_on, translated_values
from tuner.trainers.frontend import eval_strategy
from tuner.trainers.recipe import Recipe
from tuner.trainers.translation import Request, Translation
from tuner.training import tasks
from tuner.training.pretrained import hub

_TRANSLATORS: dict[str, Callable[[Request], Translation]] = {
    "hf": huggingface.translate,
    "deepspeed": deepspeed.translate,
    "joeynmt": joeynmt.translate,
}
# What a built-in task does when its config is silent, and another trainer might not.
_IMPLIED = {"learning_rate", "schedule", "grad_clip", "optimizer", "betas", "eps", "weight_decay", "batch_size"}
_PASSES_KEYS = ("num_train_epochs", "num_epochs", "epochs", "n_epochs", "max_epoch")


@dataclass
class Export:
    text: str
    notes: list[str]


def export(
    run: RunFolder,
    target: str | None,
    into: Path | None = None,
    steps: int | None = None,
    trial: int | None = None,
    devices: int | None = None,
) -> Export:
    """Export the config of the winner, or of `trial`. `steps` and `devices` are those of the production run.

    Without a `target`, a file of another trainer than the search's gets that trainer's terms, and all else YAML.
    """
    if into and target in ("args", "hydra"):
        raise InputError(
            f"--into takes a YAML or JSON file, so it does not go with --to {target}. Use --to yaml or hf."
        )
    spec = run.spec
    best = _chosen(run, trial)
    config = secrets.without_marks(best.config) if into else run.usable(best.config)
    frontend = frontend_of(Document.read(into, yaml_io.pyyaml_scalar).data) if into else None
    is_same_trainer = frontend and not spec.task and frontend is frontend_of(config)
    if target is None:
        target = "hf" if frontend and (spec.task or (frontend_of(config) and not is_same_trainer)) else "yaml"
    elif target == "hf" and is_same_trainer and frontend is axolotl.FRONTEND:
        target = "yaml"
    tuned = {*best.params, *spec.values_of(best.params)}
    notes = [] if into else _notes_on_lost_secrets(best.config, config)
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

    is_our_own_kind = target == "yaml" and spec.task
    own_file = Document.read(into, yaml_io.scalar if is_our_own_kind else yaml_io.pyyaml_scalar) if into else None
    own_keys = dotted.flatten(own_file.data) if own_file else None
    removals: list[str] = []
    uses_devices = False
    if target == "yaml":
        values = {key: dotted.get(config, key) for key in sorted(tuned)}
    elif target in recognize(config).native_to:
        values, removals = passed_on(config, target, tuned, own_keys, notes)
        if frontend and own_file and not is_same_trainer and (source := frontend_of(config)):
            values = frontends.from_another(source, config, own_file.data, values)
    else:
        if spec.task:
            implied = _IMPLIED | ({"normalize_loss"} if target == "joeynmt" else set())
            config = tasks.defaults(spec.task, implied) | config
        recipe = _recipe(config, best, notes)
        request = Request(
            recipe,
            total=total or recipe.total,
            metric=spec.metric,
            mode=spec.goal.mode,
            into=own_keys or {},
            workers=spec.resources.workers,
            devices=devices or spec.resources.workers,
            known_passes=None if steps else _passes(spec, config),
            max_epochs=config.get("max_epochs", spec.max_epochs),
            model_type=_model_type(spec, config),
        )
        translation = _TRANSLATORS[target](request)
        values = translated_values(
            request, translation, config, tuned, notes, has_lora_keys=bool(frontend and frontend.lora_keys)
        )
        removals = translation.removals
        uses_devices = translation.uses_devices
    if frontend and own_file and target == "hf":
        values = frontends.in_its_names(frontend, values, removals)
        if not is_same_trainer:
            values |= frontends.lora_values(frontend, own_file.data, config, bool(spec.task))
    if is_same_trainer and spec.command:
        values |= to_end_with_the_best(spec, run.record.trials[best.trial], config, notes)
    elif spec.command and frontend_of(config) and not into and eval_strategy(config | spec.only_in_trials):
        ending = to_end_with_the_best(spec, run.record.trials[best.trial], config, notes)
        values |= ending
        config = {key: value for key, value in (config | ending).items() if key not in ending or value is not None}
    if own_file and frontend and any(Path(str(own_file.data.get("output_dir"))).glob("checkpoint-*")):
        notes.append(
            f"{own_file.data['output_dir']} holds an earlier run's checkpoints. Give this run another output_dir, "
            "or a script that resumes by itself goes on from those, with the old values."
        )
    if devices and not uses_devices:
        notes.append("--devices changes nothing here: the batch size is given as the search had it.")
    if own_file:
        return Export(edited(own_file, secrets.without_marks(values), removals, notes), notes)
    if target == "yaml":
        return Export(yaml_io.dump(config), notes)
    return Export(_new_file(target, values), notes)


def _notes_on_lost_secrets(hidden: dict[str, Any], usable: dict[str, Any]) -> list[str]:
    lost = dotted.flatten(hidden).keys() - dotted.flatten(usable).keys()
    return [f"{key} is left out: only {BEST_CONFIG} keeps it, and it cannot be read there." for key in sorted(lost)]


def _passes(spec: Spec, config: dict[str, Any]) -> float | None:
    """Return how many passes over its data the winner made, if its config shows that."""
    if spec.task:
        return (
            config.get("passes")
            if config.get("validate_every")
            else min(config["max_epochs"], config.get("passes") or math.inf)
        )
    flat = dotted.flatten(config)
    return next((value for key, value in flat.items() if key.split(".")[-1] in _PASSES_KEYS and is_number(value)), None)


def _model_type(spec: Spec, config: dict[str, Any]) -> str | None:
    source = config.get("model")
    if not (spec.task and config.get("label_smoothing") and isinstance(source, str)):
        return None
    return hub.read_config(source).get("model_type")


def _new_file(target: str, values: dict[str, Any]) -> str:
    tree = dotted.overlay({}, {key: value for key, value in values.items() if value is not None})
    if target in ("hf", "deepspeed"):
        return json.dumps(tree, indent=2) + "\n"
    return yaml_io.dump(tree)


def _chosen(run: RunFolder, trial: int | None) -> Best:
    if trial is None:
        result = summarize(run)
        best = result.best
        why_not = result.conclusion
    else:
        best = at_its_best(run, run.record.trial(trial))
        why_not = f"Trial {trial} has no result."
    if best is None:
        raise InputError(f"{run.path} has nothing to export. {why_not}")
    return best


def _overrides(spec: Spec, config: dict[str, Any], tuned: set[str]) -> str:
    in_order = [*(key for key in spec.space if key in tuned), *sorted(tuned - set(spec.space))]
    values = spec.hydra_values(config, dict.fromkeys(in_order)) if spec.hydra else dotted.flatten(config)
    is_forced = not any("${args_no_hyphens}" in word for word in spec.command or [])
    return shlex.join(flags.overrides(values, spec.groups, is_forced)) + "\n"


def _recipe(config: dict[str, Any], best: Best, notes: list[str]) -> Recipe:
    recipe = recognize(config)
    if "width" in best.metrics:
        recipe.settings["width"] = best.metrics["width"]
    if "learning_rate" not in recipe.settings and recipe.settings.get("schedule") != "noam":
        raise InputError("The best config has no key called learning_rate or lr. Use --to yaml or --to args.")
    if recipe.unread:
        raise recipe.refusal_of(recipe.unread[0])
    if "schedule" not in recipe.settings:
        notes.append("The config names no schedule. Linear decay is assumed: check that your trainer did the same.")
    return recipe


def edited(file: Document, values: dict[str, Any], removals: list[str], notes: list[str]) -> str:
    changes = {}
    for key, value in values.items():
        old = dotted.get(file.data, key)
        if old == "auto":  # the Hugging Face Trainer fills it in, and refuses a file that disagrees with it
            notes.append(f'{key} stays "auto": your training arguments must give {value} (see --to hf).')
        elif value is None:
            removals.append(key)
        elif old != value:
            changes[key] = value
            change = f"added as {value}" if old is dotted.MISSING else f"{old} -> {value}"
            notes.append(f"{key}: {change}")
    removals = [key for key in removals if dotted.get(file.data, key) is not dotted.MISSING]
    notes += [f"{key}: removed (was {dotted.get(file.data, key)})" for key in removals]
    spelt_out: list[str] = []
    with file.blame():
        text = edit.edit(file.text, changes, dict.fromkeys(removals), spelt_out, file.scalars)
    notes += [f"{key}: written out, as it was an alias of a value that changed" for key in spelt_out]
    return _as_it_was_saved(text, Path(file.name).read_bytes())


def _as_it_was_saved(text: str, original: bytes) -> str:
    if b"\r\n" in original:
        text = text.replace("\n", "\r\n")
    if original.startswith(codecs.BOM_UTF8):
        text = "\ufeff" + text
    return text
