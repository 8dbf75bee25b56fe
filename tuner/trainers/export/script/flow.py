"""Follow a value in a script back to the places where it may be written.

Nothing is run, so a value has every source that some run could give it. What cannot be followed is its own origin.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import libcst as cst

from tuner.trainers.export.script.calls import Definitions
from tuner.trainers.export.script.options import Command, Given, flags_for, options_in
from tuner.trainers.export.script.source import Node, Script, keyword_of, positionals_of

MAKES_A_RECORD = "dict|OrderedDict|SimpleNamespace|Namespace|EasyDict|AttrDict|AttributeDict"
_PASSES_ON = "float|vars|asdict|copy|deepcopy"
_PARSES = "parse_args|parse_known_args"
_PARSES_DATACLASSES = "parse_args_into_dataclasses|parse_args_and_config"
_MAKES_FLAGS = "Fire|run|cli|HfArgumentParser|TrlParser"  # of a function's parameters or a dataclass's fields

UNKNOWN = cst.Name("unknown")
"""The origin of a value that the script does not show."""


class Flow:
    def __init__(self, script: Script, command: Command) -> None:
        self.script = script
        self.definitions = Definitions(script)
        self.flags: dict[Node, Given] = {}
        """The origins that stand for a flag of the command."""
        self._command = command
        self._options = options_in(script)
        self._sources: dict[Node, list[Node]] = {}
        self._members: dict[tuple[Node, str], list[Node]] = {}
        self.stores: dict[str | None, list[tuple[Node, Node]]] = defaultdict(list)
        """By key, each object that is assigned to, with the target or the `setattr`. None stands for any key."""
        for target in script.targets:
            if isinstance(target, cst.Attribute | cst.Subscript):
                access = self.access(target)
                self.stores[access[1] if access else None].append((target.value, target))
        self.stores[None] += [(call.args[0].value, call) for call in script.calls("setattr") if call.args]

    def reached(self, nodes: Iterable[Node]) -> list[Node]:
        """Return the expressions, and all that their values may have come through."""
        found = list(nodes)
        for one in found:
            found += [source for source in self._sources_of(one) if source not in found]
        return found

    def origins(self, *nodes: Node) -> list[Node]:
        """Return the literals, objects and computations that the expressions may stand for."""
        return [one for one in self.reached(nodes) if not self._sources_of(one)]

    def value(self, origin: Node) -> Any:
        return self.flags[origin].value if origin in self.flags else self.script.literal(origin)

    def access(self, node: Node) -> tuple[Node, str] | None:
        """Return the object and the key of `a.key`, `a["key"]`, `a.get("key")` or `getattr(a, "key")`."""
        if isinstance(node, cst.Attribute):
            return node.value, node.attr.value
        parts: list[Node] = []
        if isinstance(node, cst.Subscript) and isinstance(node.slice[0].slice, cst.Index):
            parts = [node.value, node.slice[0].slice.value]
        elif isinstance(node, cst.Call) and self.script.is_call(node, "get|getattr"):
            parts = [*_receiver_of(node), *positionals_of(node)]
        if len(parts) > 1 and isinstance(key := self.script.literal(parts[1]), str):
            return parts[0], key
        return None

    def members(self, holder: Node, key: str) -> list[Node]:
        """Return what an object may have under a key or an attribute."""
        if (holder, key) not in self._members:
            self._members[holder, key] = []  # for an object that is made of itself
            origins = self.origins(holder)
            found = [one for origin in origins for one in self._made_with(origin, key)]
            self._members[holder, key] = found + self._given_later(origins, key)
        return self._members[holder, key]

    def keyword(self, call: cst.Call, name: str) -> list[Node]:
        """Return what a call may give for a keyword, by itself or through a `**dict`."""
        if written := keyword_of(call, name):
            return [written]
        return [one for argument in call.args if argument.star == "**" for one in self.members(argument.value, name)]

    def assigned(self, target: Node) -> list[Node]:
        parent = self.script.parents[target]
        if isinstance(parent, cst.AssignTarget):
            parent = self.script.parents[parent]
        if isinstance(parent, cst.Assign | cst.AnnAssign):
            return [parent.value] if parent.value else []
        targets = self.script.parents[parent]
        if not isinstance(targets, cst.Tuple | cst.List) or self.script.all(cst.StarredElement, within=targets):
            return [UNKNOWN]
        return self._items(self.assigned(targets), _elements_of(targets).index(target))

    def flag(self, flags: list[str]) -> Node | None:
        """Return the origin that stands for the command's value, if it has one of these flags."""
        given = self._command.given(flags)
        if given and given not in self.flags.values():
            self.flags[cst.Name("flag")] = given
        return next((origin for origin, one in self.flags.items() if one == given), None)

    # One step back

    def _sources_of(self, node: Node) -> list[Node]:
        if node not in self._sources:
            self._sources[node] = []  # for a value that depends on itself
            if node in self.script.parents:
                self._sources[node] = list(dict.fromkeys(self._find_sources(node)))
        return self._sources[node]

    def _find_sources(self, node: Node) -> list[Node]:
        if isinstance(node, cst.Name):
            return [source for one in self.definitions.bindings(node) for source in self._bound(one)]
        if isinstance(node, cst.Param):
            return self._passed(node)
        if isinstance(node, cst.IfExp):
            return [node.body, node.orelse]
        if isinstance(node, cst.BooleanOperation):
            return [node.left, node.right]
        if access := self.access(node):
            return self._read(node, *access)
        if isinstance(node, cst.Subscript) and isinstance(index := node.slice[0].slice, cst.Index):
            place = self.script.literal(index.value)
            return self._items([node.value], place) if isinstance(place, int) else []
        return self._returned(node) if isinstance(node, cst.Call) else []

    def _bound(self, binding: Node) -> list[Node]:
        if isinstance(binding, cst.Param | cst.ClassDef):
            return [binding]
        return self.assigned(binding) if isinstance(binding, cst.Name) else [UNKNOWN]

    def _read(self, node: Node, holder: Node, key: str) -> list[Node]:
        if key == "__dict__":
            return [holder]
        if not isinstance(node, cst.Call):
            return self.members(holder, key)
        default = [*_receiver_of(node), *positionals_of(node)][2:]
        return [*self.members(holder, key), *default]

    def _items(self, sequences: list[Node], place: int) -> list[Node]:
        found: list[Node] = []
        parsers = self.script.calls("HfArgumentParser|TrlParser")
        for whole in self.origins(*sequences):
            items: list[Node] = []
            if self.script.is_call(whole, _PARSES_DATACLASSES) and len(parsers) == 1 and parsers[0].args:
                items = _elements_of(parsers[0].args[0].value) or [parsers[0].args[0].value]
            elif self.script.is_call(whole, "parse_known_args"):
                items = [whole]
            rest = (items or _elements_of(whole))[place:]
            found.append(rest[0] if rest else UNKNOWN)
        return found

    def _returned(self, call: cst.Call) -> list[Node]:
        if self.script.is_call(call, _PASSES_ON):
            return [*positionals_of(call), *_receiver_of(call)][:1]
        if self.script.is_call(call, "field|Field") and (default := keyword_of(call, "default")):
            return [default]
        if classes := self.definitions.classes_named(call.func):
            return list(classes)
        found: list[Node] = []
        for callee in self.definitions.callees(call):
            for one in self.script.all(cst.Return, within=callee):
                if one.value and self.script.enclosing(one, cst.FunctionDef) is callee:
                    found.append(one.value)
        return found

    def _passed(self, parameter: cst.Param) -> list[Node]:
        function = self.script.parents[self.script.parents[parameter]]
        if parameter.star in ("*", "**") or not isinstance(function, cst.FunctionDef):
            return []
        name = parameter.name.value
        order = self.definitions.parameters(function)
        owner = self.definitions.class_of(function)
        if owner and parameter not in order and parameter not in function.params.kwonly_params:
            return [one for one in self.script.all(cst.ClassDef) if owner in self.definitions.lineage(one)]  # self
        if of_click := self._parsed(name, within=function.decorators):
            return of_click
        defaults: list[Node] = [parameter.default] if parameter.default else []
        return self._filled(function, [one.name.value for one in order], name, defaults)

    def _filled(
        self, callee: cst.FunctionDef | cst.ClassDef, order: list[str], name: str, defaults: list[Node]
    ) -> list[Node]:
        """Return what the calls of a function or a dataclass give for one name."""
        callers = self.definitions.callers(callee)
        found = [] if callers else list(defaults)
        for call in callers:
            by_place = dict(zip(order, positionals_of(call), strict=False))
            if name in by_place:
                found.append(by_place[name])
            else:
                found += self.keyword(call, name) or defaults
            if any(argument.star == "*" for argument in call.args):
                found.append(UNKNOWN)
        owner = self.definitions.class_of(callee) if callee.name.value == "__init__" else None
        takers = self.definitions.handed_to(owner or callee)
        is_a_command = isinstance(callee, cst.FunctionDef) and callee.decorators and not callers
        if is_a_command or any(self.script.is_call(taker, _MAKES_FLAGS) for taker in takers):
            return self._unless_given(flags_for(name), found)
        return [*found, UNKNOWN] if takers else found

    def _unless_given(self, flags: list[str], defaults: list[Node]) -> list[Node]:
        if flag := self.flag(flags):
            return [flag]
        return defaults if defaults and self._command.shows_all_flags else [*defaults, UNKNOWN]

    # What an object holds

    def _made_with(self, origin: Node, key: str) -> list[Node]:
        if isinstance(origin, cst.Dict):
            return [one for element in origin.elements for one in self._entry(element, key)]
        if isinstance(origin, cst.ClassDef):
            return self._field(origin, key)
        if isinstance(origin, cst.Param) and origin.star == "**":
            return self._more_keywords(origin, key)
        if not isinstance(origin, cst.Call):
            return [] if self.script.literal(origin) is None else [UNKNOWN]
        if self.script.is_call(origin, _PARSES):
            reads_the_command = all(self.script.code(one.value) in ("[]", '""', "None") for one in origin.args)
            return self._parsed(key) if reads_the_command else [UNKNOWN]
        if self.script.is_call(origin, "save_hyperparameters"):
            return self._hyperparameter(origin, key)
        return self._arguments(origin, key) if self.script.is_call(origin, MAKES_A_RECORD) else [UNKNOWN]

    def _given_later(self, origins: list[Node], key: str) -> list[Node]:
        def is_the_object(node: Node) -> bool:
            return any(origin in origins and origin is not UNKNOWN for origin in self.origins(node))

        found = [one for holder, target in self.stores[key] if is_the_object(holder) for one in self.assigned(target)]
        found += [UNKNOWN for holder, _ in self.stores[None] if is_the_object(holder)]
        for call in self.script.calls("update|setdefault"):
            if any(map(is_the_object, _receiver_of(call))):
                found += self._arguments(call, key)
        return found

    def _arguments(self, call: cst.Call, key: str) -> list[Node]:
        """Return what a call such as `dict(base, key=1)` gives for a key."""
        inherited = [one for base in positionals_of(call) for one in self.members(base, key)]
        return inherited + self.keyword(call, key)

    def _entry(self, element: cst.BaseDictElement, key: str) -> list[Node]:
        if not isinstance(element, cst.DictElement):
            return self.members(element.value, key)
        own = self.script.literal(element.key)
        if not isinstance(own, str):
            return [UNKNOWN]
        return [element.value] if own == key else []

    def _parsed(self, name: str, within: Iterable[Node] | None = None) -> list[Node]:
        """Return the value of one of argparse's options, or of click's `within` a function's decorators."""
        found: list[Node] = []
        for option in self._options:
            if option.name == name and (within is None or self.script.parents[option.call] in within):
                calls = self.script.calls("set_defaults")
                defaults = self.keyword(option.call, "default")
                defaults += [one for call in calls for one in self.keyword(call, name)]
                found += self._unless_given(option.flags, defaults)
        return found

    def _more_keywords(self, parameter: cst.Param, key: str) -> list[Node]:
        function = self.script.enclosing(parameter, cst.FunctionDef)
        if not function or not self.definitions.callers(function):
            return [UNKNOWN]
        if any(one.name.value == key for one in (*function.params.params, *function.params.kwonly_params)):
            return []
        return self._filled(function, [], key, [])

    def _hyperparameter(self, call: cst.Call, key: str) -> list[Node]:
        """Return what Lightning keeps in `self.hparams`: of the objects that are given, or else of the arguments."""
        if objects := [one for one in positionals_of(call) if not isinstance(one, cst.SimpleString)]:
            return [one for holder in objects for one in self.members(holder, key)]
        function = self.script.enclosing(call, cst.FunctionDef)
        if function is None:
            return [UNKNOWN]
        parameters = function.params
        named: list[Node] = [one for one in (*parameters.params, *parameters.kwonly_params) if one.name.value == key]
        return named or (self.members(parameters.star_kwarg, key) if parameters.star_kwarg else [])

    def _field(self, owner: cst.ClassDef, key: str) -> list[Node]:
        """Return a field of a class, as its calls fill it."""
        lineage = self.definitions.lineage(owner)
        if key == "hparams":
            return [call for one in lineage for call in self.script.calls("save_hyperparameters", within=one)]
        fields = {name.value: name for one in reversed(lineage) for name in self.definitions.fields(one)}
        if key not in fields:
            return []
        order = [] if self.definitions.foreign_bases(owner) else list(fields)
        return self._filled(owner, order, key, self.assigned(fields[key]))


def _receiver_of(call: cst.Call) -> list[Node]:
    return [call.func.value] if isinstance(call.func, cst.Attribute) else []


def _elements_of(node: Node) -> list[Node]:
    return [element.value for element in node.elements] if isinstance(node, cst.Tuple | cst.List) else []
