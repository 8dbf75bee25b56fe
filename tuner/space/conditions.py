"""Evaluate `when` conditions, which decide the parameters of a config, and so the configs in a space."""

import graphlib
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tuner.errors import SettingError, suggest
from tuner.space import dotted
from tuner.space.params import Param, identity, listed

_Open = tuple[tuple[str, frozenset[str]], ...]
"""The parameters that have no value yet, parents first, each with its parents that have none either."""


class Conditions:
    """A parameter is active if each searched key in its `when` is active and has one of the listed values.

    A fixed key in a `when` is the same for every trial, so `check_conditions` settles it once.
    """

    def __init__(self, space: Mapping[str, Param]) -> None:
        self.space = space
        self.of = {key: _searched_part(param.when or {}, space) for key, param in space.items()}
        """The `when` of each parameter, without the fixed keys."""
        self.parents = {parent for when in self.of.values() for parent in when}
        self._lineages = self._find_lineages()
        """For each parameter, all that it depends on, followed by itself."""
        self.order = list(dict.fromkeys(name for key in space for name in self._lineages[key]))
        self._counts: dict[_Open, float] = {}

    def _find_lineages(self) -> dict[str, list[str]]:
        try:
            parents_first = list(graphlib.TopologicalSorter(self.of).static_order())
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            problem = f"is circular: {' depends on '.join(circle)}. Take one `when` out."
            raise SettingError(("space", circle[0], "when"), problem) from None
        lineages: dict[str, list[str]] = {}
        for key in parents_first:
            ancestors = [name for parent in self.of[key] for name in lineages[parent]]
            lineages[key] = [*dict.fromkeys(ancestors), key]
        return lineages

    def is_active(self, key: str, earlier: Mapping[str, Any]) -> bool:
        """Whether the key is active. `earlier` has the values of the active keys before it in `order`."""
        when = self.of[key]
        return all(parent in earlier and _is_among(earlier[parent], values) for parent, values in when.items())

    def active(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values that belong to active parameters, in the order of the space."""
        kept: dict[str, Any] = {}
        for key in self.order:
            if key in values and self.is_active(key, kept):
                kept[key] = values[key]
        return {key: kept[key] for key in self.space if key in kept}

    def missing(self, values: Mapping[str, Any]) -> list[str]:
        """Return the active parameters that have no value here."""
        active = self.active(values)
        return [key for key in self.space if key not in values and self.is_active(key, active)]

    def needs(self, keys: Iterable[str]) -> dict[str, list[Any]]:
        """Return the values that each ancestor of these keys may have if all the keys are to be active."""
        allowed: dict[str, list[Any]] = {}
        for name in dict.fromkeys(name for key in keys for name in self._lineages[key]):
            for parent, values in self.of[name].items():
                so_far = allowed.get(parent, values)
                allowed[parent] = [v for v in so_far if _is_among(v, values) and self.space[parent].holds(v)]
        return allowed

    def can_hold(self, key: str) -> bool:
        return all(self.needs([key]).values())

    def size(self) -> float:
        """Count the configs in the space."""
        return self._count(tuple((key, frozenset(self.of[key])) for key in self.order))

    def _count(self, keys: _Open) -> float:
        """Count the ways to give these parameters values. Groups that no `when` joins are counted apart."""
        if keys not in self._counts:
            self._counts[keys] = math.prod(map(self._count_group, _unconnected_groups(keys)))
        return self._counts[keys]

    def _count_group(self, keys: _Open) -> float:
        first = keys[0][0]  # it has no open parent, as parents come first
        param = self.space[first]
        named = {identity(value): value for key, _ in keys for value in self.of[key].get(first, [])}
        named_values = [value for value in named.values() if param.holds(value)]
        count = sum(self._count(self._left_after(keys, value)) for value in named_values)
        unnamed = param.size - len(named_values)
        if unnamed > 0:  # the values that no `when` names all leave the same parameters active
            count += unnamed * self._count(self._left_after(keys, dotted.MISSING))
        return float(count)

    def _left_after(self, keys: _Open, value: Any) -> _Open:
        """Return the parameters that may still be active once the first has this value."""
        first = keys[0][0]
        inactive: set[str] = set()
        left = []
        for key, parents in keys[1:]:
            is_ruled_out = first in parents and (value is dotted.MISSING or not _is_among(value, self.of[key][first]))
            if is_ruled_out or parents & inactive:
                inactive.add(key)
            else:
                left.append((key, parents - {first}))
        return tuple(left)

    def grid(self) -> Iterator[dict[str, Any]]:
        """Iterate over every config of a finite space, with the last key changing fastest."""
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


def _unconnected_groups(keys: _Open) -> list[_Open]:
    groups: list[set[str]] = []
    for key, parents in keys:
        joined = [group for group in groups if group & parents]
        groups = [*(group for group in groups if not group & parents), {key}.union(*joined)]
    return [tuple(entry for entry in keys if entry[0] in group) for group in groups]


def _searched_part(when: Mapping[str, list[Any]], space: Mapping[str, Param]) -> dict[str, list[Any]]:
    return {parent: values for parent, values in when.items() if parent in space}


def _is_among(value: Any, values: Iterable[Any]) -> bool:
    return identity(value) in map(identity, values)


def check_conditions(space: Mapping[str, Param], config: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    """Refuse a `when` of these keys that can never hold. Return a note for each listed value that cannot occur."""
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
