"""Change values in a user's own YAML or JSON file, and leave every other character as it is."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from tuner.errors import KeyPath, SettingError
from tuner.space import dotted, yaml_io


@dataclass(eq=False)
class _Span:
    """Where a value stands in the text."""

    start: int
    end: int
    event: Any
    children: dict[Any, "_Span"] = field(default_factory=dict)
    key: "_Span | None" = None


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def edit(
    text: str,
    changes: Mapping[str, Any],
    removals: Iterable[str] = (),
    spelt_out: list[str] | None = None,
    scalars: yaml_io.Scalars = yaml_io.pyyaml_scalar,
) -> str:
    """Return the text with dotted keys set and removed.

    An alias of a changed value is replaced by the value that it had, and its key is added to `spelt_out`.
    """
    now = _value_of(text, scalars)
    wanted = dotted.overlay(now, changes)
    for key in removals:
        *sections, name = dotted.resolve(wanted, key)
        _at(wanted, tuple(sections)).pop(name)
    asked_for = set(_differences(now, wanted, ()))
    editor = _Editor(text)
    done: set[KeyPath] = set()
    # An edit may change other keys through their aliases, so the text is read again after each.
    while path := next(_differences(_value_of(editor.text, scalars), wanted, ()), None):
        if path in done:
            raise SettingError(path, "comes from a merge (`<<`), and cannot be taken out here. Write that section out.")
        done.add(path)
        if path not in asked_for and spelt_out is not None:
            spelt_out.append(".".join(map(str, path)))
        editor.make_equal(path, wanted)
    return editor.text


def _value_of(text: str, scalars: yaml_io.Scalars) -> Any:
    return yaml_io.parse(text, "the file", scalars)[0]


def _at(tree: Any, path: KeyPath) -> Any:
    for step in path:
        if isinstance(tree, dict) and step not in tree:
            return dotted.MISSING
        tree = tree[step]
    return tree


def _differences(now: Any, wanted: Any, path: KeyPath) -> Iterator[KeyPath]:
    """Yield the paths that differ. Additions come before removals, so that a section is never empty in between."""
    if isinstance(now, dict) and isinstance(wanted, dict) and wanted:
        for key in wanted | now:
            yield from _differences(now.get(key, dotted.MISSING), wanted.get(key, dotted.MISSING), (*path, key))
    elif isinstance(now, list) and isinstance(wanted, list) and len(now) == len(wanted):
        for index, pair in enumerate(zip(now, wanted, strict=True)):
            yield from _differences(*pair, (*path, index))
    elif not _is_same(now, wanted):
        yield path


def _is_same(one: Any, other: Any) -> bool:
    """Whether two values are the same. 1 and 1.0 are, and so are two NaNs, but 1 and true are not."""
    if repr(one) == repr(other):
        return True
    return one == other and isinstance(one, bool) == isinstance(other, bool)


class _Editor:
    def __init__(self, text: str) -> None:
        self.text = text
        self._is_json = _is_json(text)

    def make_equal(self, path: KeyPath, wanted: Any) -> None:
        holder = span = self._root()
        for depth, step in enumerate(path):
            if isinstance(span.event, yaml.AliasEvent):
                self._replace(span, _at(wanted, path[:depth]))
                return
            if step not in span.children:  # or it comes from a merge
                value = _at(wanted, path[: depth + 1])
                if value is not dotted.MISSING:
                    self._insert(span, step, value)
                return
            holder = span
            span = span.children[step]
        value = _at(wanted, path)
        if value is dotted.MISSING:
            self._remove(holder, span)
        else:
            self._replace(span, value)

    def _root(self) -> _Span:
        # Of the same length, so that the places hold.
        plain = re.sub("[\t\xa0]" if self._is_json else "\xa0", " ", self.text)
        events = yaml.parse(plain, yaml.SafeLoader)
        opening = next(event for event in events if isinstance(event, yaml.CollectionStartEvent))
        return _read(opening, events)

    def _written(self, value: Any, style: str | None = None) -> str:
        """Format the value on one line."""
        needs_double_quotes = isinstance(value, str) and (style == '"' or "\n" in value)
        if self._is_json or needs_double_quotes:
            return json.dumps(value, ensure_ascii=False)
        return yaml_io.inline(value)

    def _splice(self, start: int, end: int, new: str) -> None:
        self.text = self.text[:start] + new + self.text[end:]

    def _replace(self, span: _Span, value: Any) -> None:
        new = self._written(value, getattr(span.event, "style", None))
        if span.event.anchor and not isinstance(span.event, yaml.AliasEvent):
            new = f"&{span.event.anchor} {new}"
        is_block = isinstance(span.event, yaml.CollectionStartEvent) and not span.event.flow_style
        if span.key and (is_block or span.start == span.end):  # nothing stands after its colon yet
            self._splice(self.text.index(":", span.key.end) + 1, span.end, f" {new}")
        else:
            self._splice(span.start, span.end, new)

    def _insert(self, mapping: _Span, key: Any, value: Any) -> None:
        entry = f"{self._written(key)}: {self._written(value)}"
        first = next(iter(mapping.children.values()), None)
        if first is None or first.key is None:
            self._splice(mapping.end - 1, mapping.end - 1, entry)
            return
        before = self.text[self._start_of_line(first.key.start) : first.key.start]
        if mapping.event.flow_style:  # at the front, where no other line needs a new comma
            separator = ", " if before.strip() else f",\n{before}"
            self._splice(first.key.start, first.key.start, entry + separator)
        else:
            end = self._end_of_line(mapping.end)
            self._splice(end, end, f"\n{' ' * len(before)}{entry}")

    def _remove(self, mapping: _Span, span: _Span) -> None:
        assert span.key
        entries = list(mapping.children.values())
        index = entries.index(span)
        line_start = self._start_of_line(span.key.start)
        has_own_lines = not mapping.event.flow_style and not self.text[line_start : span.key.start].strip()
        if has_own_lines:
            self._splice(line_start, self._end_of_line(span.end) + 1, "")
        elif index + 1 < len(entries) and (following := entries[index + 1].key):
            self._splice(span.key.start, following.start, "")
        else:
            self._splice(entries[index - 1].end, span.end, "")

    def _start_of_line(self, position: int) -> int:
        return self.text.rfind("\n", 0, position) + 1

    def _end_of_line(self, position: int) -> int:
        found = self.text.find("\n", position)
        return len(self.text) if found < 0 else found


def _read(event: Any, events: Iterator[Any]) -> _Span:
    end = event.end_mark
    span = _Span(event.start_mark.index, end.index, event)
    if isinstance(event, yaml.ScalarEvent) and event.style in ("|", ">"):  # it would take in the line ends after it
        span.end = len(end.buffer[: span.end].rstrip())
    if not isinstance(event, yaml.CollectionStartEvent):
        return span
    inner: Any
    while not issubclass(type(inner := next(events)), yaml.CollectionEndEvent):
        if isinstance(event, yaml.MappingStartEvent):
            key = _read(inner, events)
            child = _read(next(events), events)
            child.key = key
            name = yaml_io.scalar(inner.value)
            is_whole_number = type(name) is int and not inner.style
            span.children[name if is_whole_number else inner.value] = child
        else:
            child = _read(inner, events)
            span.children[len(span.children)] = child
        span.end = child.end
    if event.flow_style:
        span.end = inner.end_mark.index
    return span
