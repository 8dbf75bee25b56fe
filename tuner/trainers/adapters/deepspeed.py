"""Adapt DeepSpeed: the keys of its config, and the export to them.

Its warmup lasts at least two updates. So without a warmup of ours, a decay starts two updates late: the first update of
a cosine has a rate of 0, and a linear decay first ramps up from its final rate.
"""

import math
import re
from typing import Any

from tuner.space import dotted
from tuner.space.deepspeed_auto import FILLED_BY_THE_TRAINER, why_not_auto
from tuner.trainers.adapters.base import Exporter, Match, Trainer
from tuner.trainers.recipe import Config, Names, Recipe
from tuner.trainers.translation import Changes, Request, Translation, Winner, dump_json, has_floor, refusal
from tuner.training.schedule import Schedule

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
_RATE_KEYS = {"WarmupLR": "warmup_max_lr", "WarmupDecayLR": "warmup_max_lr", "OneCycle": "cycle_max_lr"}
_TITLE = "DeepSpeed"
_OPTIMIZERS = {"adamw": "AdamW", "adam": "Adam"}


# Its keys


def _match(flat: Config) -> Match:
    return Match.NONE if _section_of(flat) is None else Match.KEYS


def _section_of(flat: Config) -> str | None:
    """Return the dotted prefix of DeepSpeed's keys, or None if there are none or the Trainer fills them in."""
    for key in flat:
        if match := _SIGN.fullmatch(key):
            section = match[1] or ""
            # Other tools nest `optimizer.params` too, so such a key alone proves nothing.
            is_deepspeed = "params" not in key or _has_its_types(flat, section)
            if is_deepspeed and _has_a_rate(flat, section):
                return section
    return None


def _has_its_types(flat: Config, section: str) -> bool:
    """Check whether the section has one of DeepSpeed's scheduler types, or an optimizer type and no scheduler."""
    if f"{section}scheduler.type" in flat:
        return flat[f"{section}scheduler.type"] in (*_SCHEDULERS, "OneCycle", "LRRangeTest")
    return f"{section}optimizer.type" in flat


def _has_a_rate(flat: Config, section: str) -> bool:
    rates = [flat.get(section + name) for name, ours in _NAMES.items() if ours == "learning_rate"]
    return any(isinstance(rate, int | float) for rate in rates)


def _read_recipe(flat: Config, lent: Names) -> Recipe:
    section = _section_of(flat) or ""
    own = {key: flat[section + key] for key in _NAMES if flat.get(section + key, "auto") != "auto"}
    sources = {section + key: _NAMES[key] for key in own}
    settings = {_NAMES[key]: value for key, value in own.items()}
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
    recipe = Recipe(settings, sources)
    if kind in _SCHEDULERS:
        settings.setdefault("warmup_steps", 1000)
        if own.get("scheduler.params.warmup_type") != "linear":
            recipe.why_inexpressible = (
                "This DeepSpeed config warms up along a logarithm, which no other trainer does. "
                "Use --to deepspeed, or search again with scheduler.params.warmup_type: linear."
            )
    return recipe


def _warning(key: str, config: Config) -> str | None:
    is_filled_in = key in FILLED_BY_THE_TRAINER and dotted.get(config, key) == "auto"
    return f"{key} {why_not_auto(key)}" if is_filled_in else None


def _why_ignored(key: str, flat: Config) -> str | None:
    section, found, _ = key.partition("optimizer.params.lr")
    kind = flat.get(f"{section}scheduler.type")
    rate = f"{section}scheduler.params.{_RATE_KEYS.get(str(kind))}"
    takes_optimizers_rate = kind == "WarmupLR" and rate not in flat
    if found and kind in _RATE_KEYS and not takes_optimizers_rate:
        return f"DeepSpeed's {kind} sets the rate itself. Search {rate}."
    return None


# The export


def _pass_on(winner: Winner, recipe: Recipe) -> Changes:
    flat = dotted.flatten(winner.config)
    section = _section_of(flat) or ""
    of_the_schedule = (f"{section}scheduler.", f"{section}optimizer.params.lr")
    prefixes = section if winner.into is None else of_the_schedule
    keys = [key for key in flat if key.startswith(prefixes) and key not in ("max_epochs", "seed")]
    values = winner.inside(section, {key: dotted.get(winner.config, key) for key in [*keys, *sorted(winner.tuned)]})
    if not winner.into or "scheduler.type" not in values:
        return Changes(values)
    # Another scheduler's keys would be refused, and what the search left to a default must stay so.
    return Changes(values, removals=[key for key in winner.into if key.startswith("scheduler.") and key not in values])


def _translate(request: Request) -> Translation:
    schedule = request.schedule()
    settings = request.recipe.settings
    result = Translation()
    kind, params = _scheduler(schedule)
    params |= {"warmup_num_steps": max(2, schedule.warmup), "warmup_type": "linear"}  # it takes no fewer than 2
    result.schedule = {"scheduler.type": kind} | {f"scheduler.params.{key}": value for key, value in params.items()}
    result.removals = [
        key for key in request.into if key.startswith("scheduler.params.") and key not in result.schedule
    ]
    result.notes.append("DeepSpeed's warmup and linear decay run one update behind ours, and warm up for at least 2.")
    sizes = {} if request.is_by_tokens else request.batch_per_device(result)
    result.rename(settings | sizes, {"gradient_clipping": "grad_clip", "gradient_accumulation_steps": "accumulate"})
    result.carry_precision(settings, {"bf16": "bf16.enabled", "fp16": "fp16.enabled"}, request.into)
    _carry_optimizer(request, schedule.peak, result)
    if not request.is_by_tokens:
        _carry_batch(request, sizes, result)
    return result


def _carry_optimizer(request: Request, peak: float, result: Translation) -> None:
    settings = request.recipe.settings
    optimizer = _OPTIMIZERS.get(settings.get("optimizer", "adamw"))
    is_built_by_the_user = request.into and "optimizer.type" not in request.into
    if not optimizer or is_built_by_the_user:
        result.notes.append(f"Give your optimizer the learning rate {peak:g}.")
        return
    result.schedule["optimizer.params.lr"] = peak
    result.others["optimizer"] = {"optimizer.type": optimizer}
    if optimizer == "Adam":  # or DeepSpeed's Adam decays weights as AdamW does
        result.others["optimizer"]["optimizer.params.adam_w_mode"] = False
    result.rename(settings, {name: name for name in ("betas", "eps", "weight_decay")}, "optimizer.params.")


def _carry_batch(request: Request, per_device: dict[str, Any], result: Translation) -> None:
    result.others["batch_type"] = {}
    if not per_device:
        return
    sizes = {
        "train_micro_batch_size_per_gpu": per_device["batch_size"],
        "gradient_accumulation_steps": per_device.get("accumulate", 1),
    }
    if "train_batch_size" in request.into:  # DeepSpeed refuses a file in which the three disagree
        sizes["train_batch_size"] = math.prod(sizes.values()) * request.devices
    result.others["batch_size"] = result.others["accumulate"] = sizes


def _scheduler(schedule: Schedule) -> tuple[str, dict[str, Any]]:
    name = schedule.name
    peak = schedule.peak
    if name == "wsd":
        raise refusal(_TITLE, "the wsd schedule", "`schedule: linear`")
    if name not in ("constant", "linear", "cosine"):
        raise refusal(_TITLE, f"the {name} schedule", "`schedule: cosine` with lr_decay")
    if has_floor(schedule):
        raise refusal(_TITLE, f"a floor (min_lr) under a {name} schedule", "`schedule: cosine` with lr_decay")
    start = schedule.start_lr if schedule.warmup else peak
    if name == "constant" or schedule.decay == 1:
        return "WarmupLR", {"warmup_min_lr": start, "warmup_max_lr": peak}
    if name == "cosine":
        ratios = {"warmup_min_ratio": start / peak if peak else 0.0, "cos_min_ratio": schedule.decay}
        return "WarmupCosineLR", {"total_num_steps": schedule.total} | ratios
    end = peak * schedule.decay
    if schedule.warmup and not math.isclose(start, end):  # one key of WarmupDecayLR is both
        raise refusal(_TITLE, "a linear decay that ends at another rate than its warmup starts", "`schedule: cosine`")
    return "WarmupDecayLR", {"total_num_steps": schedule.total, "warmup_min_lr": end, "warmup_max_lr": peak}


ADAPTER = Trainer(
    _TITLE,
    _match,
    read_recipe=_read_recipe,
    why_ignored=_why_ignored,
    warning=_warning,
    exporter=Exporter("deepspeed", _translate, _pass_on, dump_json),
)
