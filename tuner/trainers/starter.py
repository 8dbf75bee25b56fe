"""Write the lines of a starter space, whose baseline is the user's config or a past run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tuner.hooks.findings import Findings
from tuner.search.narrowing import clip_range
from tuner.space import yaml_io
from tuner.trainers.inspect.diagnose import USUAL_CLIP, Diagnosis, kind_of
from tuner.trainers.inspect.past_run import Log
from tuner.trainers.recipe import Config

Setting = tuple[Any, str]  # a value, and the reason why the user must check it, which is empty if they need not

UNSEEN = "the log does not show it"
CLIP_RANGE = "{type: float, low: 0.1, high: 10.0, log: true}"
EVALUATIONS = 8  # a run, unless its own number suits
SUITABLE_EVALUATIONS = range(4, 21)  # enough to prune by, and not so many that saving at each takes long
_FOR_EVALUATIONS = 0.05  # of a training's work, for those that trials add
_RATE_REACH = 100  # times, each way. Pilots make a wide range cheap
_METRICS = {
    "asr": ("wer", "cer", "bleu", "chrf", "loss"),
    "seq2seq": ("chrf", "bleu", "wer", "cer", "perplexity", "loss"),
    "lm": ("perplexity", "loss"),
}
_INPUTS: dict[str, dict[str, Setting]] = {
    "asr": {
        "data": ({"train": "data/train.jsonl", "dev": "data/dev.jsonl"}, "your manifests"),
        "model": ("openai/whisper-tiny", "the model that the run started from"),
        "language": ("en", "for Whisper; remove it for a CTC model"),
    },
    "seq2seq": {
        "data": ({"train": "data/train.tsv", "dev": "data/dev.tsv"}, "your parallel text"),
        "model": ("google-t5/t5-small", "the model that the run started from, or sizes to start from scratch"),
    },
    "lm": {
        "data": ({"train": "data/train.txt", "dev": "data/dev.txt"}, "your text or chats"),
        "model": ("distilbert/distilgpt2", "the model that the run started from"),
    },
}
_CARRIED = ("weight_decay", "betas", "eps", "label_smoothing", "grad_clip", "batch_size", "accumulate")


@dataclass
class Starter:
    """Lines of a space file, and notes for the user."""

    lines: list[str]
    notes: list[str] = field(default_factory=list)


def line(key: str, value: object, fill_in: str = "", comment: str = "") -> str:
    """Format one `key: value` line. `fill_in` says why the user must check the value, if they must."""
    if fill_in:
        comment = f"FILL IN: {fill_in}"
    text = f"{key}: {yaml_io.inline(value)}"
    return f"{text}  # {comment}" if comment else text


def space_text(
    log: Log, found: Diagnosis, command: list[str], metric: str, keys: list[str], confirm: bool = True
) -> str:
    """Lay out the space file around an outside trainer's run. `keys` are the lines of `config` and `space`."""
    goal = [
        line("metric", metric, "" if found.best else "the log has no evaluation"),
        line("mode", found.mode or "min"),
    ]
    return _text([*command, *goal, *_length_lines(log, found)], keys, confirm)


def _text(head: list[str], keys: list[str], confirm: bool) -> str:
    heading = "# A search around an earlier run, which is its baseline. Complete each line marked FILL IN."
    return "\n".join(
        [heading, *head, "", *keys, "", "search: {trainings: auto}", "confirm: true" if confirm else "", ""]
    )


def config_and_space(
    settings: dict[str, Setting], longest_warmup: int, clip_key: str, more: Sequence[str] = ()
) -> list[str]:
    """Return the lines of `config`, with `more` at its end, and of a `space` of the rate, the warmup and the clip."""
    return [
        "config:",
        *(line(f"  {key}", *setting) for key, setting in settings.items()),
        *more,
        "",
        "space:",
        f"  learning_rate: {rate_range(settings['learning_rate'][0])}",
        f"  warmup_steps: {{type: int, low: 1, high: {max(2, longest_warmup)}, log: true}}",
        f"  {clip_key}: {CLIP_RANGE}",
    ]


def _length_lines(log: Log, found: Diagnosis) -> list[str]:
    planned = log.planned_evaluations
    epochs = line("max_epochs", planned or 10, "" if planned else "how many times a run evaluates")
    if planned and log.is_cut_short:
        epochs += f"  # for the whole run. The log ends at step {log.last_step} of {log.planned_steps}"
    return [epochs, line("patience", log.patience or _patience(found))]


def peak_of(log: Log, found: Diagnosis) -> tuple[float, str]:
    """Return the peak learning rate, and any reason to check it. An unknown warmup is taken as 0."""
    schedule = found.schedule
    if schedule.learning_rate:
        return schedule.learning_rate, schedule.remark if schedule.is_guess else ""
    if schedule.peak_without_warmup:
        return schedule.peak_without_warmup, f"{UNSEEN}; this gives its rates if there was no warmup"
    highest = max([*filter(math.isfinite, log.rates.values()), 0]) or 5e-5
    return float(f"{highest:.2g}"), f"{UNSEEN}; this is the highest logged"


def warmup_of(log: Log, found: Diagnosis) -> tuple[int, str]:
    schedule = found.schedule
    if schedule.warmup_steps is not None:
        return schedule.warmup_steps, schedule.remark if schedule.is_guess else ""
    if schedule.ends_in_warmup:  # which goes with the highest logged rate
        return max(log.rates), f"{UNSEEN}; it lasted at least this long"
    return 0, UNSEEN


def rate_range(peak: float) -> str:
    return f"{{type: float, low: {peak / _RATE_REACH:.2g}, high: {peak * _RATE_REACH:.2g}, log: true}}"


def warmup_range(warmup: float, updates: int | None = None) -> str:
    """Return a range around a warmup of whole updates, or else one of shares of the run."""
    if warmup < 1:
        return "{type: float, low: 0.01, high: 0.3, log: true}  # a share of the run"
    high = max(warmup, min(warmup * 3, (updates or math.inf) / 2), 2)
    low = max(1, min(warmup, updates or warmup) // 4)
    return f"{{type: int, low: {low:.0f}, high: {high:.0f}, log: true}}"


def clipping_range(clip: float, gradient_norms: list[float]) -> str:
    if around := clip_range(gradient_norms):
        return f"{{type: float, low: {around[0]:g}, high: {around[1]:g}, log: true}}  # around your run's norms"
    return f"{{type: float, low: {clip / 5:.3g}, high: {clip * 5:.3g}, log: true}}"


def evaluations_of(found: Findings) -> int:
    """Return how often a trial is to evaluate: as the program does, or more often where that costs little."""
    if found.evaluation_cost is None:
        return max(1, found.evaluations)
    if found.evaluations >= SUITABLE_EVALUATIONS.start:
        return found.evaluations if found.evaluations in SUITABLE_EVALUATIONS else EVALUATIONS
    affordable = found.evaluations + int(_FOR_EVALUATIONS / found.evaluation_cost)
    return max(1, min(EVALUATIONS, affordable, found.updates or 1))


def _patience(found: Diagnosis) -> int:
    """Return the least patience, from 3 up, that would have kept the run's best evaluation, or 0 if none would."""
    safe = [stop.patience for stop in found.patience if stop.patience >= 3 and stop.best == found.best]
    return min(safe, default=0)


def task_space(log: Log, found: Diagnosis, task: str, searched_before: Config) -> str:
    """Write the space file of a built-in task. `searched_before` has the run's own parameters under our names."""
    settings: dict[str, Setting] = _INPUTS[task] | _task_schedule(log, found) | {"precision": ("auto", "")}
    if log.batch_size:
        settings["batch_size"] = (log.batch_size, "times the run's devices; and `accumulate`, if it did")
    settings |= {key: (searched_before[key], "") for key in _CARRIED if key in searched_before}
    if "seed" in log.params:
        settings["seed"] = (int(log.params["seed"]), "")
    head = [line("train", task), line("metric", *_task_metric(found, task)), *_length_lines(log, found)]
    return _text(head, config_and_space(settings, settings["max_steps"][0] // 2, "grad_clip"), confirm=True)


def _task_metric(found: Diagnosis, task: str) -> Setting:
    kind = kind_of(found.best.metric) if found.best else None
    if kind in _METRICS[task]:
        return kind, ""
    return _METRICS[task][0], "the log has no score of this task"


def _task_schedule(log: Log, found: Diagnosis) -> dict[str, Setting]:
    schedule = found.schedule
    steps = schedule.total_steps or found.steps or 1000
    is_known = schedule.name != "unknown"
    warmup, why_check = warmup_of(log, found)
    if schedule.name == "inverse_sqrt":
        warmup = max(1, warmup)
    settings: dict[str, Setting] = {
        "schedule": (schedule.name if is_known else "linear", "" if is_known else UNSEEN),
        "learning_rate": peak_of(log, found),
        "warmup_steps": (warmup, why_check),
        "grad_clip": (USUAL_CLIP, UNSEEN),
        "max_steps": (steps, "" if schedule.total_steps else f"{UNSEEN}; this is where it ends"),
        "validate_every": (log.interval or math.ceil(steps / 10), "" if log.interval else UNSEEN),
    }
    shape = {"lr_decay": schedule.lr_decay, "decay_ratio": schedule.decay_ratio}
    return settings | {key: (value, "") for key, value in shape.items() if value}
