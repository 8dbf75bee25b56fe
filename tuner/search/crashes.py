"""What the trials that crashed have in common."""

from collections.abc import Iterator, Sequence
from typing import Any

from tuner.record.trial import Trial
from tuner.space.params import identity, is_number
from tuner.space.spec import Spec

CRASHED = "crashed"  # how the reason begins of a trial whose process died on every try


def crash_pattern(spec: Spec, trials: Sequence[Trial]) -> str | None:
    """A sentence on the crashes, with each parameter that alone sets them apart from the trials that ran."""
    crashed = [trial for trial in trials if trial.state == "failed" and trial.reason.startswith(f"{CRASHED} ")]
    if not crashed:
        return None
    sound = [trial for trial in trials if trial.reports and trial.state != "failed"]
    of_crashed = [spec.values_of(trial.params) for trial in crashed]
    of_sound = [spec.values_of(trial.params) for trial in sound]
    signs = [
        sign
        for key in spec.space
        if all(key in values for values in of_crashed)
        for sign in _signs(key, [values[key] for values in of_crashed], [v[key] for v in of_sound if key in v])
    ]
    count = "1 trial" if len(crashed) == 1 else f"{len(crashed)} trials"
    opening = f"{count} crashed on every try, as when memory runs out"
    if not signs:
        return f"{opening}. See logs/{crashed[0].name}.log."
    return f"{opening}. Only such trials had {' or '.join(signs)}: narrow the space there."


def _signs(key: str, crashed: list[Any], sound: list[Any]) -> Iterator[str]:
    if not sound:
        return
    if all(map(is_number, crashed + sound)):
        if min(crashed) > max(sound):
            yield f"{key} above {max(sound):.4g}"
        elif max(crashed) < min(sound):
            yield f"{key} below {min(sound):.4g}"
    elif not set(map(identity, crashed)) & set(map(identity, sound)):
        yield f"{key} {' or '.join(sorted(set(map(identity, crashed))))}"
