"""Export to Hugging Face `TrainingArguments`."""

from typing import Any

from tuner.curves import plain_name
from tuner.interop.dialects import NAMES, SCHEDULE_KEYS
from tuner.interop.target import Request, Translation, has_floor, refusal
from tuner.training.schedule import Schedule

TITLE = "Hugging Face"


def translate(request: Request) -> Translation:
    settings = request.recipe.settings
    result = Translation()
    config = request.recipe.schedule_config()
    # The Trainer works out its own length, so only an unknown one is left to it.
    schedule = request.recipe.schedule(request.total or 10**9)
    kind, options = _scheduler(schedule, request.mode)
    warmup = config.warmup_ratio if config.warmup_ratio and not request.total else schedule.warmup
    result.schedule = {"learning_rate": schedule.peak, "lr_scheduler_type": kind, "warmup_steps": warmup}
    if warmup % 1:
        result.notes.append("A warmup_steps below 1 is a ratio in transformers 5. In version 4, call it warmup_ratio.")
    if options:
        result.schedule["lr_scheduler_kwargs"] = options
    if request.total and schedule.name in ("linear", "cosine"):
        result.schedule["max_steps"] = request.total
    if schedule.name == "plateau":
        name = plain_name(request.metric)
        result.schedule["metric_for_best_model"] = "loss" if name == "perplexity" else name
        result.schedule["greater_is_better"] = request.mode == "max"
        if request.into.get("eval_strategy", request.into.get("evaluation_strategy", "no")) == "no":
            result.schedule["eval_strategy"] = "epoch"
        result.notes.append("Evaluate as often as the search did: plateau counts evaluations.")
    result.removals = ["warmup_ratio"]
    if not options:
        result.removals.append("lr_scheduler_kwargs")

    result.rename(settings, {theirs: ours for theirs, ours in NAMES["hf"].items() if ours not in SCHEDULE_KEYS})
    result.others.pop("max_steps", None)
    if "betas" in settings:
        result.others["betas"] = dict(zip(("adam_beta1", "adam_beta2"), settings["betas"], strict=True))
    if str(settings.get("batch_type")).startswith("token"):
        result.others.pop("batch_size", None)
    else:
        result.others["batch_type"] = {}
    if settings.get("optimizer") == "adamw":
        result.others["optimizer"] = {}
    return result


def _scheduler(schedule: Schedule, mode: str) -> tuple[str, dict[str, Any]]:
    name = schedule.name
    decay = schedule.decay
    if name == "exponential":
        raise refusal(TITLE, "exponential decay", "`schedule: cosine`, with the final share of the rate as lr_decay")
    if schedule.start_lr and schedule.warmup:
        raise refusal(TITLE, "a warmup from start_lr", "the same schedule with `start_lr: 0`")
    if name == "plateau":
        if schedule.warmup:
            raise refusal(TITLE, "plateau decay with a warmup", "plateau without warmup, or `schedule: linear`")
        if schedule.rule != "stalled":
            raise refusal(TITLE, "the plateau rule `worse`", "`lr_decay_rule: stalled`")
        options = {
            "factor": decay,
            "patience": schedule.patience,
            "min_lr": schedule.min_lr,
            "threshold": 0.0,
            "eps": 0.0,
        }
        return ("reduce_lr_on_plateau", {"mode": mode} | options) if decay < 1 else ("constant", {})
    if has_floor(schedule):
        raise refusal(
            TITLE, f"a floor (min_lr) under a {name} schedule", "`schedule: linear` or `cosine` with lr_decay"
        )
    if name in ("inverse_sqrt", "noam"):
        return "inverse_sqrt", {}
    if name == "constant" or decay == 1:
        return "constant_with_warmup", {}
    if not decay:
        return name, {}
    if name == "cosine":
        return "cosine_with_min_lr", {"min_lr_rate": decay}
    return "polynomial", {"lr_end": schedule.peak * decay, "power": 1.0}
