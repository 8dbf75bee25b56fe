"""Link the calls in a script to the functions and classes that it defines."""

import libcst as cst
from libcst import metadata

from tuner.trainers.export.script.source import Node, Script

_PLAIN_BASES = ("object", "NamedTuple", "BaseModel")


class Definitions:
    def __init__(self, script: Script) -> None:
        self._script = script
        scopes = {scope for scope in script.scopes.values() if scope}
        self._accesses: dict[Node, metadata.Access] = {one.node: one for scope in scopes for one in scope.accesses}
        self._methods = [function for function in script.all(cst.FunctionDef) if self.class_of(function)]
        self._callees = {call: self._find_callees(call) for call in script.all(cst.Call)}

    def bindings(self, name: cst.Name) -> list[Node]:
        """Return the targets, parameters, definitions and imports that may have bound this name."""
        found = self._accesses[name].referents if name in self._accesses else ()
        return sorted((one.node for one in found if isinstance(one, metadata.Assignment)), key=self._script.start)

    def callees(self, call: cst.Call) -> list[cst.FunctionDef | cst.ClassDef]:
        """Return the script's own functions that the call may run. A class without an `__init__` stands for itself."""
        return self._callees[call]

    def callers(self, definition: Node) -> list[cst.Call]:
        return [call for call, callees in self._callees.items() if definition in callees]

    def handed_to(self, definition: cst.FunctionDef | cst.ClassDef) -> list[cst.Call]:
        """Return the calls that may call this function or class with anything, as those that get it as an argument."""
        calls = []
        for node, access in self._accesses.items():
            if any(getattr(one, "node", None) is definition for one in access.referents):
                parent = self._script.parents[node]
                is_loaded = isinstance(parent, cst.Attribute) and parent.attr.value.startswith(("load", "from_"))
                if is_loaded or isinstance(parent, cst.Arg | cst.Element):
                    calls.append(self._script.enclosing(node, cst.Call))
        return [call for call in calls if call and not self._script.is_call(call, "super|isinstance")]

    def fields(self, owner: cst.ClassDef) -> list[cst.Name]:
        names = [one for one in self._script.targets if isinstance(one, cst.Name) and self.class_of(one) is owner]
        return sorted(names, key=self._script.start)

    def class_of(self, member: Node) -> cst.ClassDef | None:
        """Return the class in whose own body a method or a field stands."""
        definitions = (one for one in self._script.ancestors(member) if isinstance(one, cst.FunctionDef | cst.ClassDef))
        owner = next(definitions, None)
        return owner if isinstance(owner, cst.ClassDef) else None

    def classes_named(self, name: Node) -> list[cst.ClassDef]:
        bindings = self.bindings(name) if isinstance(name, cst.Name) else []
        return [one for one in bindings if isinstance(one, cst.ClassDef)]

    def lineage(self, owner: cst.ClassDef) -> list[cst.ClassDef]:
        """Return the class, and then those of its ancestors that the script defines."""
        found = [owner]
        for one in found:
            found += [base for name in one.bases for base in self.classes_named(name.value) if base not in found]
        return found

    def foreign_bases(self, owner: cst.ClassDef) -> list[str]:
        """Return the full names of the imported classes whose code may read the attributes of this one."""
        bases = [base.value for one in self.lineage(owner) for base in one.bases if not self.classes_named(base.value)]
        return [self._script.full_name(base) for base in bases if self._script.last_name(base) not in _PLAIN_BASES]

    def parameters(self, function: cst.FunctionDef) -> list[cst.Param]:
        """Return the parameters that a call fills by position, so without `self`."""
        found = [*function.params.posonly_params, *function.params.params]
        is_static = any(self._script.last_name(one.decorator) == "staticmethod" for one in function.decorators)
        return found[1:] if self.class_of(function) and not is_static else found

    def _find_callees(self, call: cst.Call) -> list[cst.FunctionDef | cst.ClassDef]:
        if isinstance(call.func, cst.Name):
            functions = [one for one in self.bindings(call.func) if isinstance(one, cst.FunctionDef)]
            classes = self.classes_named(call.func)
            return [*functions, *(self._method(self.lineage(one), "__init__") or one for one in classes)]
        if not isinstance(call.func, cst.Attribute):
            return []
        name, receiver = call.func.attr.value, call.func.value
        if self._script.is_call(receiver, "super"):
            owner = self._script.enclosing(call, cst.ClassDef)
            inherited = owner and self._method(self.lineage(owner)[1:], name)
            return [inherited] if inherited else []
        if not isinstance(receiver, cst.Name):
            return []
        if any(isinstance(one, cst.Import | cst.ImportFrom) for one in self.bindings(receiver)):
            return []
        return [method for method in self._methods if method.name.value == name]

    def _method(self, classes: list[cst.ClassDef], name: str) -> cst.FunctionDef | None:
        named = [method for method in self._methods if method.name.value == name]
        return next((method for owner in classes for method in named if self.class_of(method) is owner), None)
