"""The settings by which a run of the Hugging Face Trainer ends with the model that a trial was scored on."""

from typing import Any

from tuner.curves import find_key, plain_name
from tuner.record.trial import Trial
from tuner.space.spec import Spec
from tuner.trainers.config_files import own_schedule
from tuner.trainers.frontend import Config, eval_strategy

_LOGGING_STEPS = 500  # the Trainer's default, at which it evaluates too
_EVALUATION_KEYS = ("eval_strategy", "evaluation_strategy", "eval_steps", "eval_delay", "evals_per_epoch", "do_eval")


def to_end_with_the_best(spec: Spec, trial: Trial, config: Config, notes: list[str]) -> dict[str, Any]:
    """Return the keys to change in the config. None removes a key."""
    assert trial.best_epoch
    origin = trial.origins[trial.best_epoch - 1]
    is_the_end = _is_the_end(trial)
    keeps_its_best = bool(config.get("load_best_model_at_end"))
    values: dict[str, Any] = {}
    if origin == "probe":
        notes.append(f"Trial {trial.number} did not finish, and no run of this file ends with its best model.")
    elif is_the_end and keeps_its_best and origin == "added":  # its own evaluations would leave the end out
        values = {"load_best_model_at_end": False}
    elif keeps_its_best or not is_the_end:
        evaluations = _evaluations(spec, trial) if origin == "added" or not trial.setups else {}
        values = evaluations | _to_keep_the_best(spec, trial, {**config, **evaluations})
    if values and not is_the_end:
        notes.append(
            f"The winner had {spec.metric} {trial.value:.4g} before its end, so the run is set to keep its best model."
        )
    split = trial.setups[0].dev_split if 0 in trial.setups else None
    if split and eval_strategy({**config, **values}) not in (None, "no"):
        values["dataset_test_split"] = split
    return values


def _is_the_end(trial: Trial) -> bool:
    report = trial.best_report
    if report.get("total_steps"):
        return report.get("step", 0) >= report["total_steps"]
    return trial.reports[-1][trial.goal.metric] == trial.value


def _evaluations(spec: Spec, trial: Trial) -> dict[str, Any]:
    """Return the settings of the evaluations that the trials added."""
    values = {key: value for key, value in spec.only_in_trials.items() if key in _EVALUATION_KEYS}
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
    goes_by_it = (
        own_metric == metric.removeprefix("eval_")
        and config.get("greater_is_better", not metric.endswith("loss")) == is_greater
    )
    if not (goes_by_it and config.get("load_best_model_at_end")):
        values |= {"metric_for_best_model": metric, "greater_is_better": is_greater}
    return {key: value for key, value in values.items() if config.get(key) != value}


def _trainers_metric(spec: Spec, trial: Trial) -> str:
    """Return the Trainer's name for the search's metric, which with several dev sets is that of one of them."""
    kind = plain_name(spec.metric)
    equal = [key for key, value in trial.best_report.items() if key.startswith("eval_") and value == trial.value]
    of_one_set = [key for key in equal if key.endswith(f"_{kind}") and not find_key(spec.metric, [key])]
    name = next(iter(of_one_set), find_key(spec.metric, equal) or spec.metric)
    return name.replace("perplexity", "loss")  # the Trainer itself has no perplexity
