"""Find the searched keys that the user's trainer is known to ignore, or that change its metric."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from tuner.curves import depends_on_loss_settings
from tuner.errors import SettingError
from tuner.hooks.setup import LOSS_SETTINGS
from tuner.reports.setups import changes_the_metric
from tuner.space import dotted, yaml_io
from tuner.space.spec import Spec
from tuner.trainers import registry
from tuner.training.space_check import corners


def check(spec: Spec) -> list[str]:
    """Return a note on each searched key that may do nothing. Refuse a search whose winner could only be luck."""
    words = [] if spec.script else spec.command or []  # a script's values are set after it has read its flags
    flags = _flags_in(words)
    overriding = _flags_in(_words_that_win(words))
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
        elif warning := _first(trainer.warning(key, spec.config) for trainer in registry.TRAINERS):
            notes[key] = warning
        elif reason := _why_always_ignored(spec, key, cases, flags):
            notes[key] = f"{key} is searched, but {reason}"
            dead.append(key)
        elif spec.hydra and _is_new_to_hydra(spec, key):
            notes[key] = f"{key} is searched, but is not in the composed config. Does the program read it?"
    if len(dead) == len(spec.space):
        raise SettingError(("space", dead[0]), f"every trial would train alike: {notes[dead[0]]}")
    return list(notes.values())


def _is_a_loss_setting(spec: Spec, key: str) -> bool:
    """Check whether the key is known to shape the loss. In an unknown program, `beta` may be Adam's."""
    if not spec.command or key not in LOSS_SETTINGS:
        return False
    frontend = registry.frontend_of(spec.config)
    is_known_program = frontend is not None and not frontend.is_users_script
    return is_known_program or key == "label_smoothing_factor"


def _words_that_win(command: Sequence[str]) -> Sequence[str]:
    """Return the words of the command that override a trial's settings.

    A flag beats the trial's config file, and of two flags the later one holds.
    """
    if any("${config}" in word for word in command):
        return [] if any(word.startswith("${args") for word in command) else command
    last = max((index for index, word in enumerate(command) if word.startswith("${args")), default=len(command))
    return command[last + 1 :]


def _why_always_ignored(spec: Spec, key: str, cases: list[dict[str, Any]], flags: dict[str, Any]) -> str | None:
    """Return why a trainer ignores the key, if it does so in every case that has the key."""
    reasons = []
    for case in cases:
        if key in case:
            flat = flags | dotted.flatten(spec.trial_config(case))
            reasons.append(_first(trainer.why_ignored(key, flat) for trainer in registry.TRAINERS))
    return _first(reasons) if all(reasons) else None


def _first(answers: Iterable[str | None]) -> str | None:
    return next(filter(None, answers), None)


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
