"""Adapt JoeyNMT 1 and 2: its `training:` keys, the export to them, and its `validations.txt`.

Its plateau schedule is torch's, which ignores gains below 1e-4. That export is untested, as JoeyNMT 2.3 cannot build
the schedule on torch 2.13.
"""

import functools
import math
import re
from pathlib import Path
from typing import Any

from tuner.curves import plain_name
from tuner.errors import InputError
from tuner.trainers.adapters.base import Exporter, LogReader, Match, OwnKeys, Signs, Trainer
from tuner.trainers.inspect.diagnose import Diagnosis
from tuner.trainers.inspect.past_run import Log, is_json
from tuner.trainers.recipe import COMMON_NAMES, Config, Recipe, key_names, neighbours, read_by_names
from tuner.trainers.starter import CLIP_RANGE, line, peak_of, rate_range, space_text
from tuner.trainers.translation import Changes, Request, Translation, Winner, has_floor, outside_the_schedule, refusal
from tuner.training.schedule import ENDS_WITH_RUN, Schedule

_NAMES = COMMON_NAMES | {
    "scheduling": "schedule",
    "learning_rate_warmup": "warmup_steps",
    "learning_rate_factor": "noam_factor",
    "decrease_factor": "lr_decay",
    "patience": "lr_decay_patience",
    "clip_grad_norm": "grad_clip",
    "clip_grad_val": "grad_clip_value",
    "adam_betas": "betas",
    "label_smoothing": "label_smoothing",
    "optimizer": "optimizer",
    "batch_size": "batch_size",
    "batch_type": "batch_type",
    "batch_multiplier": "accumulate",
    "updates": "max_steps",
}
_SIGNS = Signs(
    schedule_key="scheduling",
    distinctive={
        *("learning_rate_warmup", "learning_rate_factor", "learning_rate_min", "decrease_factor"),
        *("batch_multiplier", "early_stopping_metric", "validation_freq"),
    },
    common=set(),
    contrary={"schedule", "lr_scheduler_type", "warmup_steps", "warmup_ratio"},
)
_SCHEDULES_WITH_WARMUP = ("noam", "warmupinversesquareroot", "warmupexponentialdecay")
_READ_ONLY_BY = {
    "learning_rate": ("plateau", "decaying", "exponential", "warmupinversesquareroot"),
    "learning_rate_factor": ("noam",),
    "learning_rate_warmup": _SCHEDULES_WITH_WARMUP,
    "learning_rate_peak": _SCHEDULES_WITH_WARMUP[1:],
    "learning_rate_decay": ("warmupexponentialdecay",),
    "learning_rate_decay_length": ("warmupexponentialdecay",),
    "decrease_factor": ("plateau", "exponential"),
    "patience": ("plateau",),
}
_RATE_KEYS = {"noam": "learning_rate_factor", "warmupexponentialdecay": "learning_rate_peak"}
_TITLE = "JoeyNMT"
_WITH_WARMUP = "`schedule: inverse_sqrt`"


# Its keys


def _match(flat: Config) -> Match:
    match = _SIGNS.match(key_names(flat))
    of_training = {key.removeprefix("training.") for key in flat if key.startswith("training.")}
    if _SIGNS.prove(of_training):
        match |= Match.FILE
    return match


def _own_keys(config: Config) -> OwnKeys:
    section = "" if "model_dir" in config else "training."  # 2.3 has moved both to the top
    return OwnKeys(f"{section}model_dir", f"{section}random_seed")


def _is_version_1(flat: Config) -> bool:
    return isinstance(flat.get("data.src"), str)  # 2.x has a mapping there


def _interpret(recipe: Recipe, flat: Config) -> None:
    """Turn the recipe's settings, which have our names, into what JoeyNMT makes of their values."""
    settings = recipe.settings
    is_old = _is_version_1(flat)
    name = settings.get("schedule", "constant")
    if name == "warmupinversesquareroot":
        name = "inverse_sqrt"
    settings["schedule"] = name
    if name in ("noam", "inverse_sqrt"):
        if "warmup_ratio" not in settings:
            settings.setdefault("warmup_steps", 4000)
    elif "warmup_steps" not in key_names(flat):  # JoeyNMT's own key for it counts under those two alone
        settings.pop("warmup_steps", None)
    if is_old:
        settings.setdefault("lr_decay", 0.99 if name == "exponential" else 0.1)
    else:
        settings.setdefault("lr_decay", 0.5)
    settings.setdefault("lr_decay_patience", 10 if is_old else 5)
    if width := flat.get("model.encoder.hidden_size"):
        settings["width"] = width
    if _SIGNS.prove(key_names(flat)):
        settings.setdefault("learning_rate", 3e-4 if is_old else 5e-3)
        if name == "exponential" and not is_old:  # 2.x decays once before its first pass
            settings["learning_rate"] *= settings["lr_decay"]


def _why_ignored(key: str, flat: Config) -> str | None:
    name, settings = neighbours(key, flat)
    schedule = settings.get("scheduling")
    is_known = schedule in (*_READ_ONLY_BY["learning_rate"], *_SCHEDULES_WITH_WARMUP)
    if not is_known or schedule in _READ_ONLY_BY.get(name, [schedule]):
        return None
    is_rate = name in ("learning_rate", "learning_rate_factor", "learning_rate_peak")
    advice = f"Search {_RATE_KEYS.get(str(schedule), 'learning_rate')}." if is_rate else "Remove it from `space`."
    return f"JoeyNMT's `scheduling: {schedule}` ignores {name}. {advice}"


# The export


def _pass_on(winner: Winner, recipe: Recipe) -> Changes:
    values = winner.values_to_pass_on(recipe)
    if recipe.section:
        return Changes(values)
    return Changes({f"training.{key}": value for key, value in values.items() if key != "seed"})


def _translate(request: Request) -> Translation:
    settings = request.recipe.settings
    result = Translation()
    result.schedule = {f"training.{key}": value for key, value in _schedule(request, result.notes).items()}
    result.schedule |= _length(request, result.notes)
    if "normalize_loss" in settings:  # its default divides by sentences, under which a clip means something else
        result.schedule["training.normalization"] = settings["normalize_loss"]
        result.others["normalize_loss"] = {}
    result.removals = ["training.learning_rate_peak"]  # 2.0 to 2.2 would prefer it to learning_rate

    if request.into.get("use_ddp"):  # else it splits a batch over its devices by itself
        settings = settings | request.batch_per_device(result)
    elif total := request.total_batch():
        settings = settings | {"batch_size": total}
    result.rename(settings, outside_the_schedule(_NAMES), "training.")
    result.carry_precision(settings, {"fp16": "fp16"}, request.into)
    if "batch_size" in settings:
        batch_type = str(settings.get("batch_type", "sentence")).removesuffix("s")
        result.others["batch_size"]["training.batch_type"] = batch_type
        result.others["batch_type"] = result.others["batch_size"]
    clips = {"grad_clip": "training.clip_grad_norm", "grad_clip_value": "training.clip_grad_val"}
    if all(settings.get(name) for name in clips):
        raise refusal(_TITLE, "clipping by both norm and value", "one of grad_clip and grad_clip_value")
    for name in set(clips) & set(settings):  # to JoeyNMT 0 is a limit and null is off, and the two exclude each other
        result.others[name] = {key: settings.get(ours) or None for ours, key in clips.items()}
    return result


def _length(request: Request, notes: list[str]) -> dict[str, Any]:
    """Return both limits, as the earlier one ends the run, and `epochs` is 3 if it is not given."""
    if request.total and not _is_version_1(request.into):
        return {"training.updates": request.total, "training.epochs": math.ceil(request.known_passes or request.total)}
    return {"training.updates": None, "training.epochs": math.ceil(request.passes(notes))}


def _schedule(request: Request, notes: list[str]) -> dict[str, Any]:
    name = request.recipe.schedule_config().schedule
    if name == "wsd" and request.total:
        name = request.schedule().name  # constant, if it never decays
    if name in ENDS_WITH_RUN:
        raise refusal(_TITLE, f"the {name} schedule", _WITH_WARMUP)
    schedule = request.schedule()
    stops = request.recipe.settings.get("stop_at_min_lr")
    if schedule.start_lr and schedule.warmup:
        raise refusal(_TITLE, "a warmup from start_lr", f"{_WITH_WARMUP} with `start_lr: 0`")
    if has_floor(schedule) and (schedule.warmup or not stops):
        raise refusal(_TITLE, "a floor (min_lr): there it ends the run", "no min_lr, or no warmup and `stop_at_min_lr`")
    # Its default ends the run at any rate below 1e-4, even in mid-warmup.
    keys = {"learning_rate": schedule.peak, "learning_rate_min": schedule.min_lr if stops else 0.0}

    if name in ("inverse_sqrt", "noam"):
        notes.append("JoeyNMT makes its very first update at the full learning_rate; all later ones equal ours.")
        keys["learning_rate_warmup"] = schedule.warmup
        if not _is_version_1(request.into):
            return {"scheduling": "warmupinversesquareroot"} | keys
        width = request.into.get("model.encoder.hidden_size")
        if not isinstance(width, int):
            raise InputError("JoeyNMT 1 has this schedule only as noam, which needs model.encoder.hidden_size.")
        factor = schedule.peak * math.sqrt(width * schedule.warmup)  # noam's peak is factor / sqrt(width * warmup)
        return {"scheduling": "noam", "learning_rate_factor": factor} | keys
    if schedule.warmup:
        raise refusal(_TITLE, f"a warmup before the {name} schedule", f"{_WITH_WARMUP}, or {name} without warmup")
    if name == "constant" or schedule.decay == 1:  # 2.3 refuses a config without a schedule
        return {"scheduling": "exponential", "decrease_factor": 1.0} | keys
    if name == "exponential":
        notes.append("JoeyNMT decays after each pass over the data, and the search did so after each report.")
        if not _is_version_1(request.into):
            notes.append("JoeyNMT 2 decays once before its first pass, so learning_rate is raised to make up for it.")
            keys["learning_rate"] /= schedule.decay
        return {"scheduling": name, "decrease_factor": schedule.decay} | keys
    return _plateau(request, schedule, notes) | keys


def _plateau(request: Request, schedule: Schedule, notes: list[str]) -> dict[str, Any]:
    if schedule.rule != "stalled":
        raise refusal(_TITLE, "the plateau rule `worse`", "`lr_decay_rule: stalled`")
    metric = plain_name(request.metric)
    if metric == "perplexity":
        metric = "ppl"
    if metric not in ("ppl", "loss", "bleu", "chrf"):
        raise refusal(_TITLE, f"plateau decay on {metric}", "`metric: perplexity`, `bleu` or `chrf`")
    notes.append("Validate as often as the search did (validation_freq): plateau counts validations.")
    return {
        "scheduling": "plateau",
        "decrease_factor": schedule.decay,
        "patience": schedule.patience,
        "early_stopping_metric": metric,
    }


# Its finished logs


def _is_its_log(text: str) -> bool:
    return not is_json(text) and bool(re.search(r"(?mi)^\W*steps\W*:", text))


def _read_log(path: Path, text: str) -> Log:
    log = Log(path)
    for number, entry in enumerate(text.split("\n"), 1):
        pairs = {key.lower(): value for key, value in re.findall(r"([A-Za-z]\w*)\s*:\s*([^\s;\"]+)", entry)}
        if not pairs:
            continue
        if "steps" not in pairs or "lr" not in pairs:
            raise InputError(f"{path}:{number}: the line is truncated: it needs `Steps:` and `LR:`. Mend or delete it.")
        try:
            row = {key: float(value.rstrip(",*")) for key, value in pairs.items()}
            step = int(row.pop("steps"))
        except (ValueError, OverflowError) as error:
            raise InputError(f"{path}:{number}: {error}. Expected `Key: number` pairs.") from None
        log.reach(step)
        log.rates[step] = row.pop("lr")
        log.evaluations[step] = {"perplexity" if key == "ppl" else key: value for key, value in row.items()}
    return log


# A space around a past run


def _space_around(log: Log, found: Diagnosis) -> str:
    lines = [
        line("command", "python -m joeynmt train ${config}", "the python of JoeyNMT's own environment"),
        'output: {file: "${trial_dir}/model/validations.txt"}',
    ]
    metric = found.best.metric if found.best else "loss"
    peak, _ = peak_of(log, found)
    keys = [
        line("config", "config.yaml", "that run's config"),
        "",
        "space:",
        f"  training.learning_rate: {rate_range(peak)}  # FILL IN: under noam, search learning_rate_factor instead",
        "  # training.decrease_factor: {type: float, low: 0.3, high: 0.9}",
        f"  # training.clip_grad_norm: {CLIP_RANGE}",
    ]
    return space_text(log, found, lines, "ppl" if metric == "perplexity" else metric, keys, confirm=False)


ADAPTER = Trainer(
    _TITLE,
    _match,
    own_keys=_own_keys,
    read_recipe=functools.partial(read_by_names, _NAMES, _interpret),
    # In another config, these two may mean anything.
    lent_names={theirs: ours for theirs, ours in _NAMES.items() if theirs not in ("patience", "updates")},
    why_ignored=_why_ignored,
    exporter=Exporter("joeynmt", _translate, _pass_on, more_implied={"normalize_loss"}),
    log_reader=LogReader("validations.txt", _is_its_log, _read_log, _space_around),
)
