"""Imports run one way."""

import ast
import graphlib
import re
import tomllib

import pytest
import ray
from packaging.requirements import Requirement

from tests.conftest import ROOT

# Lowest first. A part imports from itself and from lower layers, never sideways.
LAYERS = [
    {"errors", "rates", "result", "session"},
    {"files", "lock", "curves", "fingerprints"},
    {"space", "published"},
    {"record", "training"},
    {"search"},
    {"steering"},
    {"checkpoints", "views", "trainers", "log_parsing"},
    {"runtime"},
    {"run"},
    {"api", "cli", "torch", "hf", "lightning"},
    {"__init__", "__main__"},
]
RUNTIME_LAYERS = [
    {"secrets"},
    {"__init__", "protocol", "job", "function", "environment", "reaper", "ray_private"},
    {"command", "dashboard_logs"},
    {"worker"},
    {"driver"},
]
HOMES = {"ray": {"runtime"}, "torch": {"training", "torch"}, "optuna": {"search", "views"}}
MODULES = {path.relative_to(ROOT).with_suffix("").parts: path for path in ROOT.glob("tuner/**/*.py")}


def imports_of(path):
    """Wherever they stand: in a function, or under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((*node.module.split("."), alias.name) for alias in node.names)


def own_imports_of(module):
    for name in imports_of(MODULES[module]):
        if name[0] == "tuner":
            candidates = [name, (*name, "__init__"), name[:-1], (*name[:-1], "__init__")]
            yield next(candidate for candidate in candidates if candidate in MODULES)


@pytest.mark.parametrize(("package", "layers"), [(("tuner",), LAYERS), (("tuner", "runtime"), RUNTIME_LAYERS)])
def test_a_part_imports_only_from_below(package, layers):
    depth = len(package)
    level = {part: index for index, layer in enumerate(layers) for part in layer}
    inside = {module for module in MODULES if module[:depth] == package}
    assert {module[depth] for module in inside} == set(level)
    for module in inside:
        for other in inside.intersection(own_imports_of(module)):
            is_below = level[other[depth]] < level[module[depth]]
            assert is_below or other[depth] == module[depth], f"{module} imports {other}"


def test_no_modules_import_each_other():
    order = graphlib.TopologicalSorter({module: set(own_imports_of(module)) for module in MODULES}).static_order()
    assert set(order) == set(MODULES)  # a cycle raises, and is named


def test_ray_torch_and_optuna_stay_in_their_parts():
    for module, path in MODULES.items():
        for package, *_ in imports_of(path):
            assert module[1] in HOMES.get(package, {module[1]}), f"{path} imports {package}"


def test_rays_private_names_stand_in_one_file():
    private = re.compile(r"\bray[\w.]*\._[a-z]|from ray\S* import _|temporary_state|_temp_dir|_metrics_export_port")
    assert [path.name for path in MODULES.values() if private.search(path.read_text())] == ["ray_private.py"]


def test_only_the_minor_version_of_ray_under_test_is_allowed():
    dependencies = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    allowed = next(dependency.specifier for dependency in dependencies if dependency.name == "ray")
    major, minor = map(int, ray.__version__.split(".")[:2])
    assert [f"{major}.{minor + step}.0" in allowed for step in (-1, 0, 1)] == [False, True, False]
