"""A space in Optuna's terms."""

import json
from collections.abc import Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from tuner.space.params import Param, identity


class OptunaSpace:
    """Optuna's choices are plain values that differ under `==`, and its log ranges have no step. Ours are freer."""

    def __init__(self, space: Mapping[str, Param]) -> None:
        self.space = space
        self._labels = {key: _labels(param.choices) for key, param in space.items() if param.choices}
        self._indices = {
            key: {identity(choice): index for index, choice in enumerate(param.choices)}
            for key, param in space.items()
            if param.choices
        }
        self.distributions = {key: self._distribution(key, param) for key, param in space.items()}

    def _distribution(self, key: str, param: Param) -> BaseDistribution:
        if param.choices:
            return CategoricalDistribution(self._labels[key])
        low, high = param.bounds
        if param.type == "int":
            return IntDistribution(int(low), int(high), param.log, 1 if param.log else int(param.step or 1))
        return FloatDistribution(low, high, param.log, None if param.log else param.step)

    def to_optuna(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Values outside the space are left out: Optuna refuses them."""
        inside = {}
        for key, param in self.space.items():
            if key not in params:
                continue
            if param.choices:
                index = self._indices[key].get(identity(params[key]))
                if index is not None:
                    inside[key] = self._labels[key][index]
            elif param.holds(params[key]):
                inside[key] = param.snap(params[key])
        return inside

    def suggest(self, trial: optuna.Trial, key: str) -> Any:
        """Ask the trial's sampler for one value."""
        param = self.space[key]
        match self.distributions[key]:
            case IntDistribution(low=low, high=high, step=step, log=log):
                return param.snap(trial.suggest_int(key, low, high, step=step, log=log))
            case FloatDistribution(low=low, high=high, step=step, log=log):
                return param.snap(trial.suggest_float(key, low, high, step=step, log=log))
        labels = self._labels[key]
        return param.nth(labels.index(trial.suggest_categorical(key, labels)))


def _labels(choices: list[Any]) -> list[Any]:
    plain = all(not isinstance(choice, list | dict) and choice == choice for choice in choices)  # NaN differs
    return choices if plain and len(set(choices)) == len(choices) else [json.dumps(choice) for choice in choices]
