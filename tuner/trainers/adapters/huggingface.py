"""Adapt the Hugging Face Trainer: its arguments, the export to them, and its `trainer_state.json`."""

import dataclasses
import functools
import json
import math
import re
from pathlib import Path
from typing import Any

from tuner.curves import is_held_out, plain_name
from tuner.errors import InputError
from tuner.session import numbers_in
from tuner.space import yaml_io
from tuner.space.params import is_number
from tuner.trainers.adapters.base import Exporter, LogReader, Match, OwnKeys, Signs, Trainer, top_keys
from tuner.trainers.frontend import SCHEDULES_WITHOUT_WARMUP, Frontend
from tuner.trainers.inspect.diagnose import USUAL_CLIP, Diagnosis
from tuner.trainers.inspect.past_run import Log, is_json
from tuner.trainers.recipe import COMMON_NAMES, SCHEDULER_OPTIONS, Config, Recipe, key_names, neighbours, read_by_names
from tuner.trainers.starter import UNSEEN, Setting, config_and_space, line, peak_of, space_text, warmup_of
from tuner.trainers.translation import (
    Changes,
    Request,
    Translation,
    Winner,
    dump_json,
    has_floor,
    outside_the_schedule,
    refusal,
)
from tuner.training.schedule import Schedule, updates_in

DEFAULT_RATE = 5e-5
NAMES = COMMON_NAMES | {
    "lr_scheduler_type": "schedule",
    "warmup_steps": "warmup_steps",
    "warmup_ratio": "warmup_ratio",
    "max_grad_norm": "grad_clip",
    "adam_beta1": "beta1",
    "adam_beta2": "beta2",
    "adam_epsilon": "eps",
    "label_smoothing_factor": "label_smoothing",
    "per_device_train_batch_size": "batch_size",
    "gradient_accumulation_steps": "accumulate",
    "max_steps": "max_steps",
}
_SIGNS = Signs(
    schedule_key="lr_scheduler_type",
    distinctive={
        *("per_device_train_batch_size", "per_device_eval_batch_size", "num_train_epochs"),
        *("label_smoothing_factor", "eval_strategy", "evaluation_strategy", "save_strategy", "logging_strategy"),
        *("lr_scheduler_kwargs", "load_best_model_at_end", "metric_for_best_model", "predict_with_generate"),
    },
    common={
        *("max_grad_norm", "gradient_accumulation_steps", "adam_beta1", "adam_beta2", "adam_epsilon"),
        *("output_dir", "logging_steps", "save_steps", "eval_steps"),
    },
    contrary={"schedule", "scheduling"},
)
_STATE_FILE = "trainer_state.json"
_WSD = "warmup_stable_decay"
_SCHEDULES = {
    "constant_with_warmup": "constant",
    "polynomial": "linear",
    "cosine_with_min_lr": "cosine",
    "reduce_lr_on_plateau": "plateau",
    _WSD: "wsd",
}
_TITLE = "Hugging Face"
_NEED_THEIR_LABELS = ("whisper", "m2m_100", "nllb-moe")  # no stock collator makes their decoder inputs
_ANY_LENGTH = 10**9
_BOOKKEEPING = re.compile(r"runtime$|per_second$|_time$|_samples$")
_SCHEDULER_TYPES = {
    "constant": "constant_with_warmup",
    "plateau": "reduce_lr_on_plateau",
    "wsd": _WSD,
    "linear": "linear",
    "cosine": "cosine",
    "inverse_sqrt": "inverse_sqrt",
}


# Its keys


def _match(flat: Config) -> Match:
    match = _SIGNS.match(key_names(flat))
    if _SIGNS.prove(top_keys(flat)):
        match |= Match.FILE
    return match


def interpret(recipe: Recipe, flat: Config, signs: Signs = _SIGNS) -> None:
    """Turn the recipe's settings, which have our names, into what the Trainer makes of their values.

    The Trainer's defaults fill the gaps only if the config has enough of these `signs`.
    """
    recipe.read_warmup_share()
    settings = recipe.settings
    option_keys = [key for key, value in flat.items() if SCHEDULER_OPTIONS in key and value not in (None, "", {})]
    recipe.sources |= dict.fromkeys(option_keys, "lr_decay")
    options = _options_in(flat, option_keys)
    peak = settings.get("learning_rate", DEFAULT_RATE)
    if signs.prove(key_names(flat)):
        settings["learning_rate"] = peak
        recipe.default_clip = 1.0
    name = settings.get("schedule", "linear")
    is_plain = options.get("power", 1) == 1 and options.get("num_cycles", 0.5) == 0.5 and "timescale" not in options
    # Another shape gets a name that no schedule has, so that it is refused with its options.
    settings["schedule"] = _SCHEDULES.get(name, name) if is_plain else f"{name} with {options}"
    if name in SCHEDULES_WITHOUT_WARMUP:
        settings.pop("warmup_steps", None)
    if name in SCHEDULES_WITHOUT_WARMUP or settings.get("warmup_steps"):
        settings.pop("warmup_ratio", None)
    if name == "polynomial":
        settings["lr_decay"] = options.get("lr_end", 1e-7) / peak
    elif name == "cosine_with_min_lr":
        settings["lr_decay"] = options.get("min_lr_rate", options.get("min_lr", 0) / peak)
    elif name == _WSD:
        settings["lr_decay"] = options.get("min_lr_ratio", 0)
        recipe.reshape = functools.partial(_wsd_schedule, options=options)
        recipe.rescale = functools.partial(_rescaled_wsd, option_keys, options)
    elif name == "reduce_lr_on_plateau":
        settings.setdefault("lr_decay", options.get("factor", 0.1))
        settings.setdefault("lr_decay_patience", options.get("patience", 10))
        settings.setdefault("min_lr", options.get("min_lr", 0))


def _options_in(flat: Config, option_keys: list[str]) -> dict[str, Any]:
    options = {key.rpartition(".")[2]: flat[key] for key in option_keys}
    text = options.pop(SCHEDULER_OPTIONS, None)
    if not isinstance(text, str):
        return options
    parsed = yaml_io.parse(text, SCHEDULER_OPTIONS)[0]  # JSON, as on the command line
    return parsed if isinstance(parsed, dict) else {}


def _wsd_options(decay_steps: int, lr_decay: float) -> dict[str, Any]:
    """Return the `lr_scheduler_kwargs` of a wsd schedule. They must name the decay's type, as the default is cosine."""
    return {"num_decay_steps": decay_steps, "decay_type": "linear", "min_lr_ratio": lr_decay}


def _wsd_schedule(ours: Schedule, options: Config) -> Schedule:
    """Apply these `lr_scheduler_kwargs` to a wsd schedule that has our peak, warmup, length and `lr_decay`."""
    for key, default in (("decay_type", "cosine"), ("warmup_type", "linear")):
        if (kind := options.get(key, default)) != "linear":
            raise InputError(f"lr_scheduler_kwargs: {_WSD} has the {key} {kind} here, and tuner knows only linear.")
    decay_steps = _wsd_length(options, "num_decay_steps")
    if options.get("num_stable_steps") is not None:  # it overrides the length of the run
        hold = _wsd_length(options, "num_stable_steps")
    else:
        hold = (ours.total or 0) - ours.warmup - decay_steps
    if hold < 0:  # the rate would jump down where warmup ends
        raise InputError(
            f"lr_scheduler_kwargs: a warmup of {ours.warmup} and a num_decay_steps of {decay_steps} "
            f"do not fit in a run of {ours.total} updates."
        )
    start_lr = ours.peak * ours.decay  # min_lr_ratio is also where its warmup starts
    return dataclasses.replace(ours, start_lr=start_lr, hold=hold, total=ours.warmup + hold + decay_steps)


def _wsd_length(options: Config, key: str) -> int:
    value = options.get(key)
    if type(value) is not int or value < 0:
        raise InputError(f"lr_scheduler_kwargs: {_WSD} needs a whole number of updates as {key}, not {value!r}.")
    return value


def _rescaled_wsd(option_keys: list[str], options: dict[str, Any], ratio: float) -> dict[str, Any]:
    """Scale the Trainer's wsd phases, which are numbers of updates. Our `decay_ratio` needs no scaling."""
    lengths = ("num_decay_steps", "num_stable_steps")
    scaled = {name: round(options[name] * ratio) for name in lengths if is_number(options.get(name))}
    changes: dict[str, Any] = {}
    for key in option_keys:
        name = key.rpartition(".")[2]
        if name in scaled:
            changes[key] = scaled[name]
        elif name == SCHEDULER_OPTIONS and scaled:  # JSON, as on the command line
            changes[key] = json.dumps(options | scaled)
    return changes


def _why_ignored(key: str, flat: Config) -> str | None:
    name, settings = neighbours(key, flat)
    schedule = settings.get("lr_scheduler_type")
    if name in ("warmup_steps", "warmup_ratio") and schedule in SCHEDULES_WITHOUT_WARMUP:
        return f"the Trainer's `lr_scheduler_type: {schedule}` has no warmup. Use constant_with_warmup."
    overriding = {"warmup_ratio": "warmup_steps", "num_train_epochs": "max_steps"}.get(name)
    value = settings.get(overriding) if overriding else None
    if isinstance(value, int | float) and value > 0:
        return f"{overriding} is set too, and overrides it. Remove that."
    return None


# The export


def _pass_on(winner: Winner, recipe: Recipe) -> Changes:
    values = winner.inside(recipe.section, winner.values_to_pass_on(recipe))
    if winner.into is not None:  # what the search left to the Trainer's defaults, the file must not set otherwise
        values.setdefault("lr_scheduler_type", "linear")
    of_the_schedule = ("warmup_steps", "warmup_ratio", SCHEDULER_OPTIONS)
    return Changes(values, removals=[key for key in of_the_schedule if key not in top_keys(values)])


def _translate(request: Request) -> Translation:
    config = request.recipe.schedule_config()
    is_wsd = config.schedule == "wsd"
    # The Trainer works out its own length, so an unknown one is left to it. But it takes wsd's decay in updates.
    schedule = request.schedule() if is_wsd else request.recipe.schedule(request.total or _ANY_LENGTH)
    kind, options = _scheduler(schedule, request.mode)
    if is_wsd and schedule.name != "constant" and schedule.total != request.total:
        kind, options = _wsd(schedule)  # the config's own num_stable_steps ends the decay at another update
        options["num_stable_steps"] = schedule.hold
    warmup = config.warmup_ratio if config.warmup_ratio and not request.total else schedule.warmup
    result = Translation({"learning_rate": schedule.peak, "lr_scheduler_type": kind, "warmup_steps": warmup})
    if warmup % 1:
        result.notes.append("A warmup_steps below 1 is a ratio in transformers 5. In version 4, call it warmup_ratio.")
    result.removals = ["warmup_ratio"] if request.total else ["warmup_ratio", "max_steps"]
    if options:
        result.schedule[SCHEDULER_OPTIONS] = options
    else:
        result.removals.append(SCHEDULER_OPTIONS)
    if request.total:
        result.schedule["max_steps"] = request.total
    else:  # left to itself, the Trainer makes three passes
        result.schedule["num_train_epochs"] = request.passes(result.notes)
    if schedule.name == "plateau":
        _carry_plateau_metric(request, result)
    _carry_others(request, result)
    return result


def _carry_plateau_metric(request: Request, result: Translation) -> None:
    name = plain_name(request.metric)
    result.schedule["metric_for_best_model"] = "loss" if name == "perplexity" else name
    result.schedule["greater_is_better"] = request.mode == "max"
    if request.into.get("eval_strategy", request.into.get("evaluation_strategy", "no")) == "no":
        result.schedule["eval_strategy"] = "epoch"
    result.notes.append("Evaluate as often as the search did: plateau counts evaluations.")


def _carry_others(request: Request, result: Translation) -> None:
    settings = request.recipe.settings
    _check_loss(request)
    if not request.is_by_tokens:
        settings = settings | request.batch_per_device(result)
    result.carry_precision(settings, {"bf16": "bf16", "fp16": "fp16"}, request.into)
    result.rename(settings, {"gradient_checkpointing": "gradient_checkpointing", **outside_the_schedule(NAMES)})
    others = result.others
    if "betas" in settings:
        others["betas"] = dict(zip(("adam_beta1", "adam_beta2"), settings["betas"], strict=True))
    if request.is_by_tokens:
        others.pop("batch_size", None)
    else:
        others["batch_type"] = {}
        if "batch_size" in others and "accumulate" in others:  # neither is right alone
            others["batch_size"] = others["accumulate"] = others["batch_size"] | others["accumulate"]
    if settings.get("optimizer") == "adamw":
        others["optimizer"] = {}


def _check_loss(request: Request) -> None:
    settings = request.recipe.settings
    is_known_to_work = request.into.get("label_smoothing_factor")
    if settings.get("label_smoothing") and request.model_type in _NEED_THEIR_LABELS and not is_known_to_work:
        raise InputError(
            f"With label smoothing, the Trainer raises on a {request.model_type} model, which then gets no decoder "
            "inputs. Train it with `tuner train`, or search again with `label_smoothing: 0`. If your collator makes "
            "decoder_input_ids, export --into a file that has a label_smoothing_factor above 0."
        )
    if settings.get("normalize_loss", "tokens") != "tokens" and settings.get("grad_clip"):
        raise refusal(_TITLE, "clipping a loss that is not a mean over tokens", "`normalize_loss: tokens`")


def _scheduler(schedule: Schedule, mode: str) -> tuple[str, dict[str, Any]]:
    name = schedule.name
    decay = schedule.decay
    if name == "exponential":
        raise refusal(_TITLE, "exponential decay", "`schedule: cosine`, with the final share of the rate as lr_decay")
    if name == "wsd":
        return _wsd(schedule)
    if schedule.start_lr and schedule.warmup:
        raise refusal(_TITLE, "a warmup from start_lr", "the same schedule with `start_lr: 0`")
    if name == "plateau":
        return _plateau(schedule, mode)
    if has_floor(schedule):
        raise refusal(
            _TITLE, f"a floor (min_lr) under a {name} schedule", "`schedule: linear` or `cosine` with lr_decay"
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
        raise refusal(_TITLE, "plateau decay with a warmup", "plateau without warmup, or `schedule: linear`")
    if schedule.rule != "stalled":
        raise refusal(_TITLE, "the plateau rule `worse`", "`lr_decay_rule: stalled`")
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
        raise refusal(_TITLE, "a floor (min_lr) under a wsd schedule", "wsd with lr_decay")
    end = schedule.peak * schedule.decay
    if schedule.warmup and not math.isclose(schedule.start_lr, end):  # its min_lr_ratio is both
        raise refusal(
            _TITLE,
            "a wsd schedule that ends at another rate than its warmup starts",
            f"wsd with `start_lr: {end:.12g}`, or with lr_decay and start_lr both 0",
        )
    return _WSD, _wsd_options(schedule.decay_steps, schedule.decay)


# Its finished logs


def _step(value: float | None) -> int | None:
    return int(value) if value is not None and 0 <= value < 1e15 else None


def _read_log(path: Path, text: str) -> Log:
    try:
        state = json.loads(text)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a {_STATE_FILE}.") from None
    except json.JSONDecodeError as error:
        is_at_the_end = len(text[error.pos :].strip().splitlines()) <= 1
        is_cut = is_at_the_end and text.count("{") > text.count("}")
        fault = "is truncated: it ends in mid-JSON. Copy it again" if is_cut else f"is not valid JSON: {error.msg}"
        raise InputError(f"{path}:{error.lineno}: the file {fault}.") from None
    return read_state(path, {"log_history": state} if isinstance(state, list) else state)


def read_state(path: Path, state: dict[str, Any]) -> Log:
    history = state.get("log_history")
    facts = numbers_in(state)
    if not isinstance(history, list) or not all(isinstance(row, dict) for row in history):
        raise InputError(f"{path} is JSON, but not a {_STATE_FILE}: it has no log_history of entries.")
    log = Log(path, planned_steps=_step(facts.get("max_steps")) or None, best_value=facts.get("best_metric"))
    _read_settings(log, state, facts)
    series_by_key = {"epoch": log.epochs, "learning_rate": log.rates, "grad_norm": log.norms, "loss": log.losses}
    is_over = False
    for index, entry in enumerate(history):
        row = {key: _number(path, index, key, value) for key, value in entry.items() if _is_read(key)}
        step = _step(row.get("step"))
        if step is None:
            raise InputError(f"{path}: entry {index + 1} of log_history has no step.")
        # An evaluation after the closing summary is of the best checkpoint, or of the test set.
        is_over = "train_runtime" in entry or (is_over and step == log.last_step)
        log.reach(step)
        if is_over:
            continue
        for key, series in series_by_key.items():
            if key in row:
                series[step] = row[key]
        if names := {key.removeprefix("eval_"): key for key in row if is_held_out(key)}:
            log.evaluations.setdefault(step, {}).update({name: row[key] for name, key in names.items()})
            log.spellings |= names
            speed = numbers_in(entry)
            log.dev_rows = speed.get("eval_runtime", 0) * speed.get("eval_samples_per_second", 0) or log.dev_rows
    log.last_step = max(log.last_step, _step(facts.get("global_step")) or 0)
    return log


def _read_settings(log: Log, state: dict[str, Any], facts: dict[str, float]) -> None:
    log.batch_size = _step(facts.get("train_batch_size"))
    log.patience = _step(facts.get("stateful_callbacks/EarlyStoppingCallback/args/early_stopping_patience"))
    if isinstance(params := state.get("trial_params"), dict):
        params = params.get("assignments", params)  # as SigOpt and W&B nest them
        log.params = {key: value for key, value in params.items() if isinstance(value, int | float | str)}
        log.params.pop("metric", None)


def _is_read(key: str) -> bool:
    is_score = is_held_out(key) and not _BOOKKEEPING.search(key)
    return is_score or key in ("step", "epoch", "learning_rate", "grad_norm", "loss")


def _number(path: Path, index: int, key: str, value: Any) -> float:
    """Convert a logged value to a float. Null becomes NaN, and so does a score that is a list or a text."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        if value is None or is_held_out(key) or key == "grad_norm":
            return float("nan")
        raise InputError(f"{path}: entry {index + 1} of log_history has {key} {value!r:.40}, not a number.") from None


# A space around a past run


def space_around(log: Log, found: Diagnosis) -> str:
    command = "python train.py ${args} --output_dir ${trial_dir} --seed ${seed}"
    lines = [line("command", command, "your script, and the flags that stay the same")]
    metric = log.spellings.get(found.best.metric if found.best else "loss", "eval_loss")
    return space_text(log, found, lines, metric, _starter_keys(log, found))


def _starter_keys(log: Log, found: Diagnosis) -> list[str]:
    schedule = found.schedule
    steps = schedule.total_steps or found.steps or 1000
    name = log.params.get("lr_scheduler_type") or _SCHEDULER_TYPES.get(schedule.name)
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
        options = _wsd_options(decay_steps, schedule.lr_decay or 0.0)
        settings["lr_scheduler_kwargs"] = (json.dumps(options), "")  # as text, so that it is passed as one flag
        longest_warmup = min(longest_warmup, steps - decay_steps)
    elif schedule.lr_decay:
        more.append(f"  # FILL IN: lr_scheduler_kwargs. The run's lr_decay was {schedule.lr_decay}")
    return config_and_space(settings, longest_warmup, "max_grad_norm", more)


# A script of the user's own, whose file holds `TrainingArguments`.
_SCRIPT = Frontend(
    is_users_script=True,
    default_rate=lambda config, command: DEFAULT_RATE if _SIGNS.prove(config.keys()) else None,
    unseen_dev_set=lambda config: "If your script gives the Trainer no eval_dataset, they hold out some of its rows.",
)
ADAPTER = Trainer(
    "the Hugging Face Trainer",
    _match,
    own_keys=lambda config: OwnKeys(may_be_added=False),
    starter=_SCRIPT.starter,
    frontend=_SCRIPT,
    read_recipe=functools.partial(read_by_names, NAMES, interpret),
    lent_names=NAMES,
    why_ignored=_why_ignored,
    exporter=Exporter("hf", _translate, _pass_on, dump_json),
    log_reader=LogReader(_STATE_FILE, is_json, _read_log, space_around),
)
