"""Export to the `training:` section of a JoeyNMT config."""

import math
from typing import Any

from tuner.curves import plain_name
from tuner.errors import InputError
from tuner.interop.dialects import NAMES, SCHEDULE_KEYS
from tuner.interop.export.target import Request, Translation, has_floor, refusal
from tuner.interop.joeynmt_keys import is_joeynmt_1
from tuner.training.schedule import ENDS_WITH_RUN, Schedule

TITLE = "JoeyNMT"
_WITH_WARMUP = "`schedule: inverse_sqrt`"


def translate(request: Request) -> Translation:
    settings = request.recipe.settings
    result = Translation()
    result.schedule = {f"training.{key}": value for key, value in _schedule(request, result.notes).items()}
    result.removals = ["training.learning_rate_peak"]  # 2.0 to 2.2 would prefer it to learning_rate

    names = {theirs: ours for theirs, ours in NAMES["joeynmt"].items() if ours not in {*SCHEDULE_KEYS, "max_steps"}}
    if request.into.get("use_ddp"):  # else it splits a batch over its devices by itself
        settings = settings | request.batch_per_device(result.notes)
    elif total := request.total_batch():
        settings = settings | {"batch_size": total}
    result.rename(settings, names, "training.")
    result.carry_precision(settings, {"fp16": "fp16"}, request.into)
    if "batch_size" in settings:
        batch_type = str(settings.get("batch_type", "sentence")).removesuffix("s")
        result.others["batch_size"]["training.batch_type"] = batch_type
        result.others["batch_type"] = result.others["batch_size"]
    clips = {"grad_clip": "training.clip_grad_norm", "grad_clip_value": "training.clip_grad_val"}
    if all(settings.get(name) for name in clips):
        raise refusal(TITLE, "clipping by both norm and value", "one of grad_clip and grad_clip_value")
    for name in set(clips) & set(settings):  # to JoeyNMT 0 is a limit and null is off, and the two exclude each other
        result.others[name] = {key: settings.get(ours) or None for ours, key in clips.items()}
    return result


def _schedule(request: Request, notes: list[str]) -> dict[str, Any]:
    name = request.recipe.schedule_config().schedule
    if name == "wsd" and request.total:
        name = request.schedule().name  # constant, if it never decays
    if name in ENDS_WITH_RUN:
        raise refusal(TITLE, f"the {name} schedule", _WITH_WARMUP)
    schedule = request.schedule()
    stops = request.recipe.settings.get("stop_at_min_lr")
    if schedule.start_lr and schedule.warmup:
        raise refusal(TITLE, "a warmup from start_lr", f"{_WITH_WARMUP} with `start_lr: 0`")
    if has_floor(schedule) and (schedule.warmup or not stops):
        raise refusal(TITLE, "a floor (min_lr): there it ends the run", "no min_lr, or no warmup and `stop_at_min_lr`")
    # Its default ends the run at any rate below 1e-4, even in mid-warmup.
    keys = {"learning_rate": schedule.peak, "learning_rate_min": schedule.min_lr if stops else 0.0}

    if name in ("inverse_sqrt", "noam"):
        notes.append("JoeyNMT makes its very first update at the full learning_rate; all later ones equal ours.")
        keys["learning_rate_warmup"] = schedule.warmup
        if not is_joeynmt_1(request.into):
            return {"scheduling": "warmupinversesquareroot"} | keys
        width = request.into.get("model.encoder.hidden_size")
        if not isinstance(width, int):
            raise InputError("JoeyNMT 1 has this schedule only as noam, which needs model.encoder.hidden_size.")
        factor = schedule.peak * math.sqrt(width * schedule.warmup)  # noam's peak is factor / sqrt(width * warmup)
        return {"scheduling": "noam", "learning_rate_factor": factor} | keys
    if schedule.warmup:
        raise refusal(TITLE, f"a warmup before the {name} schedule", f"{_WITH_WARMUP}, or {name} without warmup")
    if name == "constant" or schedule.decay == 1:  # 2.3 refuses a config without a schedule
        return {"scheduling": "exponential", "decrease_factor": 1.0} | keys
    if name == "exponential":
        notes.append("JoeyNMT decays after each pass over the data, and the search did so after each report.")
        if not is_joeynmt_1(request.into):
            notes.append("JoeyNMT 2 decays once before its first pass, so learning_rate is raised to make up for it.")
            keys["learning_rate"] /= schedule.decay
        return {"scheduling": name, "decrease_factor": schedule.decay} | keys
    return _plateau(request, schedule, notes) | keys


def _plateau(request: Request, schedule: Schedule, notes: list[str]) -> dict[str, Any]:
    if schedule.rule != "stalled":
        raise refusal(TITLE, "the plateau rule `worse`", "`lr_decay_rule: stalled`")
    metric = plain_name(request.metric)
    if metric == "perplexity":
        metric = "ppl"
    if metric not in ("ppl", "loss", "bleu", "chrf"):
        raise refusal(TITLE, f"plateau decay on {metric}", "`metric: perplexity`, `bleu` or `chrf`")
    notes.append("Validate as often as the search did (validation_freq): plateau counts validations.")
    return {
        "scheduling": "plateau",
        "decrease_factor": schedule.decay,
        "patience": schedule.patience,
        "early_stopping_metric": metric,
    }
