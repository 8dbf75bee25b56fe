"""Read and write YAML.

In our own files `1e-5` is a number, `no` is text, and a repeated key is an error.
A file that belongs to another program is read as PyYAML reads it, so there `no` is false.
"""

import contextlib
import json
import re
from collections.abc import Callable
from typing import Any

import yaml

from tuner.errors import InputError, KeyPath

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 50_000

_NULL = re.compile(r"|~|null|Null|NULL|None")
_BOOL = re.compile(r"true|True|TRUE|false|False|FALSE")
_INT = re.compile(r"[-+]?[0-9]{1,200}(_[0-9]{3}){0,20}")
_FLOAT = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_SPECIAL = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_SURROGATE_PAIR = re.compile(r"\\ud[89ab]..\\ud[c-f]..", re.IGNORECASE)
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_RESOLVER = yaml.resolver.Resolver()

Scalars = Callable[[str], Any]
"""A function that returns the value of an unquoted word."""


def scalar(text: str) -> Any:
    """Return what an unquoted word stands for in our own files."""
    if _NULL.fullmatch(text):
        return None
    if _BOOL.fullmatch(text):
        return text.lower() == "true"
    if _INT.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    if _SPECIAL.fullmatch(text):
        return float(text.replace(".", ""))
    return text


def pyyaml_scalar(text: str) -> Any:
    """Return what an unquoted word stands for to a trainer that reads its config with PyYAML or OmegaConf."""
    kind = _RESOLVER.resolve(yaml.ScalarNode, text, (True, False)).rpartition(":")[2]
    if kind in ("bool", "int", "float", "null"):
        with contextlib.suppress(ValueError):  # as of `0x_`, or of a number with thousands of digits
            return yaml.safe_load(text)
    # PyYAML leaves 1e-5 as text, but every trainer goes on to take it for the number.
    return float(text) if _FLOAT.fullmatch(text) and not _INT.fullmatch(text) else text


class _Reader:
    """Build values from the parser's events, so that the limits hold before anything large exists."""

    def __init__(self, text: str, name: str, scalars: Scalars) -> None:
        self.name = name
        self.scalars = scalars
        self.events = yaml.parse(text, _LOADER)
        self.lines: dict[KeyPath, int] = {}
        self.anchors: dict[str, Any] = {}
        self.values = 0
        self.line = 1

    def fail(self, problem: str) -> InputError:
        return InputError(f"{self.name}:{self.line}: {problem}")

    def next(self) -> Any:
        event: Any = next(self.events)
        self.line = event.start_mark.line + 1
        return event

    def count(self, path: KeyPath) -> None:
        self.values += 1
        if len(path) > MAX_DEPTH:
            raise self.fail(f"nested more than {MAX_DEPTH} deep. Flatten it.")
        if self.values > MAX_VALUES:
            raise self.fail(f"more than {MAX_VALUES:,} values once aliases are expanded, too many for a settings file.")
        self.lines.setdefault(path, self.line)

    def document(self) -> Any:
        found = []
        while not isinstance(event := self.next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                value = self.value(self.next(), ())
                if value is not None:
                    found.append(value)
        if len(found) > 1:
            raise self.fail("holds more than one YAML document. Remove the `---` between them.")
        return found[0] if found else None

    def value(self, event: Any, path: KeyPath) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.fail(f"*{event.anchor} names no finished anchor. Quote it if it is text.")
            return self.copy(self.anchors[event.anchor], path)
        self.count(path)
        tag = (event.tag or "").removeprefix("tag:yaml.org,2002:")
        if tag not in ("", "!", "str", "int", "float", "bool", "null", "map", "seq"):
            raise self.fail(f"the tag {tag} is not supported. Write a plain value.")
        result: Any
        if isinstance(event, yaml.ScalarEvent):
            is_text = tag == "str" or (event.style and not tag)  # a style is quotes or a block
            result = event.value if is_text else self.scalars(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            result = []
            while not isinstance(item := self.next(), yaml.SequenceEndEvent):
                result.append(self.value(item, (*path, len(result))))
        else:
            result = self.mapping(path, event.flow_style)
        if event.anchor:
            self.anchors[event.anchor] = result
        return result

    def mapping(self, path: KeyPath, is_inline: bool) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        merged: dict[Any, Any] = {}
        while not isinstance(event := self.next(), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self.fail("a key must be a plain word.")
            key = int(event.value) if not event.style and _INT.fullmatch(event.value) else event.value
            if key in own:
                dotted = ".".join(map(str, (*path, key)))
                first = self.lines[(*path, key)]
                raise self.fail(f"{dotted}: this key is repeated (first on line {first}). Keep one.")
            self.lines[(*path, key)] = self.line
            following = self.next()
            if is_inline and isinstance(following, yaml.ScalarEvent) and not (following.value or following.style):
                self._refuse_stray(event.value)
            value = self.value(following, (*path, key))
            if key != "<<":
                own[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise self.fail("`<<` merges mappings only.")
                merged = source | merged
        return merged | own

    def _refuse_stray(self, key: str) -> None:
        """Refuse a key that nobody meant, as in `{a: 0,001}` and `{a:1}`, which are valid YAML."""
        if ":" in key:
            raise self.fail(f"`{key}` needs a space after its colon.")
        if key[:1].isdigit():
            raise self.fail(f"a comma splits a number at `,{key}`. Write 0.001 and 1000.")

    def copy(self, value: Any, path: KeyPath) -> Any:
        self.count(path)
        if isinstance(value, dict):
            return {key: self.copy(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.copy(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, str):
            self.values += len(value) // 100  # a long text, repeated, is large too
        return value


def parse(text: str, name: str, scalars: Scalars = scalar) -> tuple[Any, dict[KeyPath, int]]:
    """Return the value of YAML or JSON text, and the line of each key."""
    text = _mended(text)
    try:
        reader = _Reader(text, name, scalars)
        return reader.document(), reader.lines
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, name) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{name}: not valid YAML: {str(error).splitlines()[0]}.") from None


def _mended(text: str) -> str:
    if text.lstrip().startswith("{"):  # JSON may indent with tabs and escape in pairs, which YAML refuses
        text = re.sub(r"(?m)^\t+", " ", text)
        text = _SURROGATE_PAIR.sub(lambda match: json.loads(f'"{match[0]}"'), text)
    # Text pasted from a web page is indented with no-break spaces, which YAML takes as part of the key.
    return re.sub(r"(?m)(^|(?<=:))[ \xa0]+", lambda match: " " * len(match[0]), text)


def _syntax_error(error: yaml.MarkedYAMLError, text: str, name: str) -> InputError:
    mark = error.problem_mark or error.context_mark
    line = mark.line + 1 if mark else 1
    content = "".join(text.split("\n")[line - 1 : line])
    if content.startswith("```"):
        fix = "Remove this line of Markdown."
    elif "\t" in content:
        fix = "Indent with spaces, not tabs."
    else:
        fix = "Check the indentation, quotes and brackets."
    began = f" ({error.context}, line {error.context_mark.line + 1})" if error.context_mark else ""
    return InputError(f"{name}:{line}: not valid YAML: {error.problem}{began}. {fix}")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # PyYAML quotes what it would misread; this adds what `scalar` would.
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if scalar(text) == text else "'")


_Dumper.add_representer(str, _Dumper.represent_text)


def dump(value: Any, is_inline: bool = False) -> str:
    """Return YAML that both `parse` and plain PyYAML read back as `value`."""
    return yaml.dump(
        value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6, default_flow_style=is_inline
    )


def inline(value: Any) -> str:
    """Format the value as it would stand after a key's colon."""
    in_brackets = dump([value], is_inline=True).strip()  # a lone scalar would get a document's end marker
    return in_brackets[1:-1]
