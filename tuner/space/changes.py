"""The settings that may change while a search keeps its trials: its budget, its concurrency and its ranges."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tuner.errors import SettingError, suggest
from tuner.space import dotted
from tuner.space.conditions import check_conditions
from tuner.space.document import validate
from tuner.space.params import Param
from tuner.space.spec import Spec

BUDGET_KEYS = ("trials", "epochs", "time_limit", "concurrency")


@dataclass(frozen=True)
class Changes:
    search: dict[str, Any] = field(default_factory=dict)
    space: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    """Each parameter whole. None takes it out."""

    def __bool__(self) -> bool:
        return bool(self.search or self.space)

    def __or__(self, later: "Changes") -> "Changes":
        return Changes(self.search | later.search, self.space | later.space)

    @classmethod
    def between(cls, old: Spec, new: Spec) -> Self:
        keys = (*BUDGET_KEYS, "sampler")  # which ranges are valid depends on the sampler
        search = {key: getattr(new.search, key) for key in keys if getattr(new.search, key) != getattr(old.search, key)}
        before, after = _plain_space(old), _plain_space(new)
        changed = [key for key in after | before if dotted.differences({key: before.get(key)}, {key: after.get(key)})]
        return cls(search, {key: after.get(key) for key in changed})

    def applied_to(self, spec: Spec) -> Spec:
        if not self:
            return spec
        data = spec.model_dump(exclude_unset=True)
        data["search"] = data.get("search", {}) | self.search
        data["space"] = {key: param for key, param in (data["space"] | self.space).items() if param is not None}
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
    """The spec after `tuner set`. Its keys are dotted from the file's root, as in `space.learning_rate.high`."""
    search: dict[str, Any] = {}
    space = _plain_space(spec)
    for key, value in settings.items():
        section, _, rest = key.partition(".")
        if section == "search" and rest in BUDGET_KEYS:
            search[rest] = value
        elif section == "space" and rest:
            _set_in_space(space, rest, value)
        else:
            valid = [*(f"search.{name}" for name in BUDGET_KEYS), *(f"space.{name}" for name in spec.space)]
            problem = f"is not the budget, the concurrency or a range, and only those can be set. {suggest(key, valid)}"
            raise SettingError((key,), problem)
    try:
        new = Changes(search, dict(space)).applied_to(spec)
    except SettingError as error:
        raise _with_hint(error, spec) from None
    # A condition that narrowing has ruled out does no harm, so only new ones are checked.
    rewritten = [key for key, param in new.space.items() if key not in spec.space or param.when != spec.space[key].when]
    check_conditions(new.space, new.config, rewritten)
    return new


def _set_in_space(space: dict[str, Any], key: str, value: Any) -> None:
    name, _, part = key.rpartition(".")
    is_part = name in space or (name and part in Param.model_fields)
    if key in space or not is_part:
        if value is None:
            raise SettingError(("space", key), "stays searched. To hold it still, leave it one choice.")
        space[key] = value
        return
    param = space.get(name)
    param = dict(param) if isinstance(param, dict) else {}
    if part == "choices":  # they take the place of a range
        param = {"when": param.get("when")}
    space[name] = param | {part: value}


def _with_hint(error: SettingError, spec: Spec) -> SettingError:
    """A misspelt name reads as a new parameter that lacks half of its range."""
    if error.path[:1] == ("space",) and error.path[1] not in spec.space:
        hint = suggest(error.path[1], spec.space)
        return SettingError(error.path, f"{error.problem} {error.path[1]} is not searched so far. {hint}")
    return error
