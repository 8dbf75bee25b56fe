"""A config in DeepSpeed's own terms."""

import re
from collections.abc import Mapping
from typing import Any

_SIGN = re.compile(r"(.*\.)?((optimizer|scheduler)\.params\.\w+|zero_optimization\.\w+|train_micro_batch_size_per_gpu)")
_SCHEDULERS = {"WarmupLR": "constant", "WarmupDecayLR": "linear", "WarmupCosineLR": "cosine"}
_NAMES = {
    "optimizer.params.lr": "learning_rate",
    "optimizer.params.betas": "betas",
    "optimizer.params.eps": "eps",
    "optimizer.params.weight_decay": "weight_decay",
    "scheduler.type": "schedule",
    "scheduler.params.warmup_max_lr": "learning_rate",  # it overrides the optimizer's
    "scheduler.params.warmup_min_lr": "start_lr",
    "scheduler.params.warmup_min_ratio": "start_lr",
    "scheduler.params.warmup_num_steps": "warmup_steps",
    "scheduler.params.warmup_type": "schedule",
    "scheduler.params.total_num_steps": "max_steps",
    "scheduler.params.cos_min_ratio": "lr_decay",
    "gradient_clipping": "grad_clip",
    "gradient_accumulation_steps": "accumulate",
    "train_micro_batch_size_per_gpu": "batch_size",
}


def section_of(flat: Mapping[str, Any]) -> str | None:
    """What stands before DeepSpeed's keys, with its dot. None if there are none, or if the Trainer fills them in."""
    for key in flat:
        if match := _SIGN.fullmatch(key):
            section = match[1] or ""
            # Other tools nest `optimizer.params` too, so such a key alone proves nothing.
            is_deepspeed = "params" not in key or _has_its_types(flat, section)
            if is_deepspeed and _has_a_rate(flat, section):
                return section
    return None


def _has_its_types(flat: Mapping[str, Any], section: str) -> bool:
    """Whether it has a `type` of scheduler that is DeepSpeed's, or one of optimizer and no scheduler."""
    if f"{section}scheduler.type" in flat:
        return flat[f"{section}scheduler.type"] in (*_SCHEDULERS, "OneCycle", "LRRangeTest")
    return f"{section}optimizer.type" in flat


def _has_a_rate(flat: Mapping[str, Any], section: str) -> bool:
    rates = [flat.get(section + name) for name, ours in _NAMES.items() if ours == "learning_rate"]
    return any(isinstance(rate, int | float) for rate in rates)


def read(flat: Mapping[str, Any], section: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The settings by our names, and our name for each key that was understood."""
    own = {
        key.removeprefix(section): value for key, value in flat.items() if key.startswith(section) and value != "auto"
    }
    sources = {section + key: ours for key, ours in _NAMES.items() if key in own}
    settings = {ours: own[key] for key, ours in _NAMES.items() if key in own}
    kind = own.get("scheduler.type")
    peak = settings["learning_rate"]
    if kind == "WarmupDecayLR":
        peak = own.get("scheduler.params.warmup_max_lr", 0.001)
        settings["learning_rate"] = peak
        settings["lr_decay"] = settings.get("start_lr", 0) / peak  # it falls back to where it started
    elif kind == "WarmupCosineLR":
        settings["start_lr"] = peak * own.get("scheduler.params.warmup_min_ratio", 0)
        settings.setdefault("lr_decay", 1e-4)
    settings["schedule"] = _SCHEDULERS.get(kind, kind) if kind else "constant"
    if kind in _SCHEDULERS:
        settings.setdefault("warmup_steps", 1000)
    return settings, sources


def has_log_warmup(flat: Mapping[str, Any], section: str) -> bool:
    is_warming = flat.get(f"{section}scheduler.type") in _SCHEDULERS
    return is_warming and flat.get(f"{section}scheduler.params.warmup_type", "log") != "linear"
