"""A warm start lets the sampler learn from the trials of an earlier search."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tuner.errors import InputError, SettingError
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.space import dotted
from tuner.space.load import Space
from tuner.space.spec import Spec

_KEY = ("search", "warm_start")


@dataclass
class EarlierSearch:
    """One entry of `search.warm_start`."""

    folder: str
    counted: list[Trial] = field(default_factory=list)
    """The trials that the sampler learns from, with their values for the keys that are searched now."""
    left_out: Counter[str] = field(default_factory=Counter)
    """The number of the other trials, by the reason."""


def earlier_searches(space: Space) -> list[EarlierSearch]:
    return [_read(folder, space) for folder in space.spec.search.warm_starts]


def counted_trials(searches: Iterable[EarlierSearch]) -> list[Trial]:
    return [trial for search in searches for trial in search.counted]


def _read(folder: str, space: Space) -> EarlierSearch:
    search = EarlierSearch(folder)
    for trial in _trials_in(folder, space):
        if reason := _reason_to_leave_out(trial, space.spec):
            search.left_out[reason] += 1
        else:
            search.counted.append(trial)
    return search


def _reason_to_leave_out(trial: Trial, spec: Spec) -> str:
    sampler = spec.search.sampler
    if sampler in ("random", "grid"):
        return f"of no use to the {sampler} sampler"
    if not trial.has_ended:
        return "not ended"
    if not trial.blamed:
        return "stopped for a reason other than the config"
    if missing := spec.conditions.missing(trial.params):
        return f"with no value for {missing[0]}"
    if sampler != "auto" and not spec.holds(trial.params):
        return f"outside this space, where the {sampler} sampler cannot look"
    return ""


def _trials_in(folder: str, space: Space) -> list[Trial]:
    spec = space.spec
    try:
        old = RunFolder.read(space.folder / Path(folder).expanduser())
    except InputError as error:
        raise SettingError(_KEY, str(error)) from None
    if (old.spec.metric, old.spec.goal.mode) != (spec.metric, spec.goal.mode):
        problem = f"that search had the metric {old.spec.metric} ({old.spec.goal.mode}), not this one's."
        raise SettingError(_KEY, problem)
    trials = []
    for trial in old.record.trials:
        config = old.spec.trial_config(trial.params)
        found = {name: dotted.get(config, name) for name in spec.space}
        values = {name: value for name, value in found.items() if value is not dotted.MISSING}
        trials.append(dataclasses.replace(trial, params=spec.conditions.active(values), is_baseline=False))
    if trials and all(spec.conditions.missing(trial.params) for trial in trials):
        absent = spec.conditions.missing(trials[-1].params)[0]
        raise SettingError(_KEY, f"that search did not set {absent}, so its trials have no place in this space.")
    return trials
