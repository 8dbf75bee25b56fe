"""A space file around a past run, with that run as its baseline."""

from tuner.interop.diagnose import USUAL_CLIP, Diagnosis
from tuner.interop.logs import Log
from tuner.space import yaml_io

_HF_NAMES = {"constant": "constant_with_warmup", "plateau": "reduce_lr_on_plateau"}
_HF_NAMES |= {name: name for name in ("linear", "cosine", "inverse_sqrt")}


def space_around(log: Log, found: Diagnosis) -> str:
    schedule, best = found.schedule, found.best
    peak = schedule.learning_rate or float(f"{max([*log.rates.values(), 0]) or 5e-5:.2g}")
    steps = schedule.total_steps or found.steps or 1000
    metric = "ppl" if best and log.trainer == "joeynmt" and best.metric == "perplexity" else best and best.metric
    lines = ["# A search around an earlier run, which is its baseline. Complete each line marked FILL IN."]
    lines += _joeynmt_command() if log.trainer == "joeynmt" else _hf_command()
    lines += [
        _line(
            "metric", f"{'eval_' * (log.trainer == 'hf')}{metric or 'loss'}", not best and "the log has no evaluation"
        ),
        _line("mode", found.mode or "min"),
        _line("max_epochs", found.evaluations or 10, not found.evaluations and "how many times a run evaluates"),
        _line("patience", _patience(found)),
        "",
    ]
    rates = f"{{type: float, low: {peak / 10:.3g}, high: {peak * 10:.3g}, log: true}}"
    clips = "{type: float, low: 0.1, high: 10.0, log: true}"
    if log.trainer == "joeynmt":
        lines += [_line("config", "config.yaml", "that run's config, with model_dir: ${trial_dir}/model"), "", "space:"]
        lines += [f"  training.learning_rate: {rates}  # FILL IN: under noam, search learning_rate_factor instead"]
        lines += [
            "  # training.decrease_factor: {type: float, low: 0.3, high: 0.9}",
            f"  # training.clip_grad_norm: {clips}",
        ]
    else:
        name, unseen = _HF_NAMES.get(schedule.name), "the log does not show it"
        lines += [
            "config:",
            _line("  learning_rate", peak, not schedule.learning_rate and f"{unseen}; this is the highest logged"),
            _line("  lr_scheduler_type", name or "linear", not name and unseen),
            _line("  warmup_steps", schedule.warmup_steps or 0, schedule.warmup_steps is None and unseen),
            _line("  max_grad_norm", USUAL_CLIP, f"{unseen}; this is the Trainer's default"),
            _line("  max_steps", steps, not schedule.total_steps and unseen),
        ]
        if schedule.lr_decay:
            lines.append(f"  # FILL IN: lr_scheduler_kwargs. The run's lr_decay was {schedule.lr_decay}")
        warmups = f"{{type: int, low: 1, high: {max(2, steps // 2)}, log: true}}"
        lines += ["", "space:", f"  learning_rate: {rates}", f"  warmup_steps: {warmups}", f"  max_grad_norm: {clips}"]
    return "\n".join(
        [*lines, "", "search: {trials: 20}", "confirm: {top: 2, seeds: 3}" if log.trainer == "hf" else "", ""]
    )


def _line(key: str, value: object, doubt: str | bool = False) -> str:
    return f"{key}: {yaml_io.dump([value])[2:].strip()}" + (f"  # FILL IN: {doubt}" if doubt else "")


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
