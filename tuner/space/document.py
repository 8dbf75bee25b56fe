"""Read settings and remember where each key was written, so that an error can point at it."""

import contextlib
import functools
import typing
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

import pydantic

from tuner.errors import InputError, KeyPath, SettingError, nearest_word, suggest
from tuner.files import read_text
from tuner.space import dotted, secrets, yaml_io


class Settings(pydantic.BaseModel):
    """The base of every model that users fill in."""

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        wanted = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and wanted in (int, float, int | None, float | None):
            raise ValueError(f"must be a number, but is {str(value).lower()}.")
        return value


Model = TypeVar("Model", bound=pydantic.BaseModel)


def validate(model: type[Model], data: Any) -> Model:
    """Return the validated model, or raise a SettingError for its first fault.

    An unknown key is reported first, since it often explains the other faults.
    """
    try:
        return model.model_validate(data)
    except pydantic.ValidationError as failure:
        errors = failure.errors()
    error = next((error for error in errors if error["type"] == "extra_forbidden"), errors[0])
    path = tuple(step for step in error["loc"] if step != "[key]")
    given = error["input"]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, SettingError):
        raise SettingError(path + cause.path, cause.problem)
    if error["type"] == "extra_forbidden":
        problem = f"unknown key. {_hint_for_unknown(model, path)}"
    elif error["type"] == "missing":
        problem = "this key is required. Add it."
    elif cause is not None:
        problem = str(cause)
    elif error["type"] in ("model_type", "dict_type"):
        problem = f"must be a mapping of `key: value`, but is {given!r:.60}."
    else:
        problem = f"{error['msg'].replace('Input should', 'must')}, but is {given!r:.60}."
    raise SettingError(path, problem)


def _hint_for_unknown(model: type[pydantic.BaseModel], path: KeyPath) -> str:
    key = path[-1]
    hint = suggest(key, _keys_at(model, path[:-1]))
    if len(path) > 1:
        return hint
    for section in model.model_fields:
        if key in _keys_at(model, (section,)):
            return f"It goes under `{section}`."
    if not nearest_word(key, _keys_at(model, ())) and "config" in model.model_fields:
        hint += " A trainer's own settings go under `config`."
    return hint


def _keys_at(model: type[pydantic.BaseModel], path: KeyPath) -> list[str]:
    for step in path:
        if step in model.model_fields:
            model = next(_models_in(model.model_fields[str(step)].annotation), model)
    return list(model.model_fields)


def _models_in(annotation: Any) -> Iterator[type[pydantic.BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        yield annotation
    for inner in typing.get_args(annotation):
        yield from _models_in(inner)


@dataclass
class Document:
    data: dict[str, Any]
    name: str
    places: dict[KeyPath, str] = field(default_factory=dict)
    text: str = ""
    scalars: yaml_io.Scalars = yaml_io.scalar
    """The function that parsed the unquoted words of `text`."""

    @classmethod
    def read(cls, path: Path, scalars: yaml_io.Scalars = yaml_io.scalar) -> Self:
        text = read_text(path, yaml_io.MAX_BYTES)
        with secrets.masked_in_errors(lambda: secrets.found_in_file(text)):
            data, lines = yaml_io.parse(text, str(path), scalars)
            if not isinstance(data, dict):
                found = "is empty" if data is None else f"holds {data!r:.60}"
                raise InputError(f"{path}:1: expected lines of `key: value`, but the file {found}.")
        return cls(data, str(path), {key: f"{path}:{line}" for key, line in lines.items()}, text, scalars)

    def set(self, key: str, value: Any) -> None:
        section, is_inside, _ = key.partition(".")
        if is_inside and self.data.get(section) is True:  # as in `confirm: true`, which stands for its defaults
            self.data[section] = {}
        with secrets.masked_in_errors(self.find_secrets):
            try:
                path = dotted.put(self.data, key, value)
            except SettingError as error:
                raise InputError(f"--set {error}") from None
        self.places = {known: place for known, place in self.places.items() if known[: len(path)] != path}
        for depth in range(1, len(path) + 1):
            self.places.setdefault(path[:depth], "--set")

    def find_secrets(self) -> Collection[str]:
        return secrets.found_in(self.data) | secrets.found_in_file(self.text)

    def place(self, path: KeyPath) -> str:
        """Return the file and line of the key, or of the nearest key around it."""
        for depth in range(len(path), -1, -1):
            if path[:depth] in self.places:
                return self.places[path[:depth]]
        return self.name

    @contextlib.contextmanager
    def blame(self) -> Iterator[None]:
        """Add the file and line to a SettingError that is raised inside the block, and mask the secrets in it."""
        with secrets.masked_in_errors(self.find_secrets):
            try:
                yield
            except SettingError as error:
                raise InputError(f"{self.place(error.path)}: {error}") from None


def parse_overrides(assignments: Iterable[str], flag: str = "--set ") -> dict[str, Any]:
    """Parse KEY=VALUE words. An error message shows `flag` before the word."""
    values = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        with secrets.masked_in_errors(functools.partial(secrets.found_in_file, assignment)):
            if not equals or not key:
                example = f", as in {flag}config.learning_rate=3e-4" if flag else ""
                raise InputError(f"{flag}{assignment}: write KEY=VALUE{example}.")
            values[key] = parse_value(text, f"{flag}{key}")
    return values


def parse_value(text: str, name: str) -> Any:
    """Parse a list, a mapping or a quoted value as YAML, and anything else as a single unquoted word."""
    is_structured = text.startswith(("[", "{", "'", '"'))
    return yaml_io.parse(text, name)[0] if is_structured else yaml_io.scalar(text)
