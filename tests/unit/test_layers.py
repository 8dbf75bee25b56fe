"""Imports run one way."""

import ast
import graphlib
import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.helpers.searches import ROOT
from tuner.errors import OLDEST

# Lowest first. A part imports from itself and from lower layers, never sideways.
LAYERS = [
    {"children", "collector", "errors", "rates", "result", "session"},
    {"files", "lock", "curves", "fingerprints", "masking", "parts", "hooks"},
    {"space", "published"},
    {"record"},
    {"reports", "training"},
    {"search"},
    {"outcome"},
    {"steering"},
    {"checkpoints", "views", "trainers"},
    {"runtime"},
    {"run"},
    {"api", "cli", "torch", "hf", "lightning", "optuna", "ray"},
    {"__init__", "__main__"},
]
RUNTIME_LAYERS = [
    {"secrets"},
    {"__init__", "protocol", "job", "function", "environment", "ports", "reaper", "ray_private"},
    {"command", "dashboard_logs"},
    {"worker"},
    {"driver"},
]
HOMES = {"ray": {"runtime", "ray"}, "torch": {"training", "torch"}, "optuna": {"search", "views", "optuna"}}
MODULES = {path.relative_to(ROOT).with_suffix("").parts: path for path in ROOT.glob("tuner/**/*.py")}


def imports_of(path):
    """Wherever they stand: in a function, or under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.relative_to(ROOT).parts[: -node.level] if node.level else ()
            module = node.module.split(".") if node.module else ()
            yield from ((*package, *module, alias.name) for alias in node.names)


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
    private = re.compile(r"\bray[\w.]*\._[a-z]|from ray\S* import _|temporary_state|_temp_dir")
    assert [path.name for path in MODULES.values() if private.search(path.read_text())] == ["ray_private.py"]


def test_the_oldest_versions_that_are_tested_are_the_oldest_that_are_allowed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = map(Requirement, [*project["dependencies"], *project["optional-dependencies"]["hf"]])
    floors = {one.name: Version(limit.version) for one in declared for limit in one.specifier if limit.operator == ">="}
    lines = [line for line in (ROOT / "constraints-oldest.txt").read_text().splitlines() if not line.startswith("#")]
    tested = {one.name: Version(next(iter(one.specifier)).version) for one in map(Requirement, lines)}
    assert tested == {name: floors[name] for name in ("ray", *OLDEST)}
    assert {name: Version(version) for name, version in OLDEST.items()} == {name: floors[name] for name in OLDEST}
