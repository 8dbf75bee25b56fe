"""A space file around a past run, with that run as its baseline."""

import json
import math
from typing import Any

from tuner.interop import hf_wsd
from tuner.interop.inspect.diagnose import USUAL_CLIP, Diagnosis
from tuner.interop.inspect.logs import Log
from tuner.space import yaml_io
from tuner.training.schedule import updates_in

_HF_NAMES = {"constant": "constant_with_warmup", "plateau": "reduce_lr_on_plateau", "wsd": hf_wsd.NAME}
_HF_NAMES |= {name: name for name in ("linear", "cosine", "inverse_sqrt")}
HEADING = "# A search around an earlier run, which is its baseline. Complete each line marked FILL IN."
UNSEEN = "the log does not show it"
CLIP_RANGE = "{type: float, low: 0.1, high: 10.0, log: true}"
CONFIRM = "confirm: {top: 2, seeds: 3, max_seeds: 10}"

Setting = tuple[Any, str]
"""A value, and why the user must check it. The reason is empty if they need not."""


def space_around(log: Log, found: Diagnosis) -> str:
    goal = [
        line("metric", _metric(log, found), "" if found.best else "the log has no evaluation"),
        line("mode", found.mode or "min"),
        *length_lines(log, found),
    ]
    if log.trainer == "joeynmt":
        command = _joeynmt_command()
        peak, _ = peak_of(log, found)
        space = _joeynmt_space(peak)
        confirm = ""
    else:
        command = _hf_command()
        space = _hf_space(log, found)
        confirm = CONFIRM
    return "\n".join([HEADING, *command, *goal, "", *space, "", "search: {trials: 20}", confirm, ""])


def line(key: str, value: object, fill_in: str = "") -> str:
    """`fill_in` says why the user must check the value, if they must."""
    comment = f"  # FILL IN: {fill_in}" if fill_in else ""
    return f"{key}: {yaml_io.inline(value)}{comment}"


def length_lines(log: Log, found: Diagnosis) -> list[str]:
    planned = log.planned_evaluations
    epochs = line("max_epochs", planned or 10, "" if planned else "how many times a run evaluates")
    if planned and log.is_cut_short:
        epochs += f"  # for the whole run. The log ends at step {log.last_step} of {log.planned_steps}"
    return [epochs, line("patience", log.patience or _patience(found))]


def peak_of(log: Log, found: Diagnosis) -> tuple[float, str]:
    """With the reason to check it, if there is one. It goes with a warmup of 0 where that is not known."""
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
    if "still rising" in schedule.remark:  # which goes with the highest logged rate
        return max(log.rates), f"{UNSEEN}; it lasted at least this long"
    return 0, UNSEEN


def _metric(log: Log, found: Diagnosis) -> str:
    """As the trainer itself names it."""
    name = found.best.metric if found.best else "loss"
    if log.trainer == "hf":
        return log.spellings.get(name, "eval_loss")
    return "ppl" if name == "perplexity" else name


def rate_range(peak: float) -> str:
    return f"{{type: float, low: {peak / 10:.3g}, high: {peak * 10:.3g}, log: true}}"


def _hf_space(log: Log, found: Diagnosis) -> list[str]:
    schedule = found.schedule
    steps = schedule.total_steps or found.steps or 1000
    name = log.params.get("lr_scheduler_type") or _HF_NAMES.get(schedule.name)
    settings: dict[str, Setting] = {
        "learning_rate": peak_of(log, found),
        "lr_scheduler_type": (name or "linear", "" if name else UNSEEN),
        "warmup_steps": warmup_of(log, found),
        "max_grad_norm": (USUAL_CLIP, f"{UNSEEN}; this is the Trainer's default"),
        "max_steps": (steps, "" if schedule.total_steps else UNSEEN),
    }
    if log.evaluates_each_epoch:
        settings["eval_strategy"] = ("epoch", "")
    elif log.interval:
        settings |= {"eval_strategy": ("steps", ""), "eval_steps": (log.interval, "")}
    if log.batch_size:
        settings["per_device_train_batch_size"] = (
            log.batch_size,
            "if one process used several GPUs, this is their total",
        )
    settings |= {key: (value, "") for key, value in log.params.items() if not key.startswith("warmup_")}

    longest_warmup = steps // 2
    more = []
    if schedule.decay_ratio:
        decay_steps = updates_in(schedule.decay_ratio, steps)
        options = hf_wsd.options_for(decay_steps, schedule.lr_decay or 0.0)
        settings["lr_scheduler_kwargs"] = (json.dumps(options), "")  # as text, so that it is passed as one flag
        longest_warmup = min(longest_warmup, steps - decay_steps)
    elif schedule.lr_decay:
        more.append(f"  # FILL IN: lr_scheduler_kwargs. The run's lr_decay was {schedule.lr_decay}")
    return [
        "config:",
        *(line(f"  {key}", *setting) for key, setting in settings.items()),
        *more,
        "",
        "space:",
        f"  learning_rate: {rate_range(settings['learning_rate'][0])}",
        f"  warmup_steps: {{type: int, low: 1, high: {max(2, longest_warmup)}, log: true}}",
        f"  max_grad_norm: {CLIP_RANGE}",
    ]


def _joeynmt_space(peak: float) -> list[str]:
    return [
        line("config", "config.yaml", "that run's config, with model_dir: ${trial_dir}/model"),
        "",
        "space:",
        f"  training.learning_rate: {rate_range(peak)}  # FILL IN: under noam, search learning_rate_factor instead",
        "  # training.decrease_factor: {type: float, low: 0.3, high: 0.9}",
        f"  # training.clip_grad_norm: {CLIP_RANGE}",
    ]


def _hf_command() -> list[str]:
    command = "python train.py ${args} --output_dir ${trial_dir} --seed ${seed}"
    return [line("command", command, "your script, and the flags that stay the same")]


def _joeynmt_command() -> list[str]:
    return [
        line("command", "python -m joeynmt train ${config}", "the python of JoeyNMT's own environment"),
        'output: {file: "${trial_dir}/model/validations.txt"}',
    ]


def _patience(found: Diagnosis) -> int:
    """The least, from 3 up, that would have kept the run's best evaluation."""
    safe = [stop.patience for stop in found.patience if stop.patience >= 3 and stop.best == found.best]
    return min(safe, default=0)
