"""These are shared by the tests of names."""

import dataclasses
import inspect

import typer

import tuner
import tuner.hf
import tuner.lightning
import tuner.optuna
import tuner.ray
import tuner.torch
from tests.helpers.searches import ROOT
from tuner import result
from tuner.cli.commands import app
from tuner.space.document import _models_in
from tuner.space.spec import Spec
from tuner.training import tasks

TEMPLATES = sorted(path.stem for path in ROOT.glob("search_spaces/*.yaml"))


def keys_of(model, prefix):
    for name, field in model.model_fields.items():
        yield f"{prefix}{name}"
        for inner in _models_in(field.annotation):
            yield from keys_of(inner, f"{prefix}{name}.")


def public_names():
    for module in (tuner, tuner.torch, tuner.hf, tuner.lightning, tuner.optuna, tuner.ray):
        for name in module.__all__:
            value = getattr(module, name)
            arguments = inspect.signature(value).parameters if inspect.isfunction(value) else {}
            yield f"python {module.__name__}.{name}"
            for index, argument in enumerate(arguments.values()):
                position = f" at {index}" * (argument.kind is argument.POSITIONAL_OR_KEYWORD)
                yield f"python {module.__name__}.{name}({argument.name}{position})"
    for kind in filter(dataclasses.is_dataclass, vars(result).values()):
        yield from (f"result {kind.__name__}.{field.name}" for field in dataclasses.fields(kind))
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"flag {name} {flag}" for parameter in command.params for flag in parameter.opts)
    yield from keys_of(Spec, "key ")
    yield from (f"template {name}" for name in TEMPLATES)
    for task in tasks.NAMES:
        yield from keys_of(tasks._module(task, "data").Config, f"{task} ")
