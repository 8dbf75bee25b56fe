"""This module finds the searched keys that the user's trainer is known to ignore, or that change its metric."""

import re
from collections.abc import Sequence
from typing import Any

from tuner.curves import depends_on_loss_settings
from tuner.errors import SettingError
from tuner.hooks.setup import LOSS_SETTINGS
from tuner.reports.setups import changes_the_metric
from tuner.space import dotted, yaml_io
from tuner.space.deepspeed_auto import FILLED_BY_THE_TRAINER, why_not_auto
from tuner.space.spec import Spec
from tuner.trainers import deepspeed, huggingface, joeynmt
from tuner.trainers.config_files import SCRIPT, frontend_of
from tuner.training.space_check import corners


def check(spec: Spec) -> list[str]:
    """Return a note on each searched key that may do nothing. Refuse a search whose winner could only be luck."""
    flags = _flags_in(spec.command or [])
    overriding = _flags_in(_words_that_win(spec.command or []))
    cases = corners(spec)
    notes = {}
    dead = []
    for key in spec.space:
        if _is_a_loss_setting(spec, key) and depends_on_loss_settings(spec.metric):
            raise SettingError(("space", key), f"{changes_the_metric(key, spec.metric)}.")
        if key in overriding:
            raise SettingError(("space", key), f"would do nothing, as the command sets --{key} too. Take that out.")
        if key in flags:
            notes[key] = f"{key} is searched, but the command sets --{key} too. Take it out of the command."
        elif key in FILLED_BY_THE_TRAINER and dotted.get(spec.config, key) == "auto":
            notes[key] = f"{key} {why_not_auto(key)}"
        elif reason := _why_always_ignored(spec, key, cases, flags):
            notes[key] = f"{key} is searched, but {reason}"
            dead.append(key)
        elif spec.hydra and _is_new_to_hydra(spec, key):
            notes[key] = f"{key} is searched, but is not in the composed config. Does the program read it?"
    if len(dead) == len(spec.space):
        raise SettingError(("space", dead[0]), f"every trial would train alike: {notes[dead[0]]}")
    return list(notes.values())


def _is_a_loss_setting(spec: Spec, key: str) -> bool:
    """Whether the key is known to be one before the trainer is seen. In any other program, `beta` may be Adam's."""
    is_of_a_known_trainer = frontend_of(spec.config) not in (None, SCRIPT)
    return bool(spec.command) and key in LOSS_SETTINGS and (is_of_a_known_trainer or key == "label_smoothing_factor")


def _words_that_win(command: Sequence[str]) -> Sequence[str]:
    """Return the words of the command that override a trial's settings.

    A flag beats the trial's config file, and of two flags the later one holds.
    """
    if any("${config}" in word for word in command):
        return [] if any(word.startswith("${args") for word in command) else command
    last = max((index for index, word in enumerate(command) if word.startswith("${args")), default=len(command))
    return command[last + 1 :]


def _why_always_ignored(spec: Spec, key: str, cases: list[dict[str, Any]], flags: dict[str, Any]) -> str | None:
    configs = [dotted.flatten(spec.trial_config(case)) for case in cases if key in case]
    reasons = [_why_ignored(key, flags | config) for config in configs]
    return reasons[0] if reasons and all(reasons) else None


def _is_new_to_hydra(spec: Spec, key: str) -> bool:
    is_of_a_group = any(dotted.is_within(key, group.lstrip("+")) for group in spec.groups)
    return bool(spec.config) and not is_of_a_group and dotted.get(spec.config, key) is dotted.MISSING


def _flags_in(words: Sequence[str]) -> dict[str, Any]:
    """Return the flags whose value is the same in every trial."""
    flags = {}
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if match := re.fullmatch(r"--([\w.]+)(?:=(.*))?", word):
            value = following if match[2] is None else match[2]
            if not value.startswith(("-", "${args")):
                flags[match[1]] = yaml_io.scalar(value)
    return flags


def _why_ignored(key: str, flat: dict[str, Any]) -> str | None:
    section = dotted.section_of(key)
    name = key.removeprefix(section)
    beside = {other.removeprefix(section): value for other, value in flat.items() if other.startswith(section)}
    return (
        joeynmt.why_ignored(name, beside) or huggingface.why_ignored(name, beside) or deepspeed.why_ignored(key, flat)
    )
