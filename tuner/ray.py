"""tuner's pruner works in any `tune.Tuner`.

    tune.TuneConfig(scheduler=tuner.ray.Scheduler(metric="wer", mode="min", max_epochs=12))

For its sampler, give `tuner.optuna.Sampler` to Tune's `OptunaSearch`.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ray.tune.schedulers import FIFOScheduler

from tuner.curves import Mode
from tuner.errors import InputError
from tuner.record.events import EndState, Metrics
from tuner.search.external import ExternalSearch, ExternalSpace, check_max_epochs
from tuner.session import as_number, numbers_in
from tuner.space import dotted
from tuner.space.params import is_number

__all__ = ["Scheduler"]

_LOG_RATIO = 10  # values that span this factor were most likely drawn on a log scale


@dataclass
class _TuneTrial:
    params: dict[str, Any]
    reports: list[Metrics] = field(default_factory=list)
    state: EndState | None = None


class Scheduler(FIFOScheduler):
    """Stop a trial whose forecast is unlikely to beat the best. None is paused, so no checkpoints are needed.

    Report `learning_rate` too, so that a warmup is not held against a trial, and `perplexity` or `eval_loss`.

    Args:
        metric: The reported value to go by. It may come from `TuneConfig` instead. A result without it is no epoch.
        mode: Whether the "min" or the "max" is best. It may come from `TuneConfig` too.
        max_epochs: How many times a whole trial reports the metric. A trial that reports more is stopped.
    """

    def __init__(self, metric: str | None = None, mode: Mode | None = None, *, max_epochs: int) -> None:
        super().__init__()
        check_max_epochs(max_epochs)
        if mode not in ("min", "max", None):
            raise InputError(f'mode is "min" or "max", not {mode!r}.')
        self._metric = metric
        self._mode = mode
        self._max_epochs = max_epochs
        self._trials: dict[str, _TuneTrial] = {}
        self._mirror: ExternalSearch | None = None

    def set_search_properties(self, metric: str | None, mode: Mode | None, **spec: Any) -> bool:
        """Take what is still missing from `TuneConfig`. Return False if that contradicts what was given here."""
        self._metric = self._metric or metric
        self._mode = self._mode or mode
        return metric in (None, self._metric) and mode in (None, self._mode)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        mirror = self._mirror_with(trial)
        figures = {name: value for name, value in numbers_in(result).items() if not name.startswith("config/")}
        if mirror.space.metric not in figures:
            return self.CONTINUE
        own = self._trials[trial.trial_id]
        if "training_iteration" in figures:  # which goes back when Tune restores a trial
            own.reports = [old for old in own.reports if old["training_iteration"] < figures["training_iteration"]]
        if len(own.reports) >= self._max_epochs:
            self._set_state(trial, "completed")
            return self.STOP
        own.reports.append(figures)
        self._set_state(trial, None)
        if mirror.prune(trial.trial_id).goes_on:
            return self.CONTINUE
        self._set_state(trial, "pruned")
        return self.STOP

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        self._mirror_with(trial)
        if self._trials[trial.trial_id].state is None:
            if result and len(self._trials[trial.trial_id].reports) < self._max_epochs:
                self.on_trial_result(tune_controller, trial, result)  # a last result comes here alone
            self._set_state(trial, "completed")

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        self._set_state(trial, "failed")

    def debug_string(self) -> str:
        pruned = sum(trial.state == "pruned" for trial in self._trials.values())
        return f"Using tuner's forecasts: {pruned} trials stopped."

    def _set_state(self, trial: Any, state: EndState | None) -> None:
        mirror = self._mirror_with(trial)
        own = self._trials[trial.trial_id]
        own.state = state
        mirror.update(trial.trial_id, own.params, own.reports, state)

    def _mirror_with(self, trial: Any) -> ExternalSearch:
        """Return our own view of the search. Tune shows a scheduler no space, so that is told from the configs."""
        if self._mirror and trial.trial_id in self._trials:
            return self._mirror
        if not (self._metric and self._mode):
            raise InputError("Give `metric` and `mode` to tuner.ray.Scheduler, or to tune.TuneConfig.")
        self._trials[trial.trial_id] = _TuneTrial(_params_of(trial.config))
        params = _space_of(own.params for own in self._trials.values())
        space = ExternalSpace(params, self._metric, self._mode, self._max_epochs)
        if self._mirror is None or self._mirror.space != space:
            self._mirror = ExternalSearch(space)
            for key, own in self._trials.items():
                self._mirror.update(key, own.params, own.reports, own.state)
        return self._mirror


def _params_of(config: dict[str, Any]) -> dict[str, Any]:
    """Return the config's numbers as they are, and the rest as text, under keys that have no dots."""
    params: dict[str, Any] = {}
    for key, value in dotted.flatten(config).items():
        number = None if isinstance(value, bool) else as_number(value)
        params[key.replace(".", "/")] = number if is_number(number) else f"={value!r:.100}"
    return params


def _space_of(configs: Iterable[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    values: dict[str, set[Any]] = defaultdict(set)
    for config in configs:
        for key, value in config.items():
            values[key].add(value)
    return {key: _param_of(seen) for key, seen in values.items() if len(seen) > 1}


def _param_of(values: set[Any]) -> dict[str, Any]:
    if not all(map(is_number, values)):
        return {"choices": sorted(map(str, values))}
    low, high = min(values), max(values)
    return {"type": "float", "low": low, "high": high, "log": 0 < low * _LOG_RATIO <= high}
