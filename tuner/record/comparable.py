"""Whether the trials of a run folder are comparable with those that an edited space file would give."""

import dataclasses
import json
from typing import Any

from tuner.space import dotted
from tuner.space.conditions import Conditions
from tuner.space.document import validate
from tuner.space.spec import Spec


def with_earlier_config(old: Spec, new: Spec) -> Spec:
    """A key that moved from `config` to `space` keeps its place in `config`: the earlier trials had that value."""
    now = dotted.flatten(new.config)
    moved = {
        key: value
        for key, value in dotted.flatten(old.config).items()
        if key not in now and any(f"{key}.".startswith(f"{searched}.") for searched in new.space)
    }
    if not moved or dotted.differences(_filled(dotted.flatten(old.config)), _filled(now) | _filled(moved)):
        return new
    return validate(Spec, new.model_dump(exclude_unset=True) | {"config": old.config})


def _filled(flat: dict[str, Any]) -> dict[str, Any]:
    """Without the sections that are empty, as one is when its only key has moved."""
    return {key: value for key, value in flat.items() if value != {}}


def differences(old: Spec, new: Spec) -> list[str]:
    """A line for each change that makes old and new trials incomparable."""
    lines = dotted.differences(_identity(old), _identity(new))
    conditions = Conditions({key: param for key, param in old.space.items() if key not in new.space} | new.space)
    for key in old.space:
        if key not in new.space and conditions.can_hold(key):
            lines.append(f"space.{key}: was searched, now is not. To hold it still, leave it one choice.")
    return lines


def _identity(spec: Spec) -> dict[str, Any]:
    keys = {"train", "command", "output", "max_epochs", "config", "asha"}
    search = {"seed": spec.search.seed, "storage": spec.search.storage}
    facts = spec.model_dump(include=keys) | dataclasses.asdict(spec.goal) | {"search": search}
    return json.loads(json.dumps(facts))  # as it would be read back: whole-number keys become text
