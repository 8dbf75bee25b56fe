"""Put a value into a script, such that nothing else that the script does changes.

A value goes to the constant or the default that it comes from, if that is shown to have the baseline's value and to
serve nothing else. In any other case it is written at the place where the trainer gets it, which is always right.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import libcst as cst

from tuner.space.params import is_number
from tuner.trainers.export.script.flow import MAKES_A_RECORD, UNKNOWN, Flow
from tuner.trainers.export.script.source import COMPUTED, Node, keyword_of, positionals_of

_ONLY_SHOWS = r"print|pprint|format|debug|info|warning|log|log_params?|log_hyperparams|init"


@dataclass(frozen=True)
class Setting:
    name: str
    value: Any
    baseline: Any = COMPUTED
    """What the script itself trains with, if that is known."""

    @property
    def is_unchanged(self) -> bool:
        return is_same(self.value, self.baseline)


@dataclass(frozen=True, eq=False)
class Place:
    """Where a trainer gets a value.

    Attributes:
        node: The `expression`, the call that is to get a `keyword`, or the statement to assign `before` or `after`.
        name: The keyword, or the target of the assignment.
        sources: What the script has there. Without any, the trainer takes its `default`.
    """

    node: Node
    name: str
    sources: Sequence[Node]
    kind: Literal["expression", "keyword", "before", "after"] = "expression"
    default: Any = COMPUTED


def is_same(first: Any, second: Any) -> bool:
    if is_number(first) and is_number(second):
        return math.isclose(first, second, rel_tol=1e-9)
    return first is not COMPUTED and first == second


class Writer:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.script = flow.script
        self.notes: list[str] = []
        self.left_out: list[str] = []
        """The values that have no place, each with the reason."""

    def argument(self, call: cst.Call, name: str, default: Any = COMPUTED, position: int | None = None) -> Place:
        by_position = [] if position is None else positionals_of(call)[position:]
        if written := keyword_of(call, name) or next(iter(by_position), None):
            return Place(written, name, [written])
        return Place(call, name, self.flow.keyword(call, name), "keyword", default)

    def origins(self, place: Place) -> list[Node]:
        return self.flow.origins(*place.sources)

    def values(self, place: Place) -> list[Any]:
        """Return the values that the script may have there, of which any may be `COMPUTED`."""
        return [self.flow.value(origin) for origin in self.origins(place)] or [place.default]

    def has(self, place: Place, value: Any) -> bool:
        return any(is_same(one, value) for one in self.values(place))

    def is_imported(self, call: cst.Call) -> bool:
        """Whether the call runs code that is out of sight, and may do more than keep or show its arguments."""
        is_harmless = self.script.is_call(call, f"{MAKES_A_RECORD}|{_ONLY_SHOWS}|vars|asdict|update|set_defaults")
        return not is_harmless and not self.flow.definitions.callees(call)

    def leave_out(self, setting: Setting, why: str, places: Sequence[Place] = ()) -> None:
        lines = ", ".join(dict.fromkeys(self.script.where(place.node) for place in places))
        where = f" ({lines})" if lines else ""
        self.left_out.append(f"{setting.name}={self.script.spell(setting.value)}: {why}{where}")

    def put(self, setting: Setting, places: Sequence[Place], also: Sequence[Place] = ()) -> None:
        """Give all these places the value. It does no harm if those in `also` get it too."""
        to_change = [place for place in places if not self._stays(place, setting)]
        constants = {place: self._constants(place, setting) for place in to_change}
        served = [place for place in places if place not in constants or constants[place]]
        for place, literals in constants.items():
            other_use = self._other_use(literals, [*served, *also]) if literals else None
            if other_use or not literals:
                self._overwrite(place, setting, other_use)
                continue
            for literal in literals:
                new = self.script.replace(literal, setting.value)
                self.note(literal, f"{setting.name}: {self.script.code(literal)} -> {new}")

    def multiply(self, setting: Setting, place: Place, factor: float) -> None:
        if place.kind != "expression":
            self.leave_out(setting, "it is the highest of several rates, and this one cannot be read", [place])
            return
        self.script.multiply(place.node, factor)
        self.note(place.node, f"{place.name} is computed, and is now multiplied by {factor}, as in the trial")

    def note(self, node: Node, text: str) -> None:
        if (note := f"{self.script.where(node)}: {text}") not in self.notes:
            self.notes.append(note)

    def _stays(self, place: Place, setting: Setting) -> bool:
        values = self.values(place)
        if not place.sources:  # where a class may have a default of its own
            return is_same(place.default, setting.value) and (setting.is_unchanged or setting.baseline is COMPUTED)
        if all(is_same(one, setting.value) for one in values):
            return True
        if setting.is_unchanged and not self.has(place, setting.value) and COMPUTED in values:
            value = self.script.spell(setting.value)
            self.note(place.node, f"{setting.name} is left to the script to compute. The search ran with {value}")
        return setting.is_unchanged and (COMPUTED in values or self.has(place, setting.value))

    def _constants(self, place: Place, setting: Setting) -> list[Node]:
        """Return the literals that are shown to give the place its value."""
        origins = self.origins(place)
        reached = self.flow.reached(place.sources)
        if any(self.script.literal(origin) is COMPUTED for origin in origins):
            return []
        if not setting.value and any(isinstance(one, cst.BooleanOperation) for one in reached):  # `steps or 100`
            return []
        is_plain = place.kind == "expression" and all(isinstance(one, cst.Name) or one in origins for one in reached)
        if is_plain and len(origins) == 1:
            return origins
        literals = [origin for origin in origins if is_same(self.script.literal(origin), setting.baseline)]
        is_a_fraction = isinstance(setting.value, float) and not setting.value.is_integer()
        return [] if is_a_fraction and any(map(self._may_be_rounded, literals)) else literals

    def _may_be_rounded(self, literal: Node) -> bool:
        """Whether it is a whole number whose type a parser of flags may keep to."""
        parent = self.script.parents[literal]
        is_of_an_option = isinstance(parent, cst.Arg) and parent.keyword and parent.keyword.value == "default"
        is_a_default = is_of_an_option or isinstance(parent, cst.Param | cst.AnnAssign)
        return isinstance(literal, cst.Integer) and bool(is_a_default)

    def _other_use(self, literals: list[Node], places: Sequence[Place]) -> Node | None:
        """Return an expression that reads one of the literals, and neither leads to the places nor only shows it."""
        on_the_way = set(self.flow.reached(source for place in places for source in place.sources))
        for node in self.script.reads:
            is_another = node not in on_the_way and not self._is_only_shown(node)
            if is_another and any(origin in literals for origin in self.flow.origins(node)):
                return node
        return None

    def _is_only_shown(self, node: Node) -> bool:
        if self.script.enclosing(node, cst.FormattedString) or self.script.enclosing(node, cst.Assert):
            return True
        return self.script.is_call(self.script.enclosing(node, cst.Call), _ONLY_SHOWS)

    def _overwrite(self, place: Place, setting: Setting, other_use: Node | None) -> None:
        script, node = self.script, place.node
        new = script.spell(setting.value)
        if place.kind == "expression":
            change = f"`{script.code(node)}` -> {script.replace(node, setting.value)}"
        elif place.kind != "keyword":
            script.assign(node, place.name, setting.value, is_after=place.kind == "after")
            change = f"set to {new} in a new line"
        elif isinstance(node, cst.Call) and not place.sources:
            script.add(node, place.name, setting.value)
            change = f"added as {new}"
        elif isinstance(node, cst.Call) and script.override(node, place.name, setting.value):
            change = f"set to {new}, over what the dict has"
        else:
            self.leave_out(setting, "it may be in any of several dicts", [place])
            return
        self.note(node, f"{setting.name}: {change}{self._why_here(place, other_use)}")

    def _why_here(self, place: Place, other_use: Node | None) -> str:
        origins = self.origins(place)
        if other_use:
            return f". The old value stays for {self.script.where(other_use)}, as in the trials"
        if flags := [self.flow.flags[origin].flag for origin in origins if origin in self.flow.flags]:
            return f". It takes the place of your command's {flags[0]}"
        if place.kind != "expression" or COMPUTED not in self.values(place):
            return ""
        formulas = [one for one in origins if one is not UNKNOWN and self.flow.value(one) is COMPUTED]
        if not formulas:
            return ". It may have come from outside the script"
        if place.node in formulas:
            return ". It was computed"
        return f". It was computed at {self.script.where(formulas[0])}"
