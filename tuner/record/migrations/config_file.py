"""Compare a stored config with the user's file, in which 1.x read `no` as text and `None` as null."""

from typing import Any

from tuner.record.record import Record
from tuner.space import yaml_io
from tuner.space.load import Space
from tuner.space.spec import Spec


def with_one_reading(stored: Spec, space: Space, record: Record) -> tuple[Spec, Spec]:
    """Return the stored spec and the space's, so that two readings of one word make no difference between them.

    A program that read the file itself did so as we do now. Any other got the stored values, and goes on getting them.
    """
    now = space.spec
    is_from_a_file = space.config_file or space.is_sweep
    if not (is_from_a_file and "config spelling" in record.waived):
        return stored, now
    if now.hydra or any("${config}" in word for word in now.command or []):
        return stored.model_copy(update={"config": _as_in(stored.config, now.config, keeps_stored=False)}), now
    return stored, now.model_copy(update={"config": _as_in(stored.config, now.config, keeps_stored=True)})


def _as_in(stored: Any, now: Any, keeps_stored: bool) -> Any:
    """Return the side that is not kept, with the kept side's value wherever the two are readings of one word."""
    kept, other = (stored, now) if keeps_stored else (now, stored)
    if isinstance(stored, dict) and isinstance(now, dict):
        return other | {key: _as_in(stored[key], now[key], keeps_stored) for key in stored.keys() & now.keys()}
    if isinstance(stored, list) and isinstance(now, list) and len(stored) == len(now):
        return [_as_in(*pair, keeps_stored) for pair in zip(stored, now, strict=True)]
    was_text = isinstance(stored, str) and yaml_io.pyyaml_scalar(stored) == now
    is_text = isinstance(now, str) and yaml_io.scalar(now) == stored
    return kept if was_text or is_text else other
