"""tuner's sampler and pruner work in any Optuna study.

    study = optuna.create_study(sampler=tuner.optuna.Sampler(), pruner=tuner.optuna.Pruner(max_epochs=12))

Both learn from the study's trials alone, so a study may be saved and loaded, or shared between processes.
"""

import math
import secrets
import threading
import weakref
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from tuner.curves import Mode
from tuner.errors import InputError
from tuner.record.events import EndState, Metrics
from tuner.search.external import ExternalSearch, ExternalSpace, check_max_epochs
from tuner.session import numbers_in
from tuner.space.params import identity, is_number

__all__ = ["Pruner", "Sampler", "report"]

_VALUE = "value"
_FIGURES = "tuner figures at step {}"
_STATES: dict[TrialState, EndState] = {
    TrialState.COMPLETE: "completed",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
}
_mirrors: weakref.WeakKeyDictionary[optuna.Study, ExternalSearch] = weakref.WeakKeyDictionary()
_lock = threading.Lock()  # `n_jobs` runs trials on threads


def report(trial: optuna.Trial, value: float, step: int, **figures: float) -> None:
    """Call `trial.report`, and keep other figures of that step for the sampler and the pruner.

    Args:
        trial: The running trial.
        value: Its objective after this epoch.
        step: Any number that rises with each epoch.
        figures: `learning_rate` keeps a warmup from counting against the trial. `perplexity` or `eval_loss` ranks
            trials sooner than an error rate does.
    """
    trial.set_user_attr(_FIGURES.format(step), numbers_in(figures))
    trial.report(value, step)


class Pruner(optuna.pruners.BasePruner):
    """Prune a trial whose forecast is unlikely to beat the best.

    Args:
        max_epochs: How many times a whole trial calls `report`. The steps may be epochs or updates.
    """

    def __init__(self, max_epochs: int) -> None:
        check_max_epochs(max_epochs)
        self.max_epochs = max_epochs

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        with _lock:
            mirror = _mirror_of(study, self.max_epochs)
            return trial.number in mirror.trials and not mirror.prune(trial.number).goes_on


class Sampler(optuna.samplers.BaseSampler):
    """The sampler `auto`: a Gaussian process that learns from pruned and running trials too, by their forecasts.

    Args:
        seed: With one, a study whose trials run one at a time repeats itself.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._seed = secrets.randbits(32) if seed is None else seed

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return _distributions([other for other in study.get_trials(deepcopy=False) if other.number != trial.number])

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        with _lock:
            max_epochs = study.pruner.max_epochs if isinstance(study.pruner, Pruner) else None
            params = _mirror_of(study, max_epochs).suggest(self._seed_for(trial)) or {}
        return {
            name: _to_optuna(params[_key(name)], search_space[name]) for name in search_space if _key(name) in params
        }

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Draw a parameter of which nothing is known yet, as the first trial of a search would."""
        alone = ExternalSearch(ExternalSpace({"alone": _param(param_distribution)}, _VALUE, _mode_of(study), 1))
        params = alone.suggest(self._seed_for(trial, *param_name.encode()))
        assert params, "a space with no trials has a new config"
        return _to_optuna(params["alone"], param_distribution)

    def _seed_for(self, trial: FrozenTrial, *more: int) -> int:
        return int(np.random.SeedSequence([self._seed, trial.number, *more]).generate_state(1)[0]) // 2


def _mode_of(study: optuna.Study) -> Mode:
    if len(study.directions) > 1:
        raise InputError("tuner.optuna takes a study with one objective. For two, use `tradeoff` in a space file.")
    return "min" if study.direction == optuna.study.StudyDirection.MINIMIZE else "max"


def _mirror_of(study: optuna.Study, max_epochs: int | None) -> ExternalSearch:
    """Return our own view of the study, brought up to date. Without `max_epochs`, the longest trial is a whole one."""
    # One that has only just been asked for has yet to show its config.
    trials = [trial for trial in study.get_trials(deepcopy=False) if trial.params or trial.intermediate_values]
    distributions = _distributions(trials)
    longest = max([1, *(len(trial.intermediate_values) for trial in trials)])
    params = {_key(name): _param(distribution) for name, distribution in distributions.items()}
    space = ExternalSpace(params, _VALUE, _mode_of(study), max_epochs or longest)
    mirror = _mirrors.get(study)
    news = [trial for trial in trials if not _has_ended_in(mirror, trial)]
    if mirror is None or mirror.space != space or any(_has_new_params(mirror, trial, distributions) for trial in news):
        mirror = _mirrors[study] = ExternalSearch(space)
        news = trials
    for trial in news:
        mirror.update(
            trial.number, _params(trial, distributions), _reports(trial, space.mode), _STATES.get(trial.state)
        )
    return mirror


def _has_ended_in(mirror: ExternalSearch | None, trial: FrozenTrial) -> bool:
    return mirror is not None and trial.number in mirror.trials and mirror.trials[trial.number].has_ended


def _has_new_params(mirror: ExternalSearch, trial: FrozenTrial, distributions: dict[str, BaseDistribution]) -> bool:
    return trial.number in mirror.trials and mirror.trials[trial.number].params != _params(trial, distributions)


def _reports(trial: FrozenTrial, mode: Mode) -> list[Metrics]:
    """Return the trial's epochs. Optuna ranks by the value that a trial returns, so none is better than that."""
    steps = sorted(trial.intermediate_values)
    reports = [
        trial.user_attrs.get(_FIGURES.format(step), {}) | {_VALUE: trial.intermediate_values[step]} for step in steps
    ]
    if trial.state != TrialState.COMPLETE or trial.value is None:
        return reports
    worse = max if mode == "min" else min
    *earlier, last = reports or [{}]
    capped = [one | {_VALUE: worse(one[_VALUE], trial.value)} for one in earlier if math.isfinite(one[_VALUE])]
    return [*capped, last | {_VALUE: trial.value}]


def _distributions(trials: list[FrozenTrial]) -> dict[str, BaseDistribution]:
    """Return each parameter's latest distribution, so that a range may be edited between runs."""
    return {name: distribution for trial in trials for name, distribution in trial.distributions.items()}


def _params(trial: FrozenTrial, distributions: dict[str, BaseDistribution]) -> dict[str, Any]:
    params = {}
    for name, value in trial.params.items():
        choices = _unordered_choices(distributions[name])
        params[_key(name)] = str(choices.index(value) if value in choices else None) if choices else value
    return params


def _key(name: str) -> str:
    return name.replace(".", "/")  # to us a dot reaches into a config


def _unordered_choices(distribution: BaseDistribution) -> tuple[Any, ...]:
    """Return choices that go by their index. Numbers go by their value, so that their order is of use."""
    choices = tuple(distribution.choices) if isinstance(distribution, CategoricalDistribution) else ()
    are_numbers = all(map(is_number, choices)) and len(set(map(identity, choices))) == len(choices)
    return () if are_numbers else choices


def _param(distribution: BaseDistribution) -> dict[str, Any]:
    if isinstance(distribution, FloatDistribution | IntDistribution):
        is_int = isinstance(distribution, IntDistribution)
        step = None if is_int and distribution.step == 1 else distribution.step
        ends = {"low": distribution.low, "high": distribution.high}
        return {"type": "int" if is_int else "float", "log": distribution.log, "step": step} | ends
    assert isinstance(distribution, CategoricalDistribution)
    indices = [str(index) for index, _ in enumerate(_unordered_choices(distribution))]
    return {"choices": indices or list(distribution.choices)}


def _to_optuna(value: Any, distribution: BaseDistribution) -> Any:
    choices = _unordered_choices(distribution)
    return choices[int(value)] if choices else value
