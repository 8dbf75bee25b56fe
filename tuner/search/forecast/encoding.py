"""A config is encoded as a point: each ordered parameter from 0 to 1, each unordered one as the index of its choice."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.space.params import Param, identity, is_number
from tuner.space.spec import Spec

Array = NDArray[np.float64]
NO_CHOICE = -1  # the index of a value that is not among the choices
_REACH = 3  # in widths of a range: a value further out tells no less of the inside than one there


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
        # Equal steps in units are equal factors in a log range, and equal differences in another.
        values = low * (high / low) ** units if self.param.log else low + (high - low) * units
        if self._step:
            return low + np.round((values - low) / self._step) * self._step
        return values

    def encode(self, value: Any) -> float:
        """Return a value's coordinate, outside 0 to 1 if it is out of range. A non-number on an ordered axis is NaN."""
        if not self.is_ordered:
            return self._indices.get(identity(value), NO_CHOICE)
        if not is_number(value):
            return math.nan
        if self.choices is not None:
            index = np.interp(value, self._numbers, np.arange(len(self._numbers)), left=-1, right=len(self._numbers))
            return float(self._to_unit(index))
        if self.param.log and value <= 0:  # a warmup of 0 is much like 1
            return 0.0
        return float(np.clip(self._to_unit(value), -_REACH, 1 + _REACH))

    def decode(self, unit: float) -> Any:
        if self.choices is not None:
            index = float(self._from_unit(unit)) if self.is_ordered else unit
            return self.choices[round(index)]
        value = float(self._from_unit(unit))
        short = float(f"{value:.4g}")  # easier to read, where the range is wide enough to allow it
        is_close = abs(short - value) <= (self._high - self._low) / 1000
        return self.param.snap(short if is_close else value)

    def from_uniform(self, uniform: Array) -> Array:
        """Turn numbers that are uniform on [0, 1) into points."""
        if self._step and not self.param.log:
            index = np.floor(uniform * self.param.size)
            return index / max(1, self.param.size - 1) if self.is_ordered else index
        return self.snap(uniform)

    def snap(self, units: Array) -> Array:
        """Return the nearest points that stand for a value."""
        return self._to_unit(self._from_unit(units.clip(0, 1))) if self.is_ordered else units


class SpaceEncoder:
    """Encode whole configs. An inactive parameter has one fixed coordinate, so it never sets two configs apart."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.params = {key: ParamEncoder(param) for key, param in spec.space.items()}
        self.dimensions = len(self.params)
        self.is_ordered = np.array([param.is_ordered for param in self.params.values()])
        self._columns = {key: column for column, key in enumerate(self.params)}
        self._when_inactive = np.where(self.is_ordered, 0.5, NO_CHOICE)

    def encode(self, params: Mapping[str, Any]) -> list[float]:
        values = self._spec.values_of(params)
        point = self._when_inactive.tolist()
        for key, value in values.items():
            point[self._columns[key]] = self.params[key].encode(value)
        for key in self._spec.conditions.missing(values):
            point[self._columns[key]] = math.nan
        return point

    def decode(self, point: Array) -> dict[str, Any]:
        """Return the config at this point, with a value for inactive parameters too."""
        units = zip(self.params.items(), point.clip(0, np.where(self.is_ordered, 1, np.inf)), strict=True)
        return {name: param.decode(float(unit)) for (name, param), unit in units}

    def is_inside(self, point: Array) -> bool:
        """Whether the point lies within the ordered ranges."""
        return bool((abs(point[self.is_ordered] - 0.5) <= 0.5 + 1e-9).all())

    def sample(self, random: np.random.Generator, count: int) -> Array:
        """Return points with each parameter drawn evenly, active or not."""
        columns = zip(self.params.values(), random.random((count, self.dimensions)).T, strict=True)
        return np.column_stack([param.from_uniform(column) for param, column in columns])

    def snap(self, points: Array, given: Mapping[str, Any] | None = None) -> Array:
        """Return the nearest points that stand for a config and have the `given` values."""
        columns = zip(self.params.values(), points.T, strict=True)
        points = np.column_stack([param.snap(column) for param, column in columns])
        for key, value in (given or {}).items():
            points[:, self._columns[key]] = self.params[key].encode(value)
        return np.where(self._are_active(points), points, self._when_inactive)

    def _are_active(self, points: Array) -> NDArray[np.bool_]:
        conditions = self._spec.conditions
        is_active = np.ones(points.shape, dtype=bool)
        for key in conditions.order:
            for parent, values in conditions.of[key].items():
                column = self._columns[parent]
                places = [self.params[parent].encode(value) for value in values]
                has_one = np.isclose(points[:, column, None], places).any(1)
                is_active[:, self._columns[key]] &= is_active[:, column] & has_one
        return is_active
