"""Load a space file, or a dict, into a checked Spec."""

import copy
import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tuner.errors import InputError, SettingError
from tuner.session import as_number
from tuner.space import chosen, dotted, hydra, secrets, sweep, yaml_io
from tuner.space.conditions import check_conditions
from tuner.space.document import Document, validate
from tuner.space.hydra_sweeper import refuse_sweeper_file
from tuner.space.spec import Spec, is_task
from tuner.space.spelling import likely_meant


@dataclass(frozen=True)
class GivenAs:
    """What it takes to load the same space again."""

    file: str | None = None
    """The path of the space file, from the folder where relative paths start, or None for a dict."""
    overrides: dict[str, Any] = field(default_factory=dict)
    config_file: str | None = None
    """The path of the file that `config` names, from the same folder."""
    address: str | None = None
    """The Ray cluster that the command named."""


@dataclass
class Space:
    """A Spec, with what is known of where it came from."""

    spec: Spec
    folder: Path
    """The folder where relative paths start."""
    document: Document
    config_file: Document | None = None
    """The user's own file, if `config` names one."""
    function: Callable[..., Any] | None = None
    """The training function, if a dict gave the function itself as `train`."""
    notes: list[str] = field(default_factory=list)
    given_as: GivenAs = field(default_factory=GivenAs)
    is_sweep: bool = False

    def find_secrets(self) -> set[str]:
        """Return every secret that was given, even one that was overridden or stands in a comment."""
        in_config_file = self.config_file.find_secrets() if self.config_file else ()
        return {*self.spec.find_secrets(), *self.document.find_secrets(), *in_config_file}

    def files_with_secrets(self) -> list[str]:
        """Name the space file and the config file, from `folder`, if there is a secret in either."""
        names = [self.given_as.file, self.given_as.config_file] if self.find_secrets() else []
        return [name for name in names if name]

    def masked(self, message: str) -> str:
        return secrets.masked(message, self.find_secrets())

    def hidden(self) -> "Space":
        """Return the space as a run folder stores it, with a mark in the place of each secret."""
        found = self.find_secrets()
        document = replace(self.document, text=secrets.hidden_in_file(self.document.text, found))
        given_as = replace(self.given_as, overrides=secrets.hidden(self.given_as.overrides, found))
        return replace(self, spec=self.spec.hidden(), document=document, given_as=given_as)


def load_space(source: str | os.PathLike[str] | Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Space:
    function = None
    if isinstance(source, Mapping):
        data = dict(source)
        if callable(data.get("train")):
            function = data["train"]
            data["train"] = f"{function.__module__}:{getattr(function, '__qualname__', type(function).__name__)}"
        document = _from_dict(data)
        folder = Path.cwd()
        file_name = None
    else:
        document = Document.read(Path(source))
        folder = Path(source).absolute().parent
        file_name = Path(source).name
    notes: list[str] = []
    with document.blame():
        refuse_sweeper_file(document.data)
    is_sweep = sweep.is_sweep(document.data)
    if is_sweep:
        if file_name:  # W&B reads it with PyYAML
            document = Document.read(folder / file_name, yaml_io.pyyaml_scalar)
            path = folder / file_name
            folder = sweep.working_folder(document.data, folder)
            file_name = os.path.relpath(path, folder)
        document, notes = sweep.translate(document)

    overrides = _from_dict(dict(overrides or {})).data
    config_file = _assemble(document, folder, copy.deepcopy(overrides), notes)
    given_as = GivenAs(file_name, overrides, os.path.relpath(config_file.name, folder) if config_file else None)
    with document.blame():
        if is_sweep:
            sweep.complete(document.data)
        # `asha:` with nothing under it is as if it were absent.
        spec = validate(Spec, {key: value for key, value in document.data.items() if value is not None})
        notes += check_conditions(spec.space, spec.config, spec.space)
        chosen.check_enqueued(spec)
        _check_secrets(spec)
    notes += _notes_on_spelling(spec)
    return Space(spec, folder, document, config_file, function, notes, given_as, is_sweep)


def _assemble(document: Document, folder: Path, overrides: dict[str, Any], notes: list[str]) -> Document | None:
    """Merge the config file and the overrides into the document. Return that file, if there is one.

    An override may name the file or the command, so those come before Hydra composes, and `config`'s own keys after.
    """
    for key in ("train", "config"):
        if key in overrides:
            document.set(key, overrides[key])
    with document.blame():
        config_file = _include_config(document, folder)
    for key, value in overrides.items():
        if not dotted.is_within(key, "config"):
            document.set(key, value)
    if config_file and hydra.is_hydras(document.data, Path(config_file.name), folder):
        hydra.compose(document.data, Path(config_file.name), notes)
    for key, value in overrides.items():
        if key.startswith("config."):
            _set_in_config(document, key, value, notes)
    _fill_in_defaults(document)
    _read_choices_of_switches(document.data)
    return config_file


def _check_secrets(spec: Spec) -> None:
    """Refuse a mark that was copied from a run folder, and a secret that would be recorded as a trial's value."""
    for key, value in dotted.flatten(spec.model_dump()).items():
        if secrets.MARK in str(value):
            problem = f"holds {secrets.MARK}, which stands for a token or password that is not stored. Give it again."
            raise SettingError(tuple(key.split(".")), problem)
    for key, param in spec.space.items():
        if secrets.found_in({key: [dotted.get(spec.config, key), *(param.choices or [])]}):
            problem = (
                "holds a token or password, and searched values are shown. Move that to a key that is not searched."
            )
            raise SettingError(("space", key), problem)


def _fill_in_defaults(document: Document) -> None:
    defaults = document.data.get("config_defaults")
    if not isinstance(defaults, dict):
        return
    for key, value in defaults.items():
        if dotted.get(document.data.get("config"), str(key), None) is None:
            document.set(f"config.{key}", value)


def _read_choices_of_switches(data: dict[str, Any]) -> None:
    space = data.get("space")
    if not isinstance(space, dict):
        return
    for key, param in space.items():
        if isinstance(param, dict) and isinstance(param.get("choices"), list):
            fixed = dotted.get(data.get("config"), str(key))
            param["choices"] = [_as_switch(choice, fixed) for choice in param["choices"]]


def _as_switch(value: Any, fixed: Any) -> Any:
    """Read `no`, `on` and their like as true or false, if the key is true or false in `config`."""
    if isinstance(fixed, bool) and isinstance(value, str) and isinstance(meant := yaml_io.pyyaml_scalar(value), bool):
        return meant
    return value


def _notes_on_spelling(spec: Spec) -> Iterator[str]:
    fixed = [key for key in dotted.flatten(spec.config) if key not in spec.space]
    for key in spec.space:
        is_new = dotted.get(spec.config, key) is dotted.MISSING
        if is_new and (near := likely_meant(key, fixed)):
            yield f"{key} is searched, but `config` has {near}. Is one of them misspelt?"


def _set_in_config(document: Document, key: str, value: Any, notes: list[str]) -> None:
    given = dotted.flatten(document.data)
    if key not in given and (near := likely_meant(key, given)):
        notes.append(f"--set adds {key} beside {near}. Is it misspelt?")
    document.set(key, _as_switch(value, given.get(key)))
    if settings := document.data.get("hydra"):  # the program would not find it in its own files
        settings = settings if isinstance(settings, dict) else {}
        document.data["hydra"] = settings | {"send": [*settings.get("send", []), key.removeprefix("config.")]}


def _from_dict(data: dict[str, Any]) -> Document:
    """Copy a dict into a document by way of JSON, so that it holds only what the record can store."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        number = as_number(value)
        if number is None:
            raise InputError(f"The space holds {value!r:.60}. Use numbers, text, lists and dicts only.")
        return number

    try:
        copied = json.loads(json.dumps(data, default=plain))
    except (TypeError, RecursionError) as error:
        raise InputError(f"The space cannot be stored: {error}.") from None
    return Document(copied, "the space", text=yaml_io.dump(copied))


def _include_config(document: Document, folder: Path) -> Document | None:
    name = document.data.get("config")
    if not isinstance(name, str):
        return None
    path = folder / os.path.expanduser(name)
    if not os.path.isfile(path):
        raise SettingError(("config",), f"no such file: {path}. A relative path starts at the space file's folder.")
    is_for_our_trainer = is_task(document.data.get("train"))
    included = Document.read(path, yaml_io.scalar if is_for_our_trainer else yaml_io.pyyaml_scalar)
    document.data["config"] = copy.deepcopy(included.data)  # which --set may change
    document.places |= {("config", *key): place for key, place in included.places.items() if key}
    return included
