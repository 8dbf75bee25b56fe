"""This module writes a space file for a built-in task, with a past run's schedule as its baseline."""

import math

from tuner.trainers.dialects import recognize
from tuner.trainers.inspect.diagnose import USUAL_CLIP, Diagnosis, kind_of
from tuner.trainers.inspect.past_run import Log
from tuner.trainers.inspect.starter import (
    CLIP_RANGE,
    CONFIRM,
    HEADING,
    UNSEEN,
    Setting,
    length_lines,
    line,
    peak_of,
    rate_range,
    warmup_of,
)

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


def task_space_around(log: Log, found: Diagnosis, task: str) -> str:
    settings: dict[str, Setting] = _INPUTS[task] | _schedule(log, found) | {"precision": ("auto", "")}
    if log.batch_size:
        settings["batch_size"] = (log.batch_size, "times the run's devices; and `accumulate`, if it did")
    searched_before = recognize(log.params).settings
    settings |= {key: (searched_before[key], "") for key in _CARRIED if key in searched_before}
    if "seed" in log.params:
        settings["seed"] = (int(log.params["seed"]), "")
    longest_warmup = max(2, settings["max_steps"][0] // 2)
    lines = [
        HEADING,
        line("train", task),
        line("metric", *_metric(found, task)),
        *length_lines(log, found),
        "",
        "config:",
        *(line(f"  {key}", *setting) for key, setting in settings.items()),
        "",
        "space:",
        f"  learning_rate: {rate_range(settings['learning_rate'][0])}",
        f"  warmup_steps: {{type: int, low: 1, high: {longest_warmup}, log: true}}",
        f"  grad_clip: {CLIP_RANGE}",
        "",
        "search: {trainings: 8}",
        CONFIRM,
    ]
    return "\n".join([*lines, ""])


def _metric(found: Diagnosis, task: str) -> Setting:
    kind = kind_of(found.best.metric) if found.best else None
    if kind in _METRICS[task]:
        return kind, ""
    return _METRICS[task][0], "the log has no score of this task"


def _schedule(log: Log, found: Diagnosis) -> dict[str, Setting]:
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
