"""The settings that may change while a search keeps its trials: its budget, concurrency and ranges."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tuner.errors import SettingError, suggest
from tuner.space import dotted
from tuner.space.conditions import check_conditions
from tuner.space.document import validate
from tuner.space.params import Param
from tuner.space.spec import Spec

BUDGET_KEYS = ("trainings", "trials", "epochs", "time_limit", "concurrency")


@dataclass(frozen=True)
class Changes:
    search: dict[str, Any] = field(default_factory=dict)
    space: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    """Each entry replaces a whole parameter. None removes the parameter."""

    def __bool__(self) -> bool:
        return bool(self.search or self.space)

    def __or__(self, later: "Changes") -> "Changes":
        return Changes(self.search | later.search, self.space | later.space)

    @classmethod
    def between(cls, old: Spec, new: Spec) -> Self:
        keys = (*BUDGET_KEYS, "sampler")  # which ranges are valid depends on the sampler
        search = {key: getattr(new.search, key) for key in keys if getattr(new.search, key) != getattr(old.search, key)}
        before = _plain_space(old)
        after = _plain_space(new)
        changed = [key for key in after | before if dotted.differences({key: before.get(key)}, {key: after.get(key)})]
        return cls(search, {key: after.get(key) for key in changed})

    def without(self, other: "Changes") -> "Changes":
        search = {key: value for key, value in self.search.items() if key not in other.search}
        return Changes(search, {key: param for key, param in self.space.items() if key not in other.space})

    def applied_to(self, spec: Spec) -> Spec:
        if not self:
            return spec
        data = spec.model_dump(exclude_unset=True)
        data["search"] = data.get("search", {}) | self.search
        space = data["space"] | self.space
        data["space"] = {key: param for key, param in space.items() if param is not None}
        return validate(Spec, data)

    def describe(self) -> str:
        return "; ".join(self._clauses())

    def _clauses(self) -> Iterator[str]:
        for key, value in self.search.items():
            unit = " s" if key == "time_limit" else ""
            shown = f"{value:g}" if isinstance(value, float) else value
            yield f"search.{key} is not set" if value is None else f"search.{key} is {shown}{unit}"
        for key, data in self.space.items():
            if data is None:
                yield f"{key} is not searched"
            else:
                param = validate(Param, data)
                when = f", when {param.describe_when()}" if param.when else ""
                yield f"{key} is {param.describe()}{when}"


def _plain_space(spec: Spec) -> dict[str, dict[str, Any]]:
    return {key: param.model_dump(exclude_defaults=True) for key, param in spec.space.items()}


def with_settings(spec: Spec, settings: Mapping[str, Any]) -> Spec:
    """Return the spec after `tuner set`. Keys are dotted from the file's root, as in `space.learning_rate.high`."""
    search: dict[str, Any] = {}
    space = _plain_space(spec)
    for key, value in settings.items():
        section, _, rest = key.partition(".")
        if section == "search" and rest in BUDGET_KEYS:
            search[rest] = value
        elif section == "space" and rest:
            _set_in_space(spec, space, rest, value)
        else:
            valid = [*(f"search.{name}" for name in BUDGET_KEYS), *(f"space.{name}" for name in spec.space)]
            problem = f"is not the budget, the concurrency or a range, and only those can be set. {suggest(key, valid)}"
            raise SettingError((key,), problem)
    new = Changes(search, dict(space)).applied_to(spec)
    # A condition that narrowing has ruled out does no harm, so only new ones are checked.
    rewritten = [key for key, param in new.space.items() if key not in spec.space or param.when != spec.space[key].when]
    check_conditions(new.space, new.config, rewritten)
    return new


def _set_in_space(spec: Spec, space: dict[str, Any], key: str, value: Any) -> None:
    """Set a whole parameter, or a part of one such as `learning_rate.high`."""
    name, _, part = key.rpartition(".")
    is_part = name in space or (name and part in Param.model_fields)
    if key in space or not is_part:
        if value is None:
            raise SettingError(("space", key), "stays searched. To hold it still, leave it one choice.")
        if difflib.get_close_matches(key, spec.space, cutoff=0.75):
            _check_known(spec, key)
        space[key] = value
        return
    _check_known(spec, name)
    param = space.get(name)
    param = dict(param) if isinstance(param, dict) else {}
    if part == "choices":  # they take the place of a range
        param = {"when": param.get("when")}
    space[name] = param | {part: value}


def _check_known(spec: Spec, key: str) -> None:
    """Refuse an unknown key, or a typo would become a parameter for good. A built-in task checks its own keys."""
    if key not in spec.space and dotted.get(spec.config, key) is dotted.MISSING and not spec.task:
        hint = suggest(key, [*spec.space, *dotted.flatten(spec.config)])
        raise SettingError(("space", key), f"is neither searched nor in `config`. {hint} Or add it in the space file.")
