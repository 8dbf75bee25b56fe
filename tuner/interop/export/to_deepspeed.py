"""Export to a DeepSpeed config."""

import math
from typing import Any

from tuner.interop.export.target import Request, Translation, has_floor, refusal
from tuner.training.schedule import Schedule

TITLE = "DeepSpeed"
_OPTIMIZERS = {"adamw": "AdamW", "adam": "Adam"}


def translate(request: Request) -> Translation:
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
    if not request.is_by_tokens:
        settings = settings | request.batch_per_device(result.notes)
    result.rename(settings, {"gradient_clipping": "grad_clip", "gradient_accumulation_steps": "accumulate"})
    result.carry_precision(settings, {"bf16": "bf16.enabled", "fp16": "fp16.enabled"}, request.into)
    _carry_optimizer(request, schedule.peak, result)
    if not request.is_by_tokens:
        _carry_batch(request, settings, result)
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
    if not request.total_batch():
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
        raise refusal(TITLE, "the wsd schedule", "`schedule: linear`")
    if name not in ("constant", "linear", "cosine"):
        raise refusal(TITLE, f"the {name} schedule", "`schedule: cosine` with lr_decay")
    if has_floor(schedule):
        raise refusal(TITLE, f"a floor (min_lr) under a {name} schedule", "`schedule: cosine` with lr_decay")
    start = schedule.start_lr if schedule.warmup else peak
    if name == "constant" or schedule.decay == 1:
        return "WarmupLR", {"warmup_min_lr": start, "warmup_max_lr": peak}
    if name == "cosine":
        ratios = {"warmup_min_ratio": start / peak if peak else 0.0, "cos_min_ratio": schedule.decay}
        return "WarmupCosineLR", {"total_num_steps": schedule.total} | ratios
    end = peak * schedule.decay
    if schedule.warmup and not math.isclose(start, end):  # one key of WarmupDecayLR is both
        raise refusal(TITLE, "a linear decay that ends at another rate than its warmup starts", "`schedule: cosine`")
    return "WarmupDecayLR", {"total_num_steps": schedule.total, "warmup_min_lr": end, "warmup_max_lr": peak}
