"""Fit an export to a front end's file: its names, its keys for LoRA, and the model that its run ends with."""

from typing import Any

from packaging.version import Version

from tuner.curves import find_key, plain_name
from tuner.errors import InputError
from tuner.record.setup import Setup
from tuner.record.trial import Trial
from tuner.space.document import validate
from tuner.space.spec import Spec
from tuner.trainers.frontend import DEFAULT_PASSES, Frontend, eval_strategy, evaluates, max_steps
from tuner.trainers.recipe import Config
from tuner.trainers.registry import own_schedule
from tuner.trainers.translation import Changes
from tuner.training.config import Lora

_LOGGING_STEPS = 500  # the Trainer's default, at which it evaluates too
_EVALUATION_KEYS = ("eval_strategy", "evaluation_strategy", "eval_steps", "eval_delay", "evals_per_epoch", "do_eval")


def rename(changes: Changes, frontend: Frontend) -> None:
    """Put the Trainer's arguments under the front end's keys, and remove a key that would override them."""
    values = {frontend.key(key): value for key, value in changes.values.items()}
    is_warmup_a_share = 0 < values.get("warmup_steps", 0) < 1
    if is_warmup_a_share and frontend.warmup_share_key != "warmup_steps":
        values[frontend.warmup_share_key] = values.pop("warmup_steps")
        changes.removals.append("warmup_steps")
    changes.values = values
    changes.removals = [key for key in changes.removals if key not in values]


def from_another(source: Frontend, config: Config, into: Config, values: Config) -> dict[str, Any]:
    """Return the values that a front end's config passes on, without its own keys and with the length of its run."""
    foreign = set(source.lora_keys.values()) - into.keys()
    kept = {key: value for key, value in values.items() if key not in foreign}
    if source.warmup_share_key == "warmup_ratio" and "warmup_ratio" in kept.keys() - into.keys():
        share = kept.pop("warmup_ratio")  # transformers 5 has no such argument
        kept["warmup_steps"] = kept.get("warmup_steps") or share
    if steps := max_steps(config):
        return kept | {"max_steps": steps}
    return kept | {"max_steps": None, "num_train_epochs": config.get("num_train_epochs", DEFAULT_PASSES)}


# LoRA


def lora_values(source: Frontend | None, config: Config, frontend: Frontend, into: Config) -> dict[str, Any]:
    """Return the keys that give the file the winner's LoRA. A rate does not carry over between LoRA and full tuning."""
    lora = _lora_of(source, config)
    if lora is None and frontend.uses_lora(into):
        raise InputError("The search tuned all the weights, and this file uses LoRA, whose best rate is far higher.")
    if lora is None:
        return {}
    values = {} if frontend.uses_lora(into) else dict(frontend.lora_switch)
    values |= {frontend.lora_keys[name]: value for name, value in lora.items() if name != "modules"}
    if modules := lora.get("modules"):
        values[frontend.lora_keys["modules"]] = frontend.list_of_modules(modules)
        values |= {key: None for key in frontend.all_linear if key not in values}
    elif "modules" in lora:
        values |= frontend.all_linear
    return values


def _lora_of(source: Frontend | None, config: Config) -> Config | None:
    """Return the LoRA settings under our names. Without a `source`, the config is a built-in task's."""
    if source is None:
        own = config.get("lora")
        return None if own in (None, False) else validate(Lora, {} if own is True else own).model_dump()
    if not source.uses_lora(config):
        return None
    known = {**source.defaults, **{key: value for key, value in config.items() if value is not None}}
    given = {name: known[key] for name, key in source.lora_keys.items() if key in known}
    if "rank" in given:
        given.setdefault("alpha", 2 * given["rank"])  # the rule of a front end that has no fixed default
    if all(config.get(key) == value for key, value in source.all_linear.items()):
        given["modules"] = None
    return validate(Lora, given).model_dump(exclude_unset=True)


# The model that the run ends with


def to_end_with_the_best(spec: Spec, trial: Trial, setup: Setup, config: Config, notes: list[str]) -> dict[str, Any]:
    """Return the keys by which a run ends with the model that the trial was scored on. None removes a key."""
    assert trial.best_epoch
    origin = trial.origins[trial.best_epoch - 1]
    is_last = is_the_end(trial)
    keeps_its_best = bool(config.get("load_best_model_at_end"))
    values: dict[str, Any] = {}
    if origin == "probe":
        notes.append(f"Trial {trial.number} did not finish, and no run of this file ends with its best model.")
    elif is_last and keeps_its_best and origin == "added":  # its own evaluations would leave the end out
        values = {"load_best_model_at_end": False}
    elif keeps_its_best or not is_last:
        if origin == "added" or not trial.setups:
            values = _added_evaluations(spec, trial, _strategy_key(config, setup))
        values |= _to_keep_the_best(spec, trial, {**config, **values})
    if values and not is_last:
        notes.append(
            f"The winner had {spec.metric} {trial.value:.4g} before its end, so the run is set to keep its best model."
        )
    split = trial.setups[0].dev_split if 0 in trial.setups else None
    if split and evaluates({**config, **values}):
        values["dataset_test_split"] = split
    return values


def is_the_end(trial: Trial) -> bool:
    report = trial.best_report
    if report.get("total_steps"):
        return report.get("step", 0) >= report["total_steps"]
    return trial.reports[-1][trial.goal.metric] == trial.value


def _strategy_key(config: Config, setup: Setup) -> str:
    """Return the name that the program has for `eval_strategy`."""
    if own := [key for key in ("eval_strategy", "evaluation_strategy") if key in config]:
        return own[0]
    version = setup.versions.get("transformers")
    return "evaluation_strategy" if version and Version(version).release < (4, 41) else "eval_strategy"


def _added_evaluations(spec: Spec, trial: Trial, strategy_key: str) -> dict[str, Any]:
    """Return the settings of the evaluations that the trials added."""
    values = {key: value for key, value in spec.only_in_trials.items() if key in _EVALUATION_KEYS}
    if "eval_steps" in values and not eval_strategy(values):  # which the hook has set
        values[strategy_key] = "steps"
    # Without a setup, the best step is the one that is known to have been evaluated.
    every = trial.setups[0].added_every if 0 in trial.setups else trial.best_report.get("step")
    if every and "eval_steps" in values:
        values["eval_steps"] = int(every)
    return values


def _to_keep_the_best(spec: Spec, trial: Trial, config: Config) -> dict[str, Any]:
    """Return those of the settings for keeping the best model that the config lacks."""
    schedule = own_schedule(config)
    strategy = schedule["eval_strategy"] if schedule["eval_strategy"] != "no" else "steps"
    values: dict[str, Any] = {"load_best_model_at_end": True, "saves_per_epoch": None}
    if config.get("save_strategy") != "best":
        values["save_strategy"] = strategy
    if strategy == "steps":
        values["save_steps"] = schedule.get("eval_steps") or config.get("logging_steps") or _LOGGING_STEPS
    metric, is_greater = _trainers_metric(spec, trial), spec.goal.mode == "max"
    own_metric = str(config.get("metric_for_best_model") or "loss").removeprefix("eval_")
    own_is_greater = config.get("greater_is_better", not metric.endswith("loss"))
    has_same_goal = (own_metric, own_is_greater) == (metric.removeprefix("eval_"), is_greater)
    if not has_same_goal or not config.get("load_best_model_at_end"):
        values |= {"metric_for_best_model": metric, "greater_is_better": is_greater}
    return {key: value for key, value in values.items() if config.get(key) != value}


def _trainers_metric(spec: Spec, trial: Trial) -> str:
    """Return the Trainer's name for the search's metric, which with several dev sets is that of one of them."""
    kind = plain_name(spec.metric)
    equal = [key for key, value in trial.best_report.items() if key.startswith("eval_") and value == trial.value]
    of_one_set = [key for key in equal if key.endswith(f"_{kind}") and not find_key(spec.metric, [key])]
    name = next(iter(of_one_set), find_key(spec.metric, equal) or spec.metric)
    return name.replace("perplexity", "loss")  # the Trainer itself has no perplexity
