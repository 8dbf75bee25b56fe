"""Build the command that widens a range whose best value lies at its edge."""

import json
import math
from typing import Any

from tuner.errors import InputError
from tuner.rates import sets_the_rate
from tuner.record.folder import RunFolder
from tuner.space.params import Param
from tuner.steering.rules import checked_changes
from tuner.views.text import Command

_LEAST_NEW_TRIALS = 5
_MOST_FACTOR = 10


def command_to_widen(run: RunFolder, key: str, value: float, is_upward: bool) -> str | None:
    """Return the `tuner set` command that widens the range, or None if there is no room beyond that end."""
    param = run.spec.space[key]
    widen = _more_choices if param.choices else _wider_range
    settings = {f"space.{key}.{part}": new for part, new in widen(param, value, is_upward).items()}
    if sets_the_rate(key) and settings.get(f"space.{key}.low") == 0:
        settings[f"space.{key}.low"] = min(param.bounds[0], value) / _MOST_FACTOR
    if not settings:
        return None
    try:
        checked_changes(run, settings)
    except InputError:
        return None
    settings |= _larger_budget(run)
    return Command(["set", run.path, *(f"{name}={json.dumps(new)}" for name, new in settings.items())]).from_anywhere()


def _larger_budget(run: RunFolder) -> dict[str, Any]:
    """Return budget settings that allow half as many trials again."""
    started = len(run.record.trials)
    more = max(_LEAST_NEW_TRIALS, started // 2)
    growth = 1 + more / started
    budget = run.spec.search
    settings = {}
    if run.spec.trial_budget < started + more:
        settings["search.trials"] = started + more
    if budget.most_trainings:
        settings["search.trainings"] = math.ceil(budget.most_trainings * (1 if budget.is_auto else 1.5))
    if budget.epochs:
        settings["search.epochs"] = max(budget.epochs, round(run.record.epochs * growth))
    if budget.time_limit:
        settings["search.time_limit"] = round(max(budget.time_limit, run.record.seconds * growth))
    return settings


def _more_choices(param: Param, value: float, is_upward: bool) -> dict[str, Any]:
    """Add a choice one more step beyond the end.

    The step repeats the ratio of the last two choices if both are positive, and otherwise their difference.
    """
    choices = param.choices or []
    ordered = sorted({*choices, value}, reverse=is_upward)
    last, before = ordered[:2]
    beyond = last * last / before if last > 0 and before > 0 else 2 * last - before
    new = [choice for choice in dict.fromkeys([value, _tidy(beyond, ordered)]) if not param.holds(choice)]
    return {"choices": sorted([*choices, *new])} if new else {}


def _wider_range(param: Param, value: float, is_upward: bool) -> dict[str, Any]:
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
    bound = "high" if is_upward else "low"
    return {bound: beyond} if is_wider else {}


def _tidy(number: float, known: list[float]) -> float:
    """Round a new bound to a short number, which is whole if the known values are.

    It does not pass 0 or 1 unless they do, since those are often hard limits.
    """
    number = number if number % 1 == 0 else float(f"{number:.2g}")
    if min(known) >= 0:
        number = max(0, number)
    if max(known) < 1:
        number = min(number, (1 + max(known)) / 2)
    return round(number) if all(isinstance(value, int) for value in known) else number
