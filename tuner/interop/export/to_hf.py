"""Export to Hugging Face `TrainingArguments`."""

import math
from typing import Any

from tuner.curves import plain_name
from tuner.interop import hf_wsd
from tuner.interop.dialects import NAMES, SCHEDULE_KEYS
from tuner.interop.export.target import Request, Translation, has_floor, refusal
from tuner.training.schedule import ENDS_WITH_RUN, Schedule

TITLE = "Hugging Face"
_ANY_LENGTH = 10**9


def translate(request: Request) -> Translation:
    result = Translation()
    _carry_schedule(request, result)
    _carry_others(request, result)
    return result


def _carry_schedule(request: Request, result: Translation) -> None:
    config = request.recipe.schedule_config()
    is_wsd = config.schedule == "wsd"
    # The Trainer works out its own length, so an unknown one is left to it. But it takes wsd's decay in updates.
    schedule = request.schedule() if is_wsd else request.recipe.schedule(request.total or _ANY_LENGTH)
    kind, options = _scheduler(schedule, request.mode)
    if is_wsd and schedule.name != "constant" and schedule.total != request.total:
        kind, options = _wsd(schedule)  # the config's own num_stable_steps ends the decay at another update
        options["num_stable_steps"] = schedule.hold
    warmup = config.warmup_ratio if config.warmup_ratio and not request.total else schedule.warmup
    result.schedule = {"learning_rate": schedule.peak, "lr_scheduler_type": kind, "warmup_steps": warmup}
    if warmup % 1:
        result.notes.append("A warmup_steps below 1 is a ratio in transformers 5. In version 4, call it warmup_ratio.")
    if options:
        result.schedule["lr_scheduler_kwargs"] = options
    if request.total and schedule.name in ENDS_WITH_RUN:
        result.schedule["max_steps"] = request.total
    if schedule.name == "plateau":
        _carry_plateau_metric(request, result)
    result.removals = ["warmup_ratio"]
    if not options:
        result.removals.append("lr_scheduler_kwargs")


def _carry_plateau_metric(request: Request, result: Translation) -> None:
    name = plain_name(request.metric)
    result.schedule["metric_for_best_model"] = "loss" if name == "perplexity" else name
    result.schedule["greater_is_better"] = request.mode == "max"
    if request.into.get("eval_strategy", request.into.get("evaluation_strategy", "no")) == "no":
        result.schedule["eval_strategy"] = "epoch"
    result.notes.append("Evaluate as often as the search did: plateau counts evaluations.")


def _carry_others(request: Request, result: Translation) -> None:
    settings = request.recipe.settings
    if not request.is_by_tokens:
        settings = settings | request.batch_per_device(result.notes)
    result.carry_precision(settings, {"bf16": "bf16", "fp16": "fp16"}, request.into)
    result.rename(settings, {"gradient_checkpointing": "gradient_checkpointing"})
    names = {theirs: ours for theirs, ours in NAMES["hf"].items() if ours not in {*SCHEDULE_KEYS, "max_steps"}}
    result.rename(settings, names)
    others = result.others
    if "betas" in settings:
        others["betas"] = dict(zip(("adam_beta1", "adam_beta2"), settings["betas"], strict=True))
    if request.is_by_tokens:
        others.pop("batch_size", None)
    else:
        others["batch_type"] = {}
        if "batch_size" in others and "accumulate" in others:  # neither is right alone
            both = others["batch_size"] | others["accumulate"]
            others["batch_size"] = others["accumulate"] = both
    if settings.get("optimizer") == "adamw":
        others["optimizer"] = {}


def _scheduler(schedule: Schedule, mode: str) -> tuple[str, dict[str, Any]]:
    name = schedule.name
    decay = schedule.decay
    if name == "exponential":
        raise refusal(TITLE, "exponential decay", "`schedule: cosine`, with the final share of the rate as lr_decay")
    if name == "wsd":
        return _wsd(schedule)
    if schedule.start_lr and schedule.warmup:
        raise refusal(TITLE, "a warmup from start_lr", "the same schedule with `start_lr: 0`")
    if name == "plateau":
        return _plateau(schedule, mode)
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


def _plateau(schedule: Schedule, mode: str) -> tuple[str, dict[str, Any]]:
    if schedule.warmup:
        raise refusal(TITLE, "plateau decay with a warmup", "plateau without warmup, or `schedule: linear`")
    if schedule.rule != "stalled":
        raise refusal(TITLE, "the plateau rule `worse`", "`lr_decay_rule: stalled`")
    if schedule.decay >= 1:
        return "constant", {}
    return "reduce_lr_on_plateau", {
        "mode": mode,
        "factor": schedule.decay,
        "patience": schedule.patience,
        "min_lr": schedule.min_lr,
        "threshold": 0.0,  # by default torch ignores small gains, and small changes of the rate
        "eps": 0.0,
    }


def _wsd(schedule: Schedule) -> tuple[str, dict[str, Any]]:
    if has_floor(schedule):
        raise refusal(TITLE, "a floor (min_lr) under a wsd schedule", "wsd with lr_decay")
    end = schedule.peak * schedule.decay
    if schedule.warmup and not math.isclose(schedule.start_lr, end):  # its min_lr_ratio is both
        raise refusal(
            TITLE,
            "a wsd schedule that ends at another rate than its warmup starts",
            f"wsd with `start_lr: {end:.12g}`, or with lr_decay and start_lr both 0",
        )
    return hf_wsd.NAME, hf_wsd.options_for(schedule.decay_steps, schedule.decay)
