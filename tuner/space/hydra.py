"""Compose a Hydra `config` as the program would compose it. The program then gets only overrides."""

import importlib.util
import re
import shlex
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tuner.errors import first_line
from tuner.space import dotted, flags

_OVERRIDE = re.compile(r"[+~]{0,2}[\w.@/-]+=[^$]*")
_PLACEHOLDER = re.compile(r"\$\{(args\w*|config)\}")


def is_hydras(data: Mapping[str, Any], path: Path, folder: Path) -> bool:
    """Whether the space's `config`, which came from this file, is one that its command reads through Hydra."""
    words = _words(data.get("command"))
    used = {name for word in words for name in _PLACEHOLDER.findall(word)}
    if not words or data.get("hydra") is False or used - set(flags.HYDRA_STYLES):
        return False
    if data.get("hydra") or isinstance(data["config"].get("defaults"), list):
        return True
    scripts = [folder / word for word in words if word.endswith(".py") and (folder / word).is_file()]
    texts = [" ".join(words), *(script.read_text(errors="replace") for script in scripts)]
    names_the_file = re.compile(rf"""config[-_]name\W{{1,4}}{re.escape(path.stem)}(\.yaml)?(["' ]|$)""")
    return any(names_the_file.search(text) for text in texts)


def _words(command: Any) -> list[str]:
    if not isinstance(command, str):
        return [str(word) for word in command or []]
    try:
        return shlex.split(command)
    except ValueError:  # the command's own check says so
        return []


def compose(data: dict[str, Any], path: Path, notes: list[str]) -> None:
    """Put the composed config in place of the file's own keys, and fill in `hydra`."""
    searched = list(data["space"]) if isinstance(data.get("space"), dict) else []
    config = dict(data["config"])
    options: dict[str, Any] = {}
    if "defaults" in config:
        del config["defaults"]
        try:
            config, options = _composed(path, _words(data["command"]), searched)
        except Exception as error:  # as when the program registers a part of it in code
            notes.append(
                f"{path.name} cannot be composed here ({first_line(error)}), so the baseline may be incomplete."
            )
    folders = [key for key in searched if (path.parent / key.partition("@")[0]).is_dir()]
    groups = [key for key in searched if key in options or key in folders]
    for group in groups:  # its name stands for it, and of its keys only the searched ones are still of use
        inner = {key: dotted.get(config, key) for key in searched if key.startswith(f"{group}.")}
        config.pop(group, None)
        if options.get(group):
            config[group] = options[group]
        config |= {key: value for key, value in inner.items() if value is not dotted.MISSING}
    data["config"] = config
    given = data["hydra"] if isinstance(data.get("hydra"), dict) else {}
    # Hydra wants a `+` before a group that the defaults list lacks.
    as_overridden = [f"+{group}" if options and group not in options else group for group in groups]
    data["hydra"] = {"groups": as_overridden} | given


def _composed(path: Path, words: list[str], searched: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the composed config, and the option that each group has in it."""
    if importlib.util.find_spec("hydra") is None:
        raise ImportError("hydra-core is not installed")
    import hydra
    from hydra.core.global_hydra import GlobalHydra
    from omegaconf import OmegaConf

    with warnings.catch_warnings(action="ignore"):
        callers = GlobalHydra.instance().hydra  # `tuner.run` may be called from a Hydra program
        GlobalHydra.instance().clear()
        try:
            with hydra.initialize_config_dir(str(path.parent.absolute()), version_base=None):
                whole = hydra.compose(path.stem, _overrides_in(words), return_hydra_config=True)
        finally:
            GlobalHydra.instance().hydra = callers
    config: Any = OmegaConf.to_container(whole, resolve=False)
    options = config.pop("hydra")["runtime"]["choices"]
    for key in searched:  # the baseline needs their values, and not `${other}` or `???`
        if isinstance(dotted.get(config, key), str):
            value = OmegaConf.select(whole, key, default=dotted.MISSING, throw_on_resolution_failure=False)
            *sections, name = dotted.resolve(config, key)
            holder = dotted.get(config, ".".join(map(str, sections))) if sections else config
            del holder[name]
            if value not in (dotted.MISSING, None):
                holder[name] = value
    return config, options


def _overrides_in(words: list[str]) -> list[str]:
    """Return the overrides that the command itself gives. A `NAME=value` before the program sets a variable."""
    program_at = next((index for index, word in enumerate(words) if "=" not in word), 0)
    return [word for word in words[program_at:] if _OVERRIDE.fullmatch(word) and not word.startswith(("-", "hydra"))]
