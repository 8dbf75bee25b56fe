"""The space as points: each ordered parameter from 0 to 1, each unordered one as the index of its choice."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.space.params import Param, identity, is_number

Array = NDArray[np.float64]
_REACH = 0.5  # how far outside a range, as a share of it, a result still says something about the inside


class Axis:
    def __init__(self, param: Param) -> None:
        self.param = param
        choices = param.choices
        self.is_ordered = choices is None or all(map(is_number, choices))
        self.choices = sorted(choices) if choices and self.is_ordered else choices
        self._places = {identity(choice): index for index, choice in enumerate(self.choices or [])}
        bounds: tuple[float, float] = (0, len(choices) - 1) if choices else param.bounds
        self._low, self._high = bounds
        self._step = 1 if choices else param.spacing

    def _scaled(self, values: Any) -> Any:
        warp = np.log if self.param.log else np.asarray
        return (warp(values) - warp(self._low)) / ((warp(self._high) - warp(self._low)) or 1)

    def _unscaled(self, units: Any) -> Any:
        low, high = self._low, self._high
        values = low * (high / low) ** units if self.param.log else low + (high - low) * units
        return low + np.round((values - low) / self._step) * self._step if self._step else values

    def encode(self, value: Any) -> float:
        """NaN for a value that has no place on this axis."""
        if self.choices is None:
            if not is_number(value):
                return math.nan
            unit = 0.0 if self.param.log and value <= 0 else float(self._scaled(value))  # warmup 0 is much like 1
            return unit if -_REACH <= unit <= 1 + _REACH else math.nan
        if not self.is_ordered:
            return self._places.get(identity(value), math.nan)
        places = range(len(self.choices))
        return float(self._scaled(np.interp(value, self.choices, places))) if is_number(value) else math.nan

    def decode(self, unit: float) -> Any:
        if self.choices is None:
            value = float(self._unscaled(unit))
            short = float(f"{value:.4g}")  # easier to read, where the range is wide enough to allow it
            return self.param.snap(short if abs(short - value) <= (self._high - self._low) / 1000 else value)
        return self.choices[round(float(self._unscaled(unit)) if self.is_ordered else unit)]

    def spread(self, uniform: Array) -> Array:
        """Points from numbers that are uniform on [0, 1)."""
        if self._step and not self.param.log:
            index = np.floor(uniform * self.param.size)
            return index / max(1, self.param.size - 1) if self.is_ordered else index
        return self.snap(uniform)

    def snap(self, units: Array) -> Array:
        return self._scaled(self._unscaled(units.clip(0, 1))) if self.is_ordered else units


class Cube:
    def __init__(self, space: Mapping[str, Param]) -> None:
        self.axes = {key: Axis(param) for key, param in space.items()}
        self.is_ordered = np.array([axis.is_ordered for axis in self.axes.values()])
        self.size = math.prod(float(param.size) for param in space.values())

    def key(self, params: Mapping[str, Any]) -> tuple[str, ...]:
        """Equal for equal configs."""
        return tuple(identity(params[name]) for name in self.axes)

    def encode(self, params: Mapping[str, Any]) -> list[float]:
        return [axis.encode(params[name]) for name, axis in self.axes.items()]

    def decode(self, point: Array) -> dict[str, Any]:
        return {name: axis.decode(float(unit)) for (name, axis), unit in zip(self.axes.items(), point, strict=True)}

    def spread(self, uniform: Array) -> Array:
        return np.column_stack([axis.spread(u) for axis, u in zip(self.axes.values(), uniform.T, strict=True)])

    def snap(self, points: Array) -> Array:
        return np.column_stack([axis.snap(u) for axis, u in zip(self.axes.values(), points.T, strict=True)])

    def grid(self) -> Iterator[dict[str, Any]]:
        """Every config of a finite space, the last key changing fastest."""
        params = [axis.param for axis in self.axes.values()]
        for number in itertools.takewhile(lambda n: n < self.size, itertools.count()):
            values = []
            for param in reversed(params):
                number, index = divmod(number, int(param.size))
                values.append(param.nth(index))
            yield dict(zip(self.axes, reversed(values), strict=True))
