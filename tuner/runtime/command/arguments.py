"""Fill in the placeholders in the words of a `command`. No shell ever sees them."""

import collections
import difflib
import json
import os
import re
import shutil
import string
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.errors import SettingError
from tuner.space import dotted, flags

_PLACEHOLDER = re.compile(r"\$\{([^{}]+)\}")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_SETTINGS = {*flags.STYLES, "args_json", "args_json_file", "config"}
_KNOWN = {*_SETTINGS, "trial_dir", "seed", "max_epochs", "env", "interpreter"}


def placeholders(words: Sequence[str]) -> set[str]:
    return {name for word in words for name in _PLACEHOLDER.findall(word)}


def passes_settings(words: Sequence[str]) -> bool:
    return bool(placeholders(words) & _SETTINGS)


def _whole_placeholder(word: str) -> str | None:
    """Return the placeholder's name, if the word is one placeholder and nothing else."""
    match = _PLACEHOLDER.fullmatch(word)
    return match[1] if match else None


def search_path() -> str:
    """Return the PATH for a command. Unless an environment is active, `python` is the one that runs tuner."""
    own = str(Path(sys.executable).parent)
    path = os.environ.get("PATH", os.defpath)
    is_active = "VIRTUAL_ENV" in os.environ or "CONDA_PREFIX" in os.environ
    return os.pathsep.join([path, own] if is_active else [own, path])


def fill(value: Any, values: Mapping[str, str]) -> Any:
    """Fill in the known placeholders. Any other `${...}` stays as it is, since it may be meant for the program."""
    if isinstance(value, dict):
        return {key: fill(inner, values) for key, inner in value.items()}
    if isinstance(value, list):
        return [fill(inner, values) for inner in value]
    if not isinstance(value, str):
        return value
    whole = _whole_placeholder(value)
    if whole in ("seed", "max_epochs") and whole in values:
        return int(values[whole])

    def one(match: re.Match[str]) -> str:
        name = match[1]
        if name.startswith("envvar:"):
            return os.environ.get(name.removeprefix("envvar:"), "")
        return values.get(name, match[0])

    return _PLACEHOLDER.sub(one, value)


def split_variables(words: Sequence[str], values: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Split the `NAME=value` words before the program from the rest. As in a shell, a value may use `$OTHER`."""
    rest = [word for word in words if word != "${env}"]
    variables: dict[str, str] = {}
    while rest and (match := _ASSIGNMENT.fullmatch(rest[0])):
        known = collections.defaultdict(str, os.environ | variables)
        variables[match[1]] = string.Template(str(fill(match[2], values))).safe_substitute(known)
        del rest[0]
    return variables, rest


def expand(
    words: Sequence[str],
    config: Mapping[str, Any],
    values: Mapping[str, str],
    groups: Sequence[str] = (),
    is_hydra: bool = False,
) -> list[str]:
    values = {"interpreter": sys.executable, "args_json": json.dumps(config), **values}
    result = []
    if not passes_settings(words):
        words = [*words, "${args_override_hydra}" if is_hydra else "${args}"]
    for word in words:
        name = _whole_placeholder(word)
        if (is_hydra or groups) and name in flags.HYDRA_STYLES:
            overrides = config if is_hydra else dotted.flatten(config)
            result += flags.overrides(overrides, groups, is_forced=name != "args_no_hyphens")
        elif name in flags.STYLES:
            result += flags.STYLES[name](config)
        elif name != "env":
            result.append(str(fill(word, values)))
    return result


def check(words: Sequence[str]) -> None:
    key = ("command",)
    for word in words:
        if word in ("|", "||", "&&", ";", ">", ">>", "2>&1", "<"):
            raise SettingError(key, f"`{word}` needs a shell, and a command has none. Put it in a script.")
        for name in _PLACEHOLDER.findall(word):
            if name in flags.STYLES and name != _whole_placeholder(word):
                raise SettingError(key, f"${{{name}}} is many arguments, so it must be a word of its own.")
            if name not in _KNOWN and (near := difflib.get_close_matches(name, _KNOWN, n=1, cutoff=0.75)):
                raise SettingError(key, f"${{{name}}} is not a placeholder. Did you mean ${{{near[0]}}}?")


def check_files(words: Sequence[str], folder: Path, needs_program: bool) -> None:
    key = ("command",)
    variables, command = split_variables(words, {})
    program, *rest = expand(command, {}, {}) or [""]
    path = variables.get("PATH") or search_path()
    executable = str(folder / program) if os.sep in program else program
    if needs_program and not shutil.which(executable, path=path):
        raise SettingError(key, f"cannot run '{program}': it is not on PATH, or not executable.")
    script = rest[0] if rest and Path(program).name.startswith("python") else ""
    if script.endswith(".py") and not (folder / script).exists():
        raise SettingError(key, f"no such file: {folder / script}. A relative path starts at the space file's folder.")
