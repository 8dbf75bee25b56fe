"""Imports run one way."""

import ast

import pytest

from tests.conftest import ROOT

LAYERS = [
    {"errors", "files", "session", "curves", "result"},
    {"space"},
    {"search", "training"},
    {"runtime", "views", "interop"},
    {"cli", "api", "torch", "hf", "__init__", "__main__"},
]
HOMES = {"ray": {"runtime"}, "torch": {"training", "torch"}, "optuna": {"search", "views"}}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def layer_of(part):
    return next(index for index, layer in enumerate(LAYERS) if part in layer)


@pytest.mark.parametrize("part", sorted(set().union(*LAYERS)))
def test_a_part_imports_only_from_below(part):
    paths = [*ROOT.glob(f"tuner/{part}.py"), *ROOT.glob(f"tuner/{part}/**/*.py")]
    assert paths
    for path in paths:
        for package, *inner in imports_of(path):
            assert part in HOMES.get(package, {part}), f"{path} imports {package}"
            if package == "tuner" and inner[0] != part and layer_of(part) not in (0, 4):
                assert layer_of(inner[0]) < layer_of(part), f"{path} imports tuner.{inner[0]}"
            elif package == "tuner":
                assert layer_of(inner[0]) <= layer_of(part), f"{path} imports tuner.{inner[0]}"
