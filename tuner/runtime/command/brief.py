"""Write the `Brief` that tells the hooks inside a program what their trial is."""

import collections
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tuner.hooks.program import Brief
from tuner.rates import name_in_a_trainer
from tuner.runtime.command.arguments import passes_settings
from tuner.runtime.job import Job
from tuner.runtime.protocol import Assignment
from tuner.space import dotted
from tuner.space.pilot import SHARE, is_scored_by_loss, shrinks_by_itself
from tuner.space.spec import OutputSettings, Spec
from tuner.trainers.registry import own_keys, own_schedule


def brief_of(
    job: Job, assignment: Assignment, trial_dir: Path, scratch: Path, fresh_seed: int | None, own_folder: str | None
) -> Brief:
    """`own_folder` is the trial's folder that has replaced the output folder of the user's config, if one has."""
    spec = job.spec
    keys = own_keys(spec.config)
    asked = dotted.get(spec.config, keys.folder, None) if keys else None
    outputs = {}
    if own_folder and isinstance(asked, str) and "${" not in asked:
        outputs[str(job.folder / os.path.expanduser(asked))] = own_folder
    names_a_split = "dataset_test_split" in {*spec.config, *spec.only_in_trials}
    names = _names_in_a_trainer(spec)
    settable = names if spec.script else [*spec.space, *assignment.params]
    takes_settings = bool(spec.hydra) or passes_settings(spec.command or [])
    return Brief(
        project=str(job.folder),
        run_folder=str(job.run_path if job.sees_run_folder() else trial_dir.parent),
        scratch=str(scratch),
        began=job.began,
        search=job.run_path.name,
        trial=assignment.trial.name,
        outputs=outputs,
        max_epochs=spec.max_epochs,
        metrics=[spec.metric, *spec.side_metrics],
        searched={key: names[key] for key in spec.space if key in names},
        values=_named(names, assignment.config(spec), settable),
        replaces={} if takes_settings else _named(names, spec.config, settable),
        is_a_script=spec.script is not None,
        only_in_trials=spec.only_in_trials,
        own_schedule=own_schedule(spec.config),
        fresh_seed=fresh_seed,
        reports=spec.output == OutputSettings(),  # whoever sets `output` has said where the reports are
        trusts_dev_set=job.are_setups_overruled,
        may_hold_out=job.may_choose_dev_set,
        may_choose_split=job.may_choose_dev_set and not names_a_split,
        shares_run_folder=not spec.search.storage,
        pilot_share=SHARE if assignment.trial.kind == "pilot" and shrinks_by_itself(spec) else 1.0,
        is_scored_by_loss=is_scored_by_loss(spec),
        is_a_check=assignment.trial.kind == "check",
        past_model=_within_reach(assignment.past_model, scratch),
    )


def _within_reach(model: str | None, scratch: Path) -> str | None:
    """Return a copy of a past run's model. To the program, the user's output folder is the trial's own."""
    if not (model and os.path.isdir(model)):
        return None
    copy = scratch / "past_model"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(model, copy, ignore=shutil.ignore_patterns("checkpoint-*", "optimizer*", "global_step*", "runs"))
    return str(copy)


def _names_in_a_trainer(spec: Spec) -> dict[str, str]:
    """Name each key as a trainer would. Of two keys with one name, as two models' rates, neither is named."""
    names = {key: name_in_a_trainer(key) for key in (*dotted.flatten(spec.config), *spec.space)}
    counts = collections.Counter(names.values())
    return {key: name for key, name in names.items() if counts[name] == 1}


def _named(names: dict[str, str], config: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    values = {names[key]: dotted.get(config, key) for key in keys if key in names}
    return {name: value for name, value in values.items() if value is not dotted.MISSING}
