"""Configs as points: each ordered parameter from 0 to 1, each unordered one as the index of its choice."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.space.params import Param, identity, is_number

Array = NDArray[np.float64]
_REACH = 0.5  # how far outside a range, as a share of it, a result still says something about the inside


class ParamEncoder:
    def __init__(self, param: Param) -> None:
        self.param = param
        choices = param.choices
        self.is_ordered = choices is None or all(map(is_number, choices))
        self.choices = sorted(choices) if choices and self.is_ordered else choices
        self._numbers = np.array(self.choices if choices and self.is_ordered else [], dtype=float)
        self._indices = {identity(choice): index for index, choice in enumerate(self.choices or [])}
        bounds: tuple[float, float] = (0, len(choices) - 1) if choices else param.bounds
        self._low, self._high = bounds
        self._step = 1 if choices else param.spacing

    def _to_unit(self, values: Any) -> Any:
        warp = np.log if self.param.log else np.asarray
        width = warp(self._high) - warp(self._low)
        return (warp(values) - warp(self._low)) / (width or 1)

    def _from_unit(self, units: Any) -> Any:
        low, high = self._low, self._high
        values = low * (high / low) ** units if self.param.log else low + (high - low) * units
        if self._step:
            return low + np.round((values - low) / self._step) * self._step
        return values

    def encode(self, value: Any) -> float:
        """NaN for a value that has no place on this axis."""
        if not self.is_ordered:
            return self._indices.get(identity(value), math.nan)
        if not is_number(value):
            return math.nan
        if self.choices is not None:
            index = np.interp(value, self._numbers, np.arange(len(self._numbers)))
            return float(self._to_unit(index))
        if self.param.log and value <= 0:  # a warmup of 0 is much like 1
            return 0.0
        unit = float(self._to_unit(value))
        return unit if -_REACH <= unit <= 1 + _REACH else math.nan

    def decode(self, unit: float) -> Any:
        if self.choices is not None:
            index = float(self._from_unit(unit)) if self.is_ordered else unit
            return self.choices[round(index)]
        value = float(self._from_unit(unit))
        short = float(f"{value:.4g}")  # easier to read, where the range is wide enough to allow it
        is_close = abs(short - value) <= (self._high - self._low) / 1000
        return self.param.snap(short if is_close else value)

    def from_uniform(self, uniform: Array) -> Array:
        """Points from numbers that are uniform on [0, 1)."""
        if self._step and not self.param.log:
            index = np.floor(uniform * self.param.size)
            return index / max(1, self.param.size - 1) if self.is_ordered else index
        return self.snap(uniform)

    def snap(self, units: Array) -> Array:
        """The nearest points that stand for a value."""
        return self._to_unit(self._from_unit(units.clip(0, 1))) if self.is_ordered else units


class SpaceEncoder:
    def __init__(self, space: Mapping[str, Param]) -> None:
        self.params = {key: ParamEncoder(param) for key, param in space.items()}
        self.dimensions = len(space)
        self.is_ordered = np.array([param.is_ordered for param in self.params.values()])
        self.size = math.prod(float(param.size) for param in space.values())

    def key(self, params: Mapping[str, Any]) -> tuple[str, ...]:
        """Equal for equal configs."""
        return tuple(identity(params[name]) for name in self.params)

    def encode(self, params: Mapping[str, Any]) -> list[float]:
        return [param.encode(params[name]) for name, param in self.params.items()]

    def decode(self, point: Array) -> dict[str, Any]:
        units = zip(self.params.items(), point, strict=True)
        return {name: param.decode(float(unit)) for (name, param), unit in units}

    def sample(self, random: np.random.Generator, count: int) -> Array:
        """Points drawn evenly from the whole space."""
        columns = zip(self.params.values(), random.random((count, self.dimensions)).T, strict=True)
        return np.column_stack([param.from_uniform(column) for param, column in columns])

    def snap(self, points: Array) -> Array:
        columns = zip(self.params.values(), points.T, strict=True)
        return np.column_stack([param.snap(column) for param, column in columns])

    def grid(self) -> Iterator[dict[str, Any]]:
        """Every config of a finite space, the last key changing fastest."""
        params = [encoder.param for encoder in self.params.values()]
        for number in itertools.takewhile(lambda n: n < self.size, itertools.count()):
            values = []
            for param in reversed(params):
                number, index = divmod(number, int(param.size))
                values.append(param.nth(index))
            yield dict(zip(self.params, reversed(values), strict=True))
