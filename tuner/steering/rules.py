"""Check whether a request can be granted, and turn it into an event. Nothing here changes the search."""

from collections.abc import Iterable
from typing import Any

from tuner.errors import InputError, SettingError
from tuner.outcome.standings import leader
from tuner.rates import sets_the_rate
from tuner.record.events import Added, Changed
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.space import chosen
from tuner.space.changes import Changes, with_settings
from tuner.space.params import Param, is_number
from tuner.steering.requests import Add, Envelope, Set, StopRun, StopTrial
from tuner.training import space_check


def is_on_record(run: RunFolder, envelope: Envelope) -> bool:
    """Whether the request is already recorded. A driver that is killed before it answers leaves the file behind."""
    return any(isinstance(event, Added | Changed) and event.request == envelope.id for _, event in run.record.steering)


def runs_to_stop(run: RunFolder, request: StopTrial | StopRun) -> list[Trial]:
    """Return the run that is named, or the trial with that number and its confirmation runs, unless they have ended."""
    record = run.record
    if isinstance(request, StopTrial):
        trial = record.trial(request.trial)
        meant = [one for one in (trial, *record.confirmations) if one.number == trial.number]
    else:
        meant = [one for one in (*record.trials, *record.confirmations) if one.name == request.name]
    if not meant:
        raise InputError("There is no such run.")
    under_way = [one for one in meant if not one.has_ended]
    if not under_way:
        raise InputError(f"{meant[0].label.capitalize()} has already ended: it is {meant[0].state}.")
    return under_way


def event_of(run: RunFolder, envelope: Envelope, request: Add | Set) -> Added | Changed:
    if isinstance(request, Add):
        return Added(_config_to_add(run, request), envelope.by, envelope.id)
    return Changed(checked_changes(run, request.values), envelope.by, envelope.id)


def checked_changes(run: RunFolder, settings: dict[str, Any]) -> Changes:
    """Return what these settings would change, or raise InputError."""
    spec = with_settings(run.spec, settings)
    changes = Changes.between(run.spec, spec)
    for key in filter(sets_the_rate, changes.space):
        _refuse_rates(key, _numbers_in(spec.space[key]) - _numbers_in(run.spec.space.get(key)))
    if spec.task and changes.space:
        space_check.check_ranges(spec, run.origin)
    return changes


def _numbers_in(param: Param | None) -> set[float]:
    return set(filter(is_number, [param.low, param.high, *(param.choices or [])])) if param else set()


def _refuse_rates(key: str, values: Iterable[Any]) -> None:
    for value in values:
        if is_number(value) and value <= 0:
            raise SettingError((key,), f"must be above 0, as it is a learning rate, but is {value:g}.")


def _config_to_add(run: RunFolder, request: Add) -> dict[str, Any]:
    spec = run.spec
    given = chosen.checked(spec, request.values)
    for key in filter(sets_the_rate, given):
        _refuse_rates(key, [given[key]])
    like = leader(spec, run.record) if request.like is None else run.record.trial(request.like)
    inherited = like.params if like else {}
    # `config` fills in a key which that trial lacks, as when it had another schedule.
    whole = chosen.from_config(spec) | inherited | given
    chosen.check_active(spec, given, whole)
    params = spec.conditions.active(whole)
    if not spec.conditions.missing(params):
        _refuse_repeat(run, params)
    if spec.task:
        space_check.parse(spec, params, run.origin)
    return params


def _refuse_repeat(run: RunFolder, params: dict[str, Any]) -> None:
    """Refuse a config that has run or is queued: all trials share one seed, so it would give the same result.

    A config whose trial failed, or never had a fair chance, may run again.
    """
    key = run.spec.key_of(params)
    for trial in run.record.trials:
        had_its_chance = trial.blamed and trial.state != "failed"
        if had_its_chance and run.spec.key_of(trial.params) == key:
            raise SettingError((), f"Trial {trial.number} has this very config. Change a value.")
    if not run.record.trials and run.spec.baseline and run.spec.key_of(run.spec.baseline) == key:
        raise SettingError((), "That is the baseline, which runs first. Change a value.")
    if any(run.spec.key_of(config.params) == key for config in run.record.waiting_configs):
        raise SettingError((), "This very config has been added, and is waiting to start.")
