"""A warm start lets the sampler learn from the trials of an earlier search."""

import dataclasses
from pathlib import Path

from tuner.errors import InputError, SettingError
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.space import dotted
from tuner.space.load import Space

_KEY = ("search", "warm_start")


def warm_start_trials(space: Space) -> list[Trial]:
    """Return the earlier searches' trials that ended, with their values for the keys that are searched now."""
    return [trial for folder in space.spec.search.warm_starts for trial in _trials_in(folder, space)]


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
    return [trial for trial in trials if trial.has_ended and not spec.conditions.missing(trial.params)]
