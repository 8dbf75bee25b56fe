"""A space file around a past run, with that run as its baseline."""

import json

from tuner.interop import hf_wsd
from tuner.interop.diagnose import USUAL_CLIP, Diagnosis
from tuner.interop.logs import Log
from tuner.space import yaml_io
from tuner.training.schedule import updates_in

_HF_NAMES = {"constant": "constant_with_warmup", "plateau": "reduce_lr_on_plateau", "wsd": hf_wsd.NAME}
_HF_NAMES |= {name: name for name in ("linear", "cosine", "inverse_sqrt")}
_CLIP_RANGE = "{type: float, low: 0.1, high: 10.0, log: true}"


def space_around(log: Log, found: Diagnosis) -> str:
    is_joeynmt = log.trainer == "joeynmt"
    highest_logged = max([*log.rates.values(), 0]) or 5e-5
    peak = found.schedule.learning_rate or float(f"{highest_logged:.2g}")
    lines = ["# A search around an earlier run, which is its baseline. Complete each line marked FILL IN."]
    lines += _joeynmt_command() if is_joeynmt else _hf_command()
    lines += [
        _line("metric", _metric(log, found), "" if found.best else "the log has no evaluation"),
        _line("mode", found.mode or "min"),
        _line("max_epochs", found.evaluations or 10, "" if found.evaluations else "how many times a run evaluates"),
        _line("patience", _patience(found)),
        "",
    ]
    lines += _joeynmt_space(peak) if is_joeynmt else _hf_space(found, peak)
    confirm = "" if is_joeynmt else "confirm: {top: 2, seeds: 3}"
    return "\n".join([*lines, "", "search: {trials: 20}", confirm, ""])


def _line(key: str, value: object, fill_in: str = "") -> str:
    """`fill_in` says why the user must check the value, if they must."""
    written = yaml_io.dump([value]).removeprefix("- ").strip()
    comment = f"  # FILL IN: {fill_in}" if fill_in else ""
    return f"{key}: {written}{comment}"


def _metric(log: Log, found: Diagnosis) -> str:
    """As the trainer itself names it."""
    name = found.best.metric if found.best else "loss"
    if log.trainer == "hf":
        return f"eval_{name}"
    return "ppl" if name == "perplexity" else name


def _rate_range(peak: float) -> str:
    return f"{{type: float, low: {peak / 10:.3g}, high: {peak * 10:.3g}, log: true}}"


def _hf_space(found: Diagnosis, peak: float) -> list[str]:
    schedule = found.schedule
    steps = schedule.total_steps or found.steps or 1000
    name = _HF_NAMES.get(schedule.name)
    unseen = "the log does not show it"
    lines = [
        "config:",
        _line("  learning_rate", peak, "" if schedule.learning_rate else f"{unseen}; this is the highest logged"),
        _line("  lr_scheduler_type", name or "linear", "" if name else unseen),
        _line("  warmup_steps", schedule.warmup_steps or 0, unseen if schedule.warmup_steps is None else ""),
        _line("  max_grad_norm", USUAL_CLIP, f"{unseen}; this is the Trainer's default"),
        _line("  max_steps", steps, "" if schedule.total_steps else unseen),
    ]
    longest_warmup = steps // 2
    if schedule.decay_ratio:
        decay_steps = updates_in(schedule.decay_ratio, steps)
        options = hf_wsd.options_for(decay_steps, schedule.lr_decay or 0.0)
        lines.append(f"  lr_scheduler_kwargs: '{json.dumps(options)}'")  # as text, so that it is passed as one flag
        longest_warmup = min(longest_warmup, steps - decay_steps)
    elif schedule.lr_decay:
        lines.append(f"  # FILL IN: lr_scheduler_kwargs. The run's lr_decay was {schedule.lr_decay}")
    return [
        *lines,
        "",
        "space:",
        f"  learning_rate: {_rate_range(peak)}",
        f"  warmup_steps: {{type: int, low: 1, high: {max(2, longest_warmup)}, log: true}}",
        f"  max_grad_norm: {_CLIP_RANGE}",
    ]


def _joeynmt_space(peak: float) -> list[str]:
    return [
        _line("config", "config.yaml", "that run's config, with model_dir: ${trial_dir}/model"),
        "",
        "space:",
        f"  training.learning_rate: {_rate_range(peak)}  # FILL IN: under noam, search learning_rate_factor instead",
        "  # training.decrease_factor: {type: float, low: 0.3, high: 0.9}",
        f"  # training.clip_grad_norm: {_CLIP_RANGE}",
    ]


def _hf_command() -> list[str]:
    command = "python train.py ${args} --output_dir ${trial_dir} --seed ${seed}"
    return [_line("command", command, "your script, and the flags that stay the same")]


def _joeynmt_command() -> list[str]:
    return [
        _line("command", "python -m joeynmt train ${config}", "the python of JoeyNMT's own environment"),
        'output: {file: "${trial_dir}/model/validations.txt"}',
    ]


def _patience(found: Diagnosis) -> int:
    """The least, from 3 up, that would have kept the run's best evaluation."""
    safe = [stop.patience for stop in found.patience if stop.patience >= 3 and stop.best == found.best]
    return min(safe, default=0)
