"""The command that makes room for a best value at the edge of its range."""

import json
from typing import Any

from tuner.errors import InputError
from tuner.record.folder import RunFolder
from tuner.space.changes import with_settings
from tuner.space.params import Param
from tuner.training import space_check
from tuner.views.text import command

_LEAST_NEW_TRIALS = 5
_MOST_FACTOR = 10


def command_to_widen(run: RunFolder, key: str, value: float, is_upward: bool) -> str | None:
    """None if there is no room beyond that end."""
    settings = _wider(run.spec.space[key], value, is_upward)
    if not settings:
        return None
    settings = {f"space.{key}.{part}": new for part, new in settings.items()}
    try:
        spec = with_settings(run.spec, settings)
        if spec.task:
            space_check.check_ranges(spec, run.origin)
    except InputError:
        return None
    started = len(run.record.trials)
    more = max(_LEAST_NEW_TRIALS, started // 2)
    budget = run.spec.search
    if run.spec.trial_budget < started + more:
        settings["search.trials"] = started + more
    if budget.epochs:
        settings["search.epochs"] = max(budget.epochs, round(run.record.epochs * (1 + more / started)))
    if budget.time_limit:
        settings["search.time_limit"] = round(max(budget.time_limit, run.record.seconds * (1 + more / started)))
    return command("set", run.path, *(f"{name}={json.dumps(new)}" for name, new in settings.items()))


def _wider(param: Param, value: float, is_upward: bool) -> dict[str, Any]:
    if param.choices:
        ordered = sorted({*param.choices, value}, reverse=is_upward)
        last, before = ordered[:2]
        beyond = _tidy(last * last / before if last > 0 < before else 2 * last - before, ordered)
        new = [choice for choice in dict.fromkeys([value, beyond]) if not param.holds(choice)]
        return {"choices": sorted([*param.choices, *new])} if new else {}
    low, high = param.bounds
    end = max(high, value) if is_upward else min(low, value)
    if param.log:  # half as many orders of magnitude again
        factor = min(_MOST_FACTOR, max(2, (high / low) ** 0.5))
        beyond = end * factor if is_upward else end / factor
    else:
        beyond = end + (high - low) / 2 if is_upward else end - (high - low) / 2
    beyond = _tidy(beyond, [low, high, value])
    if param.step:  # so that the old values stay on the grid
        steps = (beyond - low) / param.step
        beyond = float(f"{low + int(steps) * param.step:.12g}")
    is_wider = beyond > high if is_upward else beyond < low
    return {"high" if is_upward else "low": beyond} if is_wider else {}


def _tidy(number: float, known: list[float]) -> float:
    """Short, whole if the known values are, and not past 0 or 1 if they are not: those are often a hard limit."""
    number = number if number % 1 == 0 else float(f"{number:.2g}")
    if min(known) >= 0:
        number = max(0, number)
    if max(known) < 1:
        number = min(number, (1 + max(known)) / 2)
    return round(number) if all(isinstance(value, int) for value in known) else number
