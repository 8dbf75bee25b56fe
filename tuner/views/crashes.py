"""Find what the trials that crashed have in common, and say what to change."""

from collections.abc import Iterator, Sequence
from typing import Any

from tuner.record.trial import Trial
from tuner.space import dotted
from tuner.space.keys import is_a_size
from tuner.space.params import identity, is_number
from tuner.space.spec import Spec
from tuner.training import tasks


def crash_patterns(spec: Spec, trials: Sequence[Trial]) -> Iterator[str]:
    """Yield a sentence on each kind of crash, with the parameters that set those trials apart from those that ran."""
    if crashed := [trial for trial in trials if trial.cause == "crashed"]:
        advice = _where_to_narrow(spec, crashed, trials) or f"See logs/{crashed[0].name}.log."
        yield f"{_count(crashed)} crashed on every try, as when memory runs out. {advice}"
    if too_large := [trial for trial in trials if trial.cause == "out of memory"]:
        advice = _where_to_narrow(spec, too_large, trials) or _what_to_lower(spec)
        yield f"{_count(too_large)} ran out of memory. {advice}"
    if too_large := [trial for trial in trials if trial.cause == "out of GPU memory"]:
        advice = " ".join(filter(None, [_where_to_narrow(spec, too_large, trials), _what_to_lower(spec)]))
        is_shared = 0 < (spec.resources.gpus or 0) < 1
        sharing = " Trials share a GPU, so a higher resources.gpus would help too." if is_shared else ""
        yield f"{_count(too_large)} ran out of GPU memory. {advice}{sharing}"


def _count(trials: Sequence[Trial]) -> str:
    return "1 trial" if len(trials) == 1 else f"{len(trials)} trials"


def _what_to_lower(spec: Spec) -> str:
    if spec.task:
        return _settings_that_take_less(spec.task, spec)
    keys = [key for key in dict.fromkeys([*spec.space, *dotted.flatten(spec.config)]) if is_a_size(key)]
    return f"Lower {' or '.join(keys) or 'the batch size'}."


def _settings_that_take_less(task: str, spec: Spec) -> str:
    """Name smaller batches. An update is `accumulate` batches, so raising that alone would save no memory."""
    keys = ("batch_size", "accumulate", "eval_batch_size")
    sizes = tasks.defaults(task, set(keys)) | spec.config
    batch_size, accumulate, eval_batch_size = (int(sizes[key]) for key in keys)
    smaller = []
    if "batch_size" in spec.space or "accumulate" in spec.space:
        smaller.append("lower batch_size and raise accumulate by the same factor, which learns the same")
    elif parts := next((parts for parts in range(2, batch_size + 1) if batch_size % parts == 0), None):
        split = f"batch_size: {batch_size // parts} and accumulate: {accumulate * parts}"
        smaller.append(f"set {split}, which learns the same")
    if eval_batch_size > 1:
        smaller.append(f"for validation set eval_batch_size: {eval_batch_size // 2}")
    others = []
    if not sizes.get("gradient_checkpointing"):
        others.append("gradient_checkpointing: true")
    if isinstance(sizes.get("model"), str) and not sizes.get("lora"):
        others.append("lora: true")
    last = f"Memory is also saved by {' or '.join([*others, 'a smaller model'])}."
    return f"In `config`, {', and '.join(smaller)}. {last}" if smaller else last


def _where_to_narrow(spec: Spec, crashed: Sequence[Trial], trials: Sequence[Trial]) -> str | None:
    of_crashed = [spec.values_of(trial.params) for trial in crashed]
    of_sound = [spec.values_of(trial.params) for trial in trials if trial.reports and trial.state != "failed"]
    signs = {}
    for key in spec.space:
        crashed_values = [values[key] for values in of_crashed if key in values]
        sound_values = [values[key] for values in of_sound if key in values]
        if len(crashed_values) == len(crashed) and (sign := _what_sets_apart(key, crashed_values, sound_values)):
            signs[key] = sign
    # Among few trials, any parameter may set them apart by chance.
    likely = [sign for key, sign in signs.items() if is_a_size(key)] or list(signs.values())
    return f"Only such trials had {' or '.join(likely)}: narrow the space there." if likely else None


def _what_sets_apart(key: str, crashed: list[Any], sound: list[Any]) -> str | None:
    if not sound:
        return None
    if all(map(is_number, crashed + sound)):
        if min(crashed) > max(sound):
            return f"{key} above {max(sound):.4g}"
        if max(crashed) < min(sound):
            return f"{key} below {min(sound):.4g}"
        return None
    choices = set(map(identity, crashed))
    return f"{key} {' or '.join(sorted(choices))}" if choices.isdisjoint(map(identity, sound)) else None
