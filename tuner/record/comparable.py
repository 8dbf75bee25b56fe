"""Check that a run folder's trials are comparable with those that an edited space file would give."""

import copy
import dataclasses
import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from tuner.errors import listing
from tuner.record.events import Changed, Confirming
from tuner.record.record import Record
from tuner.space import dotted, secrets
from tuner.space.changes import Changes
from tuner.space.conditions import Conditions
from tuner.space.document import validate
from tuner.space.spec import Spec, StatedRun


def with_earlier_config(old: Spec, new: Spec, searched: Collection[str]) -> Spec:
    """Return the new spec with each `searched` key that left `config` put back, as earlier trials had its value."""
    before = dotted.flatten(old.config)
    now = dotted.flatten(new.config)
    moved = {key: value for key, value in before.items() if key not in now and _is_within(key, searched)}
    if not moved or dotted.differences(_filled(before), _filled(now) | _filled(moved)):
        return new
    config = copy.deepcopy(new.config)
    for key, value in moved.items():
        *sections, name = dotted.resolve(old.config, key)
        tree = config
        for section in sections:
            tree = tree.setdefault(section, {})
        tree[name] = value
    return validate(Spec, new.model_dump(exclude_unset=True) | {"config": config})


def with_earlier_seed_key(spec: Spec, rounds: Sequence[Confirming]) -> Spec:
    """Keep the last round's `seed_key` if none is given now, so that leaving the flag out voids no confirmation run."""
    if spec.confirm is None or "seed_key" in spec.confirm.model_fields_set:
        return spec
    if not rounds or rounds[-1].seed_key == spec.confirm.seed_key:
        return spec
    return spec.model_copy(update={"confirm": spec.confirm.model_copy(update={"seed_key": rounds[-1].seed_key})})


def is_a_repair(record: Record) -> bool:
    """Whether a change would void nothing of worth: no trial has had an epoch, or none has ended but by a fault."""
    trials = record.fresh_trials
    if not any(trial.reports for trial in trials) or any(trial.cause in ("same curve", "setup") for trial in trials):
        return True
    if any(trial.is_finished or trial.stopped_by for trial in trials):
        return False
    # One that has come further than every trial that broke down may have nothing wrong with it.
    furthest_fault = max((trial.epochs for trial in trials if trial.is_bad), default=-1)
    return all(trial.epochs <= furthest_fault for trial in trials)


def refusal_of_changes(path: Path, changed_inputs: Sequence[str]) -> str:
    return (
        f"The trials in {path} had other code or data, so they cannot be ranked with new ones. What has changed:"
        f"{listing(list(changed_inputs), most=10)}\n"
        "Give another --out for a new search. If the change has no effect on the scores, add --accept-changes to go "
        "on with this one (in Python, accept_changes=True)."
    )


def _is_within(key: str, names: Collection[str]) -> bool:
    return any(dotted.is_within(key, name) for name in names)


def _filled(flat: dict[str, Any]) -> dict[str, Any]:
    """Drop the sections that are empty, as one is when its only key has moved."""
    return {key: value for key, value in flat.items() if value != {}}


def edits_between(old: Spec, new: Spec, record: Record) -> Changes:
    """Return the edits from the old spec to the new. A flag that is left out this time does not undo a `tuner set`."""
    edits = Changes.between(old, new)
    requests = [event for _, event in record.steering if isinstance(event, Changed) and event.request]
    requested = {key for event in requests for key in event.changes.search}
    left_out = {key: None for key in requested if edits.search.get(key) is None}
    return edits.without(Changes(left_out))


def differences(old: Spec, new: Spec) -> list[str]:
    """Return a line for each change that makes old and new trials incomparable."""
    before = dotted.flatten(_identity(old))
    after = dotted.flatten(_identity(new))
    for key, value in [*before.items(), *after.items()]:
        if value == secrets.MARK:  # a secret may also come, go, or give way to a variable
            before[key] = after[key] = None
    lines = dotted.differences(before, after)
    for run in old.search.past_runs:
        if isinstance(run, StatedRun) and run not in new.search.past_runs:
            lines.append(f"search.past_runs: had a run with the value {run.value:g}, which is changed or gone.")
    conditions = Conditions({key: param for key, param in old.space.items() if key not in new.space} | new.space)
    for key in old.space:
        if key not in new.space and conditions.can_hold(key):
            lines.append(f"space.{key}: was searched, now is not. To hold it still, leave it one choice.")
    return lines


def _identity(spec: Spec) -> dict[str, Any]:
    keys = {"train", "command", "script", "output", "max_epochs", "config", "only_in_trials", "asha"}
    search = {"seed": spec.search.seed, "storage": spec.search.storage}
    facts = spec.model_dump(include=keys) | dataclasses.asdict(spec.goal) | {"search": search}
    return json.loads(json.dumps(facts))  # as it would be read back: whole-number keys become text
