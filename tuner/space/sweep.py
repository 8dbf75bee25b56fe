"""Read a Weights & Biases sweep file as a space file."""

import math
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tuner.errors import KeyPath, SettingError, suggest
from tuner.space.document import Document
from tuner.space.params import is_number
from tuner.space.spec import Spec

_SAMPLERS = {"bayes": "auto", "random": "random", "grid": "grid"}
_MODES = {"minimize": "min", "maximize": "max"}
_USED = {"program", "command", "method", "metric", "parameters", "early_terminate", "run_cap"}
_PARAMETER_KEYS = {"value", "values", "distribution", "min", "max", "q", "mu", "sigma", "a", "b", "probabilities"}
_RANGES = ("uniform", "log_uniform", "log_uniform_values", "normal", "log_normal", "beta")
_DISTRIBUTIONS = {
    *_RANGES,
    *(f"q_{name}" for name in _RANGES),
    *("int_uniform", "inv_log_uniform", "inv_log_uniform_values"),
    *("constant", "categorical", "categorical_w_probabilities"),
}
_DEFAULT_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]


def is_sweep(data: dict[str, Any]) -> bool:
    return "parameters" in data and "space" not in data and "train" not in data


def working_folder(data: dict[str, Any], own_folder: Path) -> Path:
    """Return the folder where the sweep's program starts. For a W&B agent that is the working directory.

    If the program is not there, it is the sweep's own folder, or the nearest above that has the program.
    """
    words = [data.get("program"), *(data["command"] if isinstance(data.get("command"), list) else [])]
    scripts = [word for word in words if isinstance(word, str) and word.endswith((".py", ".sh"))]
    if not scripts or os.path.isabs(scripts[0]):
        return own_folder
    folders = [Path.cwd(), own_folder, *own_folder.parents]
    return next((folder for folder in folders if (folder / scripts[0]).is_file()), own_folder)


def translate(sweep: Document) -> tuple[Document, list[str]]:
    """Return the equivalent space file, and notes on what could not be carried over."""
    data = sweep.data
    notes: list[str] = []
    ours = {key: value for key, value in data.items() if key in Spec.model_fields and key not in _USED}
    result = Document({"config": {}, "space": {}} | ours, sweep.name, dict(sweep.places), sweep.text)
    ignored = [str(key) for key in data if key not in _USED and key not in ours]
    with sweep.blame():
        _mapping(result.data["config"], ("config",))
        _parameters(data["parameters"], ("parameters",), sweep, result, notes)
        metric = _mapping(data.get("metric", {}), ("metric",))
        ignored += [f"metric.{key}" for key in metric if key not in ("name", "goal")]
        goal = _one_of(metric.get("goal", "minimize"), _MODES, ("metric", "goal"))
        result.data |= {"metric": metric.get("name"), "mode": _MODES[goal]}
        method = _one_of(data.get("method", "bayes"), _SAMPLERS, ("method",))
        search = {"sampler": _SAMPLERS[method], "trials": data.get("run_cap")}
        result.data["search"] = search | _mapping(ours.get("search", {}), ("search",))
        result.places["search", "trials"] = sweep.place(("run_cap",))
        result.data.setdefault("asha", _hyperband(data.get("early_terminate")))
        if "strict" in (data.get("early_terminate") or {}):
            ignored.append("early_terminate.strict")
        result.data["command"] = _command(data)
    if ignored:
        notes.append(f"These keys of the sweep mean nothing here and are ignored: {', '.join(ignored)}.")
    return result, notes


def complete(data: dict[str, Any]) -> None:
    """Refuse a sweep that lacks required keys even after `--set`, and name them all."""
    wanted = {
        "max_epochs": "--set max_epochs=N (the most times that a run reports the metric)",
        "metric": "--set metric=NAME",
        "command": "--set 'command=python train.py'",
    }
    if missing := [flag for key, flag in wanted.items() if data.get(key) is None]:
        raise SettingError((), f"this W&B sweep does not say all that a search needs. Add {' and '.join(missing)}.")


def _mapping(value: Any, path: KeyPath) -> dict[Any, Any]:
    if not isinstance(value, dict):
        hint = " Is a colon missing?" if isinstance(value, str) and " " in value else ""
        raise SettingError(path, f"must be a mapping of `key: value`, but is {value!r:.60}.{hint}")
    return value


def _one_of(value: Any, valid: Collection[str], path: KeyPath) -> str:
    if not isinstance(value, str) or value not in valid:
        raise SettingError(path, f"{value!r:.60} is unknown. {suggest(value, valid)}")
    return value


def _number(entry: dict[str, Any], key: str, path: KeyPath, default: float | None = None) -> float:
    value = entry.get(key, default)
    if not is_number(value):
        raise SettingError((*path, key), "is missing. Add it." if value is None else f"{value!r:.60} is not a number.")
    return value


def _parameters(entries: Any, path: KeyPath, sweep: Document, result: Document, notes: list[str]) -> None:
    for name, entry in _mapping(entries, path).items():
        here = (*path, name)
        key = ".".join(map(str, here[1::2]))  # every other step of the path is the word `parameters`
        if "parameters" in _mapping(entry, here):
            _parameters(entry["parameters"], (*here, "parameters"), sweep, result, notes)
            continue
        for given in entry:
            _one_of(given, _PARAMETER_KEYS, (*here, given))
        # The last step keeps its dots: to W&B, `a.b` is one name unless `parameters` nests it.
        holder = result.data["config"]
        for outer in here[1:-1:2]:
            holder = holder.setdefault(outer, {})
        if "value" in entry:
            holder[name] = entry["value"]
            continue
        result.places["space", key] = sweep.place(here)
        if "values" in entry:
            result.data["space"][key] = {"choices": entry["values"]}
            if "probabilities" in entry:
                notes.append(f"{key}: the probabilities are ignored, and each value is as likely as the others.")
        else:
            result.data["space"][key] = _range(entry, here, notes)


def _range(entry: dict[str, Any], path: KeyPath, notes: list[str]) -> dict[str, Any]:
    has_whole_ends = all(isinstance(entry.get(end), int) for end in ("min", "max"))
    name = entry.get("distribution", "int_uniform" if has_whole_ends else "uniform")
    kind = _one_of(name, _DISTRIBUTIONS, (*path, "distribution")).removeprefix("q_")
    if kind.startswith(("constant", "categorical")):
        needed = "value" if kind == "constant" else "values"
        raise SettingError(path, f"a {kind} parameter needs `{needed}`.")
    if kind.endswith("normal"):
        mu = _number(entry, "mu", path, 0)
        sigma = _number(entry, "sigma", path, 1)
        low, high = mu - 3 * sigma, mu + 3 * sigma
        notes.append(f"{path[-1]}: {name} is searched evenly within three sigmas of mu.")
    elif kind == "beta":
        low, high = 0, 1
        notes.append(f"{path[-1]}: {name} is searched evenly from 0 to 1.")
    else:
        low = _number(entry, "min", path)
        high = _number(entry, "max", path)
    if kind in ("log_uniform", "log_normal", "inv_log_uniform"):
        low, high = _from_exponents(low, high, name, path)
    is_log = "log" in kind
    param = {"type": "int" if kind == "int_uniform" else "float", "low": low, "high": high, "log": is_log}
    if name.startswith("q_"):
        param |= _quantized(low, high, _number(entry, "q", path, 1), is_log, path)
    return param


def _from_exponents(low: float, high: float, distribution: str, path: KeyPath) -> tuple[float, float]:
    """Return the values at the ends of a distribution whose bounds are exponents of e."""
    problem = f"the bounds of {distribution} are exponents of e"
    advice = f"For values, use {distribution}_values."
    if max(abs(low), abs(high)) > 200:
        raise SettingError(path, f"{problem}. {advice}")
    is_inverse = distribution.startswith("inv")  # they bound the log of 1 / value
    ends = (math.exp(-high), math.exp(-low)) if is_inverse else (math.exp(low), math.exp(high))
    if distribution.endswith("uniform") and _are_plainly_values(low, high, is_inverse):
        raise SettingError(path, f"{problem}, so this would search {min(ends):.6g} to {max(ends):.6g}. {advice}")
    return ends


def _quantized(low: float, high: float, q: float, is_log: bool, path: KeyPath) -> dict[str, Any]:
    """Return the range of the multiples of q, as near to the bounds as rounding gets."""
    if not 1e-100 < q < 1e100 or max(abs(low), abs(high)) > 1e100:
        raise SettingError((*path, "q"), "must be above 0, and of a size with the bounds.")
    first = round(low / q)
    last = round(high / q)
    if is_log:  # a log range cannot start at 0
        first = max(first, 1)
    low = float(f"{first * q:.12g}")
    high = float(f"{last * q:.12g}")
    return {"type": "float" if q % 1 else "int", "low": low, "high": high, "step": q}


def _are_plainly_values(low: float, high: float, is_inverse: bool) -> bool:
    """Whether the bounds were clearly meant as values.

    As exponents they would give only values from 1 to e, or start just above 1, or end in the billions.
    """
    return low > 0 and (high <= 1 or low < 0.05 or (high > 25 and not is_inverse))


def _hyperband(settings: Any) -> dict[str, float] | bool:
    if settings is None:
        return False
    path = ("early_terminate",)
    _one_of(_mapping(settings, path).get("type"), {"hyperband"}, (*path, "type"))
    eta = _number(settings, "eta", path, 3)
    if eta <= 1:
        raise SettingError((*path, "eta"), "must be above 1.")
    if "min_iter" in settings or "max_iter" not in settings:
        return {"grace_epochs": _number(settings, "min_iter", path), "reduction_factor": eta}
    # The first of s rungs is at max_iter / eta^s, with no division that would take it below one epoch.
    first_rung = _number(settings, "max_iter", path)
    rungs = min(int(_number(settings, "s", path)), 100)
    for _ in range(rungs):
        if first_rung >= eta:
            first_rung /= eta
    return {"grace_epochs": first_rung, "reduction_factor": eta}


def _command(data: dict[str, Any]) -> list[Any] | None:
    words = data.get("command", _DEFAULT_COMMAND)
    if not isinstance(words, list):
        raise SettingError(("command",), "in a sweep this is a list, with one argument to a line.")
    if data.get("program") is None and any("${program}" in str(word) for word in words):
        return None
    return [str(word).replace("${program}", str(data.get("program"))) for word in words]
