"""Describe a front end, which runs the Hugging Face Trainer from a config file, and write a space around its file."""

import importlib.metadata
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.space.params import is_number
from tuner.trainers.recipe import Config, Names
from tuner.trainers.starter import Starter, line, rate_range

DEFAULT_PASSES = 3  # the Trainer's
SCHEDULES_WITHOUT_WARMUP = ("constant", "reduce_lr_on_plateau")
_EVALUATIONS = 8  # a run, unless the file's own number suits
_SUITABLE_EVALUATIONS = range(4, 21)  # enough to prune by, and not so many that saving at each takes long
_NUMBERS = ("learning_rate", "warmup_steps", "warmup_ratio", "max_grad_norm", "max_steps", "num_train_epochs")
_WORDS_OF_MODE = {
    "min": {
        *("loss", "perplexity", "ppl", "nll", "bpc", "bpb", "error", "err", "wer", "cer", "ter", "eer", "der"),
        *("mse", "rmse", "rmsle", "msle", "mae", "mape", "smape", "brier", "ece", "fid"),
    },
    "max": {
        *("accuracy", "accuracies", "acc", "f1", "precision", "recall", "auc", "auroc", "iou", "dice", "match"),
        *("bleu", "sacrebleu", "chrf", "rouge", "rougel", "rougelsum", "meteor", "reward", "rewards", "ndcg", "mrr"),
        *("correlation", "pearson", "pearsonr", "spearman", "spearmanr", "mcc"),
    },
}


def eval_strategy(config: Config) -> str | None:
    return config.get("eval_strategy") or config.get("evaluation_strategy")  # its name before transformers 4.41


def evaluates(config: Config) -> bool:
    return eval_strategy(config) not in (None, "no")


def evaluation_settings(config: Config) -> dict[str, Any]:
    """Return the Trainer's arguments in the config that say when a run evaluates and saves."""
    keys = ("eval_steps", "eval_delay", "save_strategy", "save_steps")
    settings = {key: config[key] for key in keys if config.get(key) is not None}
    return settings | {"eval_strategy": eval_strategy(config) or "no"}


def max_steps(config: Config) -> int:
    """Return the run's number of updates, or 0 if its passes over the data decide that."""
    return max(0, config.get("max_steps") or 0)


@dataclass(frozen=True)
class Frontend:
    """The ways in which a front end's file differs from the Trainer's own arguments.

    Attributes:
        is_users_script: Whether the program is the user's own, so that any other key may mean anything.
        names: Its keys for the Trainer's arguments, where they differ.
        defaults: The values that it takes where the file is silent.
        default_rate: A function from the config and the command to the rate where the file is silent, if it is known.
        warmup_share_key: The key that takes the warmup as a share of the run.
        has_default_warmup: Whether a silent file has a warmup that no value of a key would give.
        evaluation_settings: A function that says when a run evaluates and saves, in the Trainer's arguments.
        missing_dev_set: A function that gives advice if the config is known to have no dev set.
        unseen_dev_set: A function that says where trials look for a dev set, if the config does not show one.
        lora_keys: Its keys for our `lora.rank`, `alpha`, `dropout` and `modules`.
        lora_switch: The settings that turn LoRA on.
        all_linear: The settings that give every linear layer an adapter.
        list_of_modules: A function that writes the names of the layers that get an adapter.
    """

    is_users_script: bool = False
    names: Names = field(default_factory=dict)
    defaults: Config = field(default_factory=dict)
    default_rate: Callable[[Config, str], float | None] = lambda config, command: None
    warmup_share_key: str = "warmup_steps"
    has_default_warmup: bool = False
    evaluation_settings: Callable[[Config], dict[str, Any]] = evaluation_settings
    missing_dev_set: Callable[[Config], str | None] = lambda config: None
    unseen_dev_set: Callable[[Config], str | None] = lambda config: None
    lora_keys: Names = field(default_factory=dict)
    lora_switch: Config = field(default_factory=dict)
    all_linear: Config = field(default_factory=dict)
    list_of_modules: Callable[[list[str]], Any] = list

    def key(self, argument: str) -> str:
        return self.names.get(argument, argument)

    def uses_lora(self, config: Config) -> bool:
        settings = {**self.defaults, **config}
        return all(settings.get(key) in (on, "qlora") for key, on in self.lora_switch.items())

    def starter(self, config: Config, path: Path, command: str) -> Starter:
        """Write the goal and the ranges of a search around the front end's file."""
        self._check(config, path)
        starter = _goal(config, command)
        count, in_trials = self._evaluations(config)
        starter.lines.append(line("max_epochs", count, comment="how many times a run evaluates"))
        if in_trials:
            starter.lines.append(line("only_in_trials", in_trials, comment="not in the result"))
            if not evaluates(config) and (advice := self.unseen_dev_set(config)):
                starter.notes.append(f"{path} never evaluates, and trials must. {advice}")
        starter.lines += self._space(config, path, command)
        return starter

    def _check(self, config: Config, path: Path) -> None:
        if advice := self.missing_dev_set(config):
            raise InputError(f"{path} has no dev set, and trials are compared on one. {advice} Then run this again.")
        if isinstance(config.get("resume_from_checkpoint"), str):
            raise InputError(
                f"{path} resumes from a checkpoint, whose own learning rate would replace each trial's. "
                "Remove resume_from_checkpoint. To start from its weights, name it as the model."
            )
        for key in _NUMBERS:
            if isinstance(config.get(key), str):
                raise InputError(f"{path}: {key} must be a number, but is the text {config[key]!r}.")

    def _evaluations(self, config: Config) -> tuple[int, dict[str, Any]]:
        """Return how often a trial evaluates, and the settings that make it so."""
        own = self._own_evaluations(config)
        has_plateau = config.get(self.key("lr_scheduler_type")) == "reduce_lr_on_plateau"
        stops_early = config.get("early_stopping_patience") or config.get("early_stopping_steps")
        if has_plateau or stops_early:  # both count evaluations, so trials must make no others
            return own or _EVALUATIONS, {}
        if own in _SUITABLE_EVALUATIONS:
            return own, {}
        count = _EVALUATIONS
        if max_steps(config) > 1:
            count = min(count, max_steps(config))
        return count, _settings_to_evaluate(config, count)

    def _own_evaluations(self, config: Config) -> int:
        """Return how often the file's run evaluates, or 0 if that depends on the size of its data."""
        if eval_strategy(config) == "epoch" and not max_steps(config):
            return math.ceil({**self.defaults, **config}.get(self.key("num_train_epochs"), DEFAULT_PASSES))
        every = config.get("eval_steps", 0)
        if eval_strategy(config) == "steps" and is_number(every) and every >= 1:
            return math.ceil(max_steps(config) / every)
        return 0

    def _space(self, config: Config, path: Path, command: str) -> list[str]:
        """Return the lines of `space`, after the trainer's defaults for the searched keys that the file lacks."""
        rate = config.get("learning_rate", self.default_rate(config, command))
        if not is_number(rate) or rate <= 0:
            raise InputError(
                f"{path} has no learning_rate at its top level. For another layout, see `tuner init own_command`."
            )
        ranges = {"learning_rate": rate_range(rate)} | self._warmup_range(config)
        if clip := config.get("max_grad_norm", 1.0):
            ranges["max_grad_norm"] = f"{{type: float, low: {clip / 5:.3g}, high: {clip * 5:.3g}, log: true}}"
        lines = ["", "space:", *(f"  {key}: {values}" for key, values in ranges.items()), *self._rank_offer(config)]
        defaults = {"learning_rate": rate, "max_grad_norm": 1.0, "warmup_steps": 0.0, "warmup_ratio": 0.0}
        if unset := {key: value for key, value in defaults.items() if key in ranges and config.get(key) is None}:
            lines.insert(0, line("config_defaults", unset, comment="what the trainer takes, as the file is silent"))
        return lines

    def _warmup_range(self, config: Config) -> dict[str, str]:
        """Return the range of the key that the file's warmup goes by, if there is one to search."""
        if config.get(self.key("lr_scheduler_type")) in SCHEDULES_WITHOUT_WARMUP:
            return {}
        steps = config.get("warmup_steps")
        if is_number(steps) and steps >= 1:
            return {"warmup_steps": f"{{type: int, low: {max(1, steps // 4):.0f}, high: {steps * 3:.0f}, log: true}}"}
        goes_by_ratio = steps is None and config.get("warmup_ratio") is not None
        if self.has_default_warmup and not goes_by_ratio:
            return {}
        key = self.warmup_share_key
        if steps:
            key = "warmup_steps"
        elif "warmup_ratio" in config or _is_for_transformers_4(config):
            key = "warmup_ratio"
        return {key: "{type: float, low: 0.01, high: 0.3, log: true}  # a share of the run"}

    def _rank_offer(self, config: Config) -> list[str]:
        """Offer LoRA's rank in a comment, as it is rarely worth one of a few trainings."""
        key = self.lora_keys.get("rank", "")
        rank = config.get(key)
        if not self.uses_lora(config) or not isinstance(rank, int):
            return []
        choices = sorted({max(1, rank // 2), rank, rank * 2})
        return [f"  # {key}: {{choices: {choices}}}  # with more trainings to spend"]


def _goal(config: Config, command: str) -> Starter:
    """Begin a starter with its metric and its mode."""
    default = "reward" if {"grpo", "rloo"} & set(command.split()) else "loss"
    metric = str(config.get("metric_for_best_model") or default).removeprefix("eval_")
    mode = _mode_by_name(metric)
    if config.get("greater_is_better") is not None:
        mode = "max" if config["greater_is_better"] else "min"
    if mode:
        return Starter([line("metric", f"eval_{metric}"), line("mode", mode)])
    return Starter(
        [line("metric", f"eval_{metric}"), "mode:  # FILL IN: min if a lower value is better, and else max"],
        notes=["The metric's name does not say which way is better. Fill in `mode`."],
    )


def _mode_by_name(metric: str) -> str | None:
    """Return the direction that the metric's name settles, if it does. The Trainer's own guess is `max` for most."""
    words = set(re.findall("[a-z]+", metric.lower()) + re.findall("f1", metric.lower()))
    if words & {"neg", "negative", "minus", "inverse"}:
        return None
    modes = [mode for mode, known in _WORDS_OF_MODE.items() if words & known]
    return modes[0] if len(modes) == 1 else None


def _settings_to_evaluate(config: Config, count: int) -> dict[str, Any]:
    """Return the settings by which a run evaluates `count` times, and which turn off those that would clash."""
    key = "evaluation_strategy" if "evaluation_strategy" in config else "eval_strategy"
    settings: dict[str, Any] = {key: "steps", "eval_steps": 1 / count}
    clashing = {"evals_per_epoch": None, "eval_delay": 0}
    if config.get("load_best_model_at_end"):  # for which saves and evaluations must go together
        settings |= {"save_strategy": "steps", "save_steps": 1 / count}
        clashing["saves_per_epoch"] = None
    settings |= {key: off for key, off in clashing.items() if config.get(key)}
    if config.get("do_eval") is False:
        settings["do_eval"] = True
    return settings


def _is_for_transformers_4(config: Config) -> bool:
    """Check whether the Trainer is of version 4, whose `warmup_steps` takes no share of the run."""
    if {"evaluation_strategy", "overwrite_output_dir"} & config.keys():
        return True
    installed = next(iter(importlib.metadata.distributions(name="transformers")), None)
    return installed is not None and installed.version.startswith("4.")
