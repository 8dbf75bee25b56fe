"""Export the best config in a trainer's own terms. What cannot be carried over is refused or named."""

import codecs
import shlex
from dataclasses import dataclass
from pathlib import Path

from tuner.errors import InputError
from tuner.outcome.summary import at_its_best, summarize
from tuner.record.folder import BEST_CONFIG, RunFolder
from tuner.record.setup import Setup
from tuner.result import Best
from tuner.space import dotted, edit, flags, secrets, yaml_io
from tuner.space.document import Document
from tuner.space.spec import Spec
from tuner.trainers import registry
from tuner.trainers.adapters.base import Trainer
from tuner.trainers.export import frontends
from tuner.trainers.export.values import stretch, translate
from tuner.trainers.frontend import Frontend, eval_strategy
from tuner.trainers.recipe import Config
from tuner.trainers.translation import Changes, Winner

_AS_WORDS = ("args", "hydra")


@dataclass
class Export:
    text: str | bytes
    """A script is given as bytes, in its own encoding."""
    notes: list[str]


@dataclass
class _Route:
    """The way from the search's config to the user's file.

    Attributes:
        source: The front end that the search ran, if it ran one.
        destination: The front end that reads the `--into` file, if one does.
        file: The settings in that file.
    """

    spec: Spec
    source: Frontend | None
    destination: Frontend | None
    file: Config

    @property
    def is_same_frontend(self) -> bool:
        return self.source is not None and self.source is self.destination

    def target(self, to: str | None) -> Trainer | None:
        """Return the trainer whose keys to write, or None to keep the search's own."""
        if to is None:
            is_source_known = self.spec.task or self.source
            needs_translation = is_source_known and self.destination and not self.is_same_frontend
            return registry.BASE_TRAINER if needs_translation else None
        target = registry.targets().get(to)
        has_its_names_already = self.source and self.source.names and self.is_same_frontend
        return None if target is registry.BASE_TRAINER and has_its_names_already else target

    @property
    def carries_lora(self) -> bool:
        """Whether the winner's LoRA must be put into the file's own keys."""
        if self.is_same_frontend or not self.destination or not self.destination.lora_keys:
            return False
        return bool(self.spec.task or (self.source and self.source.lora_keys))

    def can_end_with_the_best(self, winner: Winner) -> bool:
        """Check whether the export is a run of the search's own front end, which can keep its best model."""
        if not self.spec.command or not self.source:
            return False
        if winner.into is None:
            in_trials = self.spec.only_in_trials
            return "eval_steps" in in_trials or bool(eval_strategy(winner.config | in_trials))
        return self.is_same_frontend


def formats() -> list[str]:
    """Return the values of `--to`."""
    return ["yaml", *_AS_WORDS, *sorted(registry.targets())]


def export(
    run: RunFolder,
    to: str | None,
    into: Path | None = None,
    steps: int | None = None,
    trial: int | None = None,
    devices: int | None = None,
) -> Export:
    """Export the config of the winner, or of `trial`. `steps` and `devices` are those of the production run.

    Without `to`, a file of another trainer than the search's gets that trainer's terms, and all else YAML.
    """
    if into and to in _AS_WORDS:
        raise InputError(
            f"--into takes a YAML or JSON file, so it does not go with --to {to}. "
            f"Use one of yaml, {', '.join(sorted(registry.targets()))}."
        )
    spec = run.spec
    best = _chosen(run, trial)
    setup = _setup_of(run, best)
    if into and into.suffix.lower() == ".ipynb":
        raise InputError(f"{into} is a notebook. Export into the script that was made of it.")
    if into and (into.suffix.lower() == ".py" or into.name == Path(spec.script or "").name):
        from tuner.trainers.export.into_script import into_script

        if to or steps or devices:
            raise InputError("A script gets the trial's own values, so it does not go with --to, --steps or --devices.")
        return Export(*into_script(run, best, into, setup))
    winner = _winner(run, best, has_own_file=into is not None)
    file = Document.read(into, yaml_io.pyyaml_scalar) if into else None
    if steps:
        stretch(winner, steps, is_built_in=bool(spec.task))
    if to in _AS_WORDS:
        return Export(_as_words(spec, winner, to), winner.notes)

    settings = file.data if file else {}
    source = None if spec.task else registry.frontend_of(winner.config)
    route = _Route(spec, source, registry.frontend_of(settings), settings)
    target = route.target(to)
    if into and spec.task and not target:  # a built-in task's own config, whose numbers we read in our own way
        file = Document.read(into)
    if file:
        winner.into = dotted.flatten(file.data)
    changes = _changes(route, winner, target, best, steps, devices)
    if route.can_end_with_the_best(winner):
        ending = frontends.to_end_with_the_best(spec, run.record.trials[best.trial], setup, winner.config, winner.notes)
        changes.values |= ending
        removed = {key for key, value in ending.items() if value is None}
        winner.config = {key: value for key, value in (winner.config | ending).items() if key not in removed}
    if route.destination and any(Path(str(settings.get("output_dir"))).glob("checkpoint-*")):
        winner.notes.append(
            f"{settings['output_dir']} holds an earlier run's checkpoints. Give this run another output_dir, "
            "or a script that resumes by itself goes on from those, with the old values."
        )
    if devices and not changes.uses_devices:
        winner.notes.append("--devices changes nothing here: the batch size is given as the search had it.")

    if file:
        if target is None or route.is_same_frontend:
            _keep_defaults_out(changes, spec.config_defaults, settings)
        return Export(_edited(file, changes, winner.notes), winner.notes)
    if target and target.exporter:
        values = {key: value for key, value in changes.values.items() if value is not None}
        return Export(target.exporter.dump(dotted.overlay({}, values)), winner.notes)
    return Export(yaml_io.dump(winner.config), winner.notes)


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


def _setup_of(run: RunFolder, best: Best) -> Setup:
    """Return what the program's trainer had. A past run does not show that, but any other trial does."""
    trials = [run.record.trials[best.trial], *run.record.trials]
    return next((trial.setups[0] for trial in trials if 0 in trial.setups), Setup())


def _keep_defaults_out(changes: Changes, defaults: Config, file: Config) -> None:
    """Leave out what the file leaves to its trainer's default, where the winner has that default too."""
    for key, default in defaults.items():
        if dotted.get(file, key, None) is None and changes.values.get(key, dotted.MISSING) == default:
            del changes.values[key]


def _winner(run: RunFolder, best: Best, has_own_file: bool) -> Winner:
    tuned = {*best.params, *run.spec.values_of(best.params)}
    total = int(best.metrics.get("total_steps", 0)) or None
    if has_own_file:  # which keeps its own secrets
        return Winner(secrets.without_marks(best.config), tuned, total)
    config = run.usable(best.config)
    lost = sorted(dotted.flatten(best.config).keys() - dotted.flatten(config).keys())
    notes = [f"{key} is left out: only {BEST_CONFIG} keeps it, and it cannot be read there." for key in lost]
    return Winner(config, tuned, total, notes)


def _as_words(spec: Spec, winner: Winner, to: str | None) -> str:
    """Write the config as flags, or as Hydra's overrides."""
    if spec.hydra:
        searched = [key for key in spec.space if key in winner.tuned]
        values = spec.hydra_values(winner.config, dict.fromkeys([*searched, *sorted(winner.tuned)]))
    elif to == "hydra":
        values = dotted.flatten(winner.config)
    else:
        return shlex.join(flags.joined(winner.config)) + "\n"
    is_forced = not any("${args_no_hyphens}" in word for word in spec.command or [])
    return shlex.join(flags.overrides(values, spec.groups, is_forced)) + "\n"


def _changes(
    route: _Route, winner: Winner, target: Trainer | None, best: Best, steps: int | None, devices: int | None
) -> Changes:
    """Return the values to write. A config in the target's own terms is passed on, and any other is translated."""
    config = winner.config
    if not target or not target.exporter:
        return Changes({key: dotted.get(config, key) for key in sorted(winner.tuned)})
    if target.exporter.pass_on and registry.is_native(config, target):
        changes = target.exporter.pass_on(winner, registry.recognize(config))
        if route.source and route.destination and not route.is_same_frontend:
            changes.values = frontends.from_another(route.source, config, route.file, changes.values)
    else:
        has_lora = bool(route.destination and route.destination.lora_keys)
        changes = translate(winner, target.exporter, route.spec, best, steps=steps, devices=devices, has_lora=has_lora)
    if route.destination and target is registry.BASE_TRAINER:
        frontends.rename(changes, route.destination)
        if route.carries_lora:
            changes.values |= frontends.lora_values(route.source, config, route.destination, route.file)
    return changes


def _edited(file: Document, changes: Changes, notes: list[str]) -> str:
    """Return the text of the user's file with the changes made, and list each in a note."""
    new_values = {}
    removals = list(changes.removals)
    for key, value in secrets.without_marks(changes.values).items():
        old = dotted.get(file.data, key)
        if old == "auto":  # the trainer fills it in, and refuses a file that disagrees with it
            notes.append(f'{key} stays "auto": your training arguments must give {value} (see --to hf).')
        elif value is None:
            removals.append(key)
        elif old != value:
            new_values[key] = value
            notes.append(f"{key}: added as {value}" if old is dotted.MISSING else f"{key}: {old} -> {value}")
    removals = [key for key in removals if dotted.get(file.data, key) is not dotted.MISSING]
    notes += [f"{key}: removed (was {dotted.get(file.data, key)})" for key in removals]
    spelt_out: list[str] = []
    with file.blame():
        text = edit.edit(file.text, new_values, dict.fromkeys(removals), spelt_out, file.scalars)
    notes += [f"{key}: written out, as it was an alias of a value that changed" for key in spelt_out]
    original = Path(file.name).read_bytes()
    if b"\r\n" in original:
        text = text.replace("\n", "\r\n")
    if original.startswith(codecs.BOM_UTF8):
        text = "\ufeff" + text
    return text
