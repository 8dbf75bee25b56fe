"""`when`: which parameters a config has, and so which configs a space holds."""

import graphlib
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tuner.errors import SettingError, suggest
from tuner.space import dotted
from tuner.space.params import Param, identity, listed


class Conditions:
    """A parameter is active if each searched key in its `when` is active and has one of the listed values.

    A fixed key in a `when` is the same for every trial, so `check_conditions` settles it once.
    """

    def __init__(self, space: Mapping[str, Param]) -> None:
        self.space = space
        self.of = {key: _searched_part(param.when or {}, space) for key, param in space.items()}
        """Each parameter's `when`, without the fixed keys."""
        self.parents = {parent for when in self.of.values() for parent in when}
        self.order = self._parents_first()

    def _parents_first(self) -> list[str]:
        try:
            graphlib.TopologicalSorter(self.of).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            problem = f"is circular: {' depends on '.join(circle)}. Take one `when` out."
            raise SettingError(("space", circle[0], "when"), problem) from None
        return list(dict.fromkeys(name for key in self.space for name in self._lineage(key)))

    def _lineage(self, key: str) -> list[str]:
        """All that it depends on, then itself."""
        ancestors = [name for parent in self.of[key] for name in self._lineage(parent)]
        return [*dict.fromkeys(ancestors), key]

    def is_active(self, key: str, earlier: Mapping[str, Any]) -> bool:
        """`earlier` has the values of the active keys that come before it in `order`."""
        when = self.of[key]
        return all(parent in earlier and _is_among(earlier[parent], values) for parent, values in when.items())

    def active(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the values that belong to active parameters, in the order of the space."""
        kept: dict[str, Any] = {}
        for key in self.order:
            if key in values and self.is_active(key, kept):
                kept[key] = values[key]
        return {key: kept[key] for key in self.space if key in kept}

    def missing(self, values: Mapping[str, Any]) -> list[str]:
        """The active parameters that have no value here."""
        active = self.active(values)
        return [key for key in self.space if key not in values and self.is_active(key, active)]

    def needs(self, keys: Iterable[str]) -> dict[str, list[Any]]:
        """For all these to be active: the values that each key above them may have."""
        allowed: dict[str, list[Any]] = {}
        lineages = [name for key in keys for name in self._lineage(key)]
        for name in lineages:
            for parent, values in self.of[name].items():
                so_far = allowed.get(parent, values)
                allowed[parent] = [v for v in so_far if _is_among(v, values) and self.space[parent].holds(v)]
        return allowed

    def can_hold(self, key: str) -> bool:
        return all(self.needs([key]).values())

    def size(self) -> float:
        """How many configs there are."""
        return self._count([key for key in self.order if key in self.parents], {})

    def _count(self, parents: list[str], chosen: dict[str, Any]) -> float:
        if not parents:
            leaves = [key for key in self.space if key not in self.parents and self.is_active(key, chosen)]
            return math.prod(float(self.space[key].size) for key in leaves)
        key, *rest = parents
        if not self.is_active(key, chosen):
            return self._count(rest, chosen)
        param = self.space[key]
        named = {identity(value): value for when in self.of.values() for value in when.get(key, [])}
        named_values = [value for value in named.values() if param.holds(value)]
        count = sum(self._count(rest, chosen | {key: value}) for value in named_values)
        unnamed = param.size - len(named_values)
        if unnamed > 0:  # the values that no `when` names all leave the same parameters active
            count += unnamed * self._count(rest, chosen)
        return count

    def grid(self) -> Iterator[dict[str, Any]]:
        """Every config of a finite space, the last key changing fastest."""
        return map(self.active, self._completions(self.order, {}))

    def _completions(self, keys: list[str], chosen: dict[str, Any]) -> Iterator[dict[str, Any]]:
        if not keys:
            yield chosen
            return
        key, *rest = keys
        if not self.is_active(key, chosen):
            yield from self._completions(rest, chosen)
            return
        for index in range(int(self.space[key].size)):
            yield from self._completions(rest, chosen | {key: self.space[key].nth(index)})


def _searched_part(when: Mapping[str, list[Any]], space: Mapping[str, Param]) -> dict[str, list[Any]]:
    return {parent: values for parent, values in when.items() if parent in space}


def _is_among(value: Any, values: Iterable[Any]) -> bool:
    return identity(value) in map(identity, values)


def check_conditions(space: Mapping[str, Param], config: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    """Refuse a `when` of these keys that can never hold. Returns a note for each listed value that cannot occur."""
    conditions = Conditions(space)
    notes = []
    for key in keys:
        for parent, values in (space[key].when or {}).items():
            place = ("space", key, "when", parent)
            if parent not in space:
                _check_fixed(place, values, space, config)
                continue
            strays = [value for value in values if not space[parent].holds(value)]
            if len(strays) == len(values):
                raise SettingError(place, f"can never hold: {parent} is {space[parent].describe()}.")
            if space[parent].size == math.inf:
                raise SettingError(
                    place, f"can never hold: no draw of {parent} hits a value exactly. Give it a `step`."
                )
            if strays:
                notes.append(f"The `when` of {key} lists {listed(strays)}, which {parent} never is.")
        for parent, values in conditions.needs([key]).items():
            if not values:
                problem = f"can never hold: it and the keys that it depends on need different values of {parent}."
                raise SettingError(("space", key, "when"), problem)
    return notes


def _check_fixed(
    place: tuple[str, ...], values: list[Any], space: Mapping[str, Param], config: Mapping[str, Any]
) -> None:
    parent = place[-1]
    fixed = dotted.get(config, parent)
    if fixed is dotted.MISSING:
        raise SettingError(
            place, f"is neither searched nor in `config`. {suggest(parent, [*space, *dotted.flatten(config)])}"
        )
    if not _is_among(fixed, values):
        raise SettingError(place, f"can never hold: {parent} is not searched, and `config` has {listed([fixed])}.")
