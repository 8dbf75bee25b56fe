"""A searched parameter, which is a range or a list of choices."""

import json
import math
from collections.abc import Sequence
from typing import Any, Literal, Self, TypeGuard

from pydantic import Field, field_validator, model_validator

from tuner.errors import SettingError
from tuner.space.document import Settings
from tuner.space.yaml_io import scalar


def is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def identity(value: Any) -> str:
    """Return a key that is equal for values that mean the same: 1 and 1.0, but not 1 and true."""
    return f"{value + 0.0:.15g}" if is_number(value) else json.dumps(value)  # adding 0.0 turns -0.0 into 0.0


def listed(values: Sequence[Any]) -> str:
    return ", ".join(json.dumps(value, ensure_ascii=False) for value in values)


class Param(Settings):
    type: Literal["float", "int"] | None = None
    low: float | None = Field(default=None, ge=-1e100, le=1e100)
    high: float | None = Field(default=None, ge=-1e100, le=1e100)
    """Both ends are included."""
    log: bool = False
    """Spread trials evenly over orders of magnitude."""
    step: float | None = Field(default=None, ge=1e-100)
    """Try only low, low + step, low + 2 * step, and so on."""
    choices: list[Any] | None = None
    when: dict[str, list[Any]] | None = None
    """Draw this parameter only when each of these keys has one of the listed values."""

    @field_validator("when", mode="before", json_schema_input_type=dict[str, Any] | None)
    @classmethod
    def _one_value_is_a_list(cls, when: Any) -> Any:
        if not isinstance(when, dict):
            return when
        return {key: values if isinstance(values, list) else [values] for key, values in when.items()}

    @model_validator(mode="before")
    @classmethod
    def _is_a_mapping(cls, data: Any) -> Any:
        if not isinstance(data, dict | cls):
            raise ValueError(
                "write {type: float, low: ..., high: ...} or {choices: [...]}. A fixed value goes under `config`."
            )
        return data

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.choices is not None:
            self._check_choices(self.choices)
        else:
            self._check_range()
        return self

    def _check_choices(self, choices: list[Any]) -> None:
        for key in ("type", "low", "high", "log", "step"):
            value = getattr(self, key)
            if value is not None and value is not False:
                raise SettingError((key,), "does not go with `choices`. Keep the choices or the range.")
        if not choices or len(set(map(identity, choices))) < len(choices):
            raise SettingError(("choices",), "list at least one value, and each value once.")
        if len(choices) == 1 and isinstance(choices[0], str):  # YAML reads [1 2 3] as one text
            words = choices[0].split()
            if len(words) > 1 and all(is_number(scalar(word)) for word in words):
                raise SettingError(("choices",), "put commas between the values.")

    def _check_range(self) -> None:
        if self.type is None or self.low is None or self.high is None:
            missing = next(key for key in ("type", "low", "high") if getattr(self, key) is None)
            raise SettingError((missing,), "is missing. A range needs `type` (float or int), `low` and `high`.")
        if self.low > self.high:
            raise SettingError(("low",), f"low ({self.low:g}) is above high ({self.high:g}). Swap them.")
        if self.log and self.low <= 0:
            raise SettingError(("low",), f"a log range must start above 0, not at {self.low:g}. Raise it, or drop log.")
        if self.step and (self.high - self.low) / self.step > 1e16:
            raise SettingError(("step",), f"{self.step:g} is too small for this range. Raise it, or drop it.")
        for key in ("low", "high", "step"):
            number = getattr(self, key) or 0
            if self.type == "int" and (number % 1 or abs(number) > 1e15):
                raise SettingError((key,), f"{number:g} is not a whole number up to 1e15. Round it, or use type float.")

    @property
    def bounds(self) -> tuple[float, float]:
        """Return the least and the greatest value that a range can give."""
        return self.snap(self.low or 0.0), self.snap(self.high or 0.0)

    @property
    def spacing(self) -> float | None:
        return self.step or (1 if self.type == "int" else None)

    @property
    def size(self) -> float:
        """Count the possible values. A continuous range has infinitely many."""
        if self.choices is not None:
            return len(self.choices)
        width = (self.high or 0) - (self.low or 0)
        if self.spacing is None:
            return math.inf if width else 1
        return math.floor(width / self.spacing + 1e-9) + 1  # the margin keeps `high` where division falls just short

    def nth(self, index: int) -> Any:
        """Return the value of a finite parameter at this index."""
        if self.choices is not None:
            return self.choices[index]
        value = (self.low or 0) + index * (self.spacing or 0)
        return round(value) if self.type == "int" else float(f"{value:.12g}")

    def snap(self, value: float) -> float:
        """Return the nearest value that the range can give."""
        low = self.low or 0.0
        high = self.high or 0.0
        if self.spacing is None:
            return min(max(value, low), high)
        nearest = round((value - low) / self.spacing)
        last = self.size - 1
        return self.nth(int(min(max(nearest, 0), last)))

    def holds(self, value: Any) -> bool:
        if self.choices is not None:
            return identity(value) in map(identity, self.choices)
        return is_number(value) and identity(self.snap(value)) == identity(value)

    def extremes(self) -> Sequence[Any]:
        """Return the values to check a config with: every choice, or both ends of the range."""
        return self.choices if self.choices is not None else self.bounds

    def describe(self) -> str:
        if self.choices is not None:
            return f"one of {listed(self.choices)}"
        low, high = self.bounds
        step = f", step {self.step:g}" if self.step else ""
        scale = ", log scale" if self.log else ""
        return f"{self.type} from {low:g} to {high:g}{scale}{step}"

    def describe_when(self) -> str:
        """Describe the `when` condition. The text is empty if the parameter is always drawn."""
        clauses = []
        for key, values in (self.when or {}).items():
            alternatives = " or ".join(listed([value]) for value in values)
            clauses.append(f"{key} is {alternatives}")
        return " and ".join(clauses)
