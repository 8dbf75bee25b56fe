"""Check the configs that a user chose, in `search.enqueue` or with `tuner add`.

They may leave keys to the sampler.
"""

from collections.abc import Mapping
from typing import Any

from tuner.errors import SettingError, suggest
from tuner.space import dotted
from tuner.space.params import Param, identity, is_number, listed
from tuner.space.spec import Spec


def checked(spec: Spec, values: Mapping[str, Any]) -> dict[str, Any]:
    """Check the values, and return them by searched key.

    A number may lie outside its range. Any other value must be a choice, or the value in `config`.
    """
    found = {}
    for key, value in _by_searched_key(spec, values).items():
        if key not in spec.space:
            is_fixed = dotted.get(spec.config, key) is not dotted.MISSING
            hint = "It is fixed in `config`: give it a range first." if is_fixed else suggest(key, spec.space)
            raise SettingError((key,), f"is not searched. {hint}")
        found[key] = _checked_value(key, value, spec.space[key], dotted.get(spec.config, key))
    return found


def _by_searched_key(spec: Spec, values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten `lora: {rank: 4}` to `lora.rank: 4`, unless `lora` itself is searched."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        is_section = isinstance(value, Mapping) and value and key not in spec.space
        if is_section:
            flat |= _by_searched_key(spec, value, f"{key}.")
        else:
            flat[key] = value
    return flat


def _checked_value(key: str, value: Any, param: Param, fixed: Any) -> Any:
    known = list(param.choices or [])
    if fixed is not dotted.MISSING:
        known.append(fixed)
    for candidate in known:
        if identity(candidate) == identity(value):
            return candidate
    if param.choices and not (is_number(value) and any(map(is_number, param.choices))):
        raise SettingError((key,), f"{listed([value]):.60} is not {param.describe()}. Add it to the choices first.")
    if not is_number(value):
        raise SettingError((key,), f"is searched as a number, but this is {listed([value]):.60}.")
    if param.type == "int" and value % 1:
        raise SettingError((key,), f"takes whole numbers, not {value:g}.")
    return int(value) if param.type == "int" else value


def from_config(spec: Spec) -> dict[str, Any]:
    """Return the values that `config` gives to searched keys, active or not."""
    return {key: value for key in spec.space if (value := dotted.get(spec.config, key)) is not dotted.MISSING}


def check_active(spec: Spec, given: Mapping[str, Any], whole: Mapping[str, Any]) -> None:
    """Refuse a given value that the rest of the config would leave without effect."""
    active = spec.conditions.active(whole)
    for key in given:
        if key not in active:
            raise SettingError((key,), f"is drawn only when {spec.space[key].describe_when()}. Set that too.")


def enqueued(spec: Spec, entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return an entry of `search.enqueue`, with the values that its conditional keys require."""
    given = checked(spec, entry)
    implied = {key: values[0] for key, values in spec.conditions.needs(given).items() if values}
    check_active(spec, given, implied | given)
    return implied | given


def check_enqueued(spec: Spec) -> None:
    for index, entry in enumerate(spec.search.enqueue):
        try:
            enqueued(spec, entry)
        except SettingError as error:
            raise SettingError(("search", "enqueue", index, *error.path), error.problem) from None
