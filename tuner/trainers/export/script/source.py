"""Read a script's syntax tree, and edit its text such that every other byte stays."""

import ast
import functools
import io
import re
import tokenize
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

import libcst as cst
from libcst import metadata

from tuner.errors import InputError

Node = cst.CSTNode
Kind = TypeVar("Kind", bound=cst.CSTNode)
COMPUTED: Any = object()
"""What stands for the value of an expression that is no literal."""
_NEWLINE = re.compile(r"\r\n?|\n")
_LITERALS = (cst.Integer, cst.Float, cst.SimpleString, cst.Name, cst.UnaryOperation)


class Script:
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.text, self.encoding = _read(path)
        if not self.text.strip():
            raise InputError(f"{path} is empty. If `> {path}` has emptied it, restore it from git or your editor.")
        try:
            tree = metadata.MetadataWrapper(cst.parse_module(self.text))
        except cst.ParserSyntaxError as error:
            raise InputError(f"{path}:{error.raw_line}: this is not valid Python. {error.message}") from None
        self.parents = tree.resolve(metadata.ParentNodeProvider)
        self.scopes = tree.resolve(metadata.ScopeProvider)
        self._ranges = tree.resolve(metadata.PositionProvider)
        self._line_starts = [0, *(newline.end() for newline in _NEWLINE.finditer(self.text)), len(self.text)]
        self._nodes = sorted(self.parents, key=self.start)
        self._newline = tree.module.default_newline
        self._replacements: dict[Node, str] = {}
        self._additions: dict[cst.Call, dict[str, str]] = {}
        self._overrides: dict[tuple[cst.Arg, cst.Arg], dict[str, Any]] = {}
        self._insertions: list[tuple[int, str]] = []
        self._by_kind: dict[type, list[Any]] = {}
        self._names: dict[Node, str] = {}

    # Reading

    def all(self, kind: type[Kind], within: Node | None = None) -> list[Kind]:
        """Return the nodes of this kind, in the order of the text."""
        if kind not in self._by_kind:
            self._by_kind[kind] = [node for node in self._nodes if isinstance(node, kind)]
        return [node for node in self._by_kind[kind] if within is None or within in self.ancestors(node)]

    @functools.cached_property
    def targets(self) -> list[Node]:
        """All that is assigned to."""
        found: list[Node] = [one.target for one in self.all(cst.AssignTarget)]
        found += [one.target for one in self.all(cst.AnnAssign)]
        found += [one.target for one in self.all(cst.AugAssign)]
        for target in found:
            if isinstance(target, cst.Tuple | cst.List):
                found += [element.value for element in target.elements]
        return found

    @functools.cached_property
    def reads(self) -> list[Node]:
        """The names, attributes and items that are read."""
        found = [*self.all(cst.Name), *self.all(cst.Attribute), *self.all(cst.Subscript), *self.calls("get|getattr")]
        targets = set(self.targets)
        return sorted((node for node in found if node not in targets), key=self.start)

    def imports(self, package: str) -> bool:
        modules = [one.module for one in self.all(cst.ImportFrom) if one.module]
        modules += [alias.name for one in self.all(cst.Import) for alias in one.names]
        return any(self.code(module).partition(".")[0] == package for module in modules)

    def statement_of(self, node: Node) -> Node | None:
        """Return the simple statement that works out the node once, in the statement's own scope."""
        kinds = (cst.BaseSmallStatement, cst.BaseStatement, cst.Lambda, cst.BaseComp)
        outer = next((one for one in self.ancestors(node) if isinstance(one, kinds)), None)
        return outer if isinstance(outer, cst.BaseSmallStatement) else None

    def ancestors(self, node: Node) -> Iterator[Node]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def enclosing(self, node: Node, kind: type[Kind]) -> Kind | None:
        return next((outer for outer in self.ancestors(node) if isinstance(outer, kind)), None)

    def start(self, node: Node) -> int:
        position = self._ranges[node].start
        return self._line_starts[position.line - 1] + position.column

    def end(self, node: Node) -> int:
        position = self._ranges[node].end
        return self._line_starts[position.line - 1] + position.column

    def where(self, node: Node) -> str:
        return f"{self.name}:{self._ranges[node].start.line}"

    def code(self, node: Node) -> str:
        """Return the node's text on one line."""
        return " ".join(self.text[self.start(node) : self.end(node)].split())

    def literal(self, node: Node) -> Any:
        """Return the value of a number, a string, a bool or None, and `COMPUTED` for all else."""
        if not isinstance(node, _LITERALS) or node not in self.parents:
            return COMPUTED
        try:
            return ast.literal_eval(self.text[self.start(node) : self.end(node)])
        except (ValueError, SyntaxError):
            return COMPUTED

    def full_name(self, node: Node) -> str:
        """Return the dotted name of what is imported, whatever its alias, and else the name as it is written."""
        if node not in self._names:
            scope = self.scopes.get(node)
            names = scope.get_qualified_names_for(node) if scope else set()
            imported = [one.name for one in names if one.source is metadata.QualifiedNameSource.IMPORT]
            self._names[node] = min(imported, default=self.code(node))
        return self._names[node]

    def last_name(self, node: Node) -> str:
        if isinstance(node, cst.Attribute):
            return node.attr.value
        return self.full_name(node).rpartition(".")[2] if isinstance(node, cst.Name) else ""

    def calls(self, pattern: str, within: Node | None = None) -> list[cst.Call]:
        return [call for call in self.all(cst.Call, within) if self.is_call(call, pattern)]

    def is_call(self, node: Node | None, pattern: str) -> bool:
        return isinstance(node, cst.Call) and re.fullmatch(pattern, self.last_name(node.func)) is not None

    # Editing

    def spell(self, value: Any, like: Node | None = None) -> str:
        """Write a value in the script's quotes. A small number gets an exponent, unless `like` has none."""
        if isinstance(value, float) and 0 < abs(value) < 1:
            is_like_a_decimal = isinstance(like, cst.Float) and "e" not in like.value.lower()
            has_exponent = abs(value) < 0.01 and not is_like_a_decimal
            return format(Decimal(repr(value)), "e" if has_exponent else "f")
        text = ascii(value)
        quotes = [string.quote for string in self.all(cst.SimpleString)]
        is_plain = '"' not in text and "\\" not in text
        return text.replace("'", '"') if is_plain and quotes.count('"') >= quotes.count("'") else text

    def replace(self, node: Node, value: Any) -> str:
        """Put a value in the node's place, and return its spelling."""
        text = self.spell(value, like=node)
        self._replacements[node] = f"{self.code(node.target)} = {text}" if isinstance(node, cst.AugAssign) else text
        return text

    def multiply(self, node: Node, factor: float) -> None:
        self._insertions += [(self.start(node), "("), (self.end(node), f") * {factor}")]

    def add(self, call: cst.Call, keyword: str, value: Any) -> None:
        self._additions.setdefault(call, {})[keyword] = f"{keyword}={self.spell(value)}"

    def override(self, call: cst.Call, keyword: str, value: Any) -> bool:
        """Give a keyword another value than the call's `**dict`s have for it, if those stand together."""
        places = [index for index, argument in enumerate(call.args) if argument.star == "**"]
        stand_together = places[-1] - places[0] == len(places) - 1
        if not stand_together:
            return False
        self._overrides.setdefault((call.args[places[0]], call.args[places[-1]]), {})[keyword] = value
        return True

    def assign(self, statement: Node, target: str, value: Any, is_after: bool) -> None:
        """Add an assignment before or after a simple statement."""
        assignment = f"{target} = {self.spell(value)}"
        indent = self._indent_of(statement)
        line = self.parents[statement]
        is_alone = isinstance(line, cst.SimpleStatementLine) and len(line.body) == 1
        between = self._newline + indent if is_alone else "; "
        if not is_after:
            self._insertions.append((self.start(statement), assignment + between))
        elif is_alone:  # behind its comment
            newline = _NEWLINE.search(self.text, self.end(statement))
            self._insertions.append((newline.start() if newline else len(self.text), between + assignment))
        else:
            self._insertions.append((self.end(statement), between + assignment))

    def edited(self) -> bytes:
        insertions = list(self._insertions)
        for (first, last), values in self._overrides.items():
            entries = "".join(f", {self.spell(key)}: {self.spell(value)}" for key, value in values.items())
            insertions += [(self.start(first), "**{"), (self.end(last), entries + "}")]
        for call, arguments in self._additions.items():
            insertions += self._to_append(call, list(arguments.values()))
        edits = [(self.start(node), self.end(node), text) for node, text in self._replacements.items()]
        edits += [(place, place, text) for place, text in insertions]
        pieces = []
        done = 0
        for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
            pieces += [self.text[done:start], text]
            done = end
        return ("".join(pieces) + self.text[done:]).encode(self.encoding)

    def _indent_of(self, node: Node) -> str:
        """Return what stands before the node in its line."""
        return self.text[self.start(node) - self._ranges[node].start.column : self.start(node)]

    def _to_append(self, call: cst.Call, arguments: list[str]) -> list[tuple[int, str]]:
        """Return where to insert what, for the call to end with these arguments in its own layout."""
        closing = self.end(call) - 1
        if not call.args:
            return [(closing, ", ".join(arguments))]
        last = call.args[-1]
        start, end = self.start(last), self.end(last)
        inline = "".join(f", {argument}" for argument in arguments)
        if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
            return [(start, "("), (end, ")" + inline)]
        indent = self._indent_of(last)
        if indent.strip():
            return [(end, inline)]
        newline = _NEWLINE.search(self.text, end, closing)
        if newline is None:
            return [(end, "".join(f",{self._newline}{indent}{argument}" for argument in arguments))]
        lines = ",".join(f"{newline.group()}{indent}{argument}" for argument in arguments)
        if isinstance(last.comma, cst.Comma) and self.start(last.comma) < newline.start():
            return [(newline.start(), lines + ",")]
        return [(end, ","), (newline.start(), lines)]


def keyword_of(call: cst.Call, name: str) -> cst.BaseExpression | None:
    return next((argument.value for argument in call.args if argument.keyword and argument.keyword.value == name), None)


def positionals_of(call: cst.Call) -> list[cst.BaseExpression]:
    return [argument.value for argument in call.args if not argument.keyword and not argument.star]


def _read(path: Path) -> tuple[str, str]:
    """Return the text and its encoding, as Python itself would read the file."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        return data.decode(encoding), encoding
    except (SyntaxError, UnicodeDecodeError):
        raise InputError(
            f"{path} is neither UTF-8 nor in an encoding that it declares, so Python cannot run it. Save it as UTF-8."
        ) from None
