"""Describe a front end, which runs the Hugging Face Trainer from a config file, and write a space around its file."""

import importlib.metadata
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.hooks.findings import Findings
from tuner.space.params import is_number
from tuner.trainers.goal import goal, goal_of, mode_by_name
from tuner.trainers.recipe import Config, Names
from tuner.trainers.starter import (
    EVALUATIONS,
    SUITABLE_EVALUATIONS,
    Starter,
    clipping_range,
    evaluations_of,
    line,
    rate_range,
    warmup_range,
)

DEFAULT_PASSES = 3  # the Trainer's
SCHEDULES_WITHOUT_WARMUP = ("constant", "reduce_lr_on_plateau")
_NUMBERS = ("learning_rate", "warmup_steps", "warmup_ratio", "max_grad_norm", "max_steps", "num_train_epochs")
_KEYS_OF_REWARDS = {"reward_funcs", "num_generations", "reward_model_name_or_path"}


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
        takes_all_gpus: Whether it trains on every GPU in sight, unless its command says otherwise.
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
    takes_all_gpus: bool = True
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

    def starter(
        self, config: Config, path: Path, command: str, found: Findings | None = None, norms: Sequence[float] = ()
    ) -> Starter:
        """Write the goal and the ranges of a search around the front end's file.

        What has not been `found` by starting it is guessed from the keys. `norms` are the gradient's in a past run.
        """
        self._check(config, path)
        starter = (found and goal_of(found)) or _guessed_goal(config, command)
        count, in_trials = self._evaluations(config, found)
        starter.lines.append(line("max_epochs", count, comment="how many times a run evaluates"))
        if in_trials:
            starter.lines.append(line("only_in_trials", in_trials, comment="not in the result"))
            if not (found or evaluates(config)) and (advice := self.unseen_dev_set(config)):
                starter.notes.append(f"{path} never evaluates, and trials must. {advice}")
        starter.lines += self._space(config, path, command, found, norms)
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

    def _evaluations(self, config: Config, found: Findings | None) -> tuple[int, dict[str, Any]]:
        """Return how often a trial evaluates, and the settings that make it so."""
        own = found.evaluations if found else self._own_evaluations(config)
        has_plateau = config.get(self.key("lr_scheduler_type")) == "reduce_lr_on_plateau"
        stops_early = config.get("early_stopping_patience") or config.get("early_stopping_steps")
        if has_plateau or stops_early:  # both count evaluations, so trials must make no others
            return own or EVALUATIONS, {}
        if own in SUITABLE_EVALUATIONS:
            return own, {}
        count = evaluations_of(found) if found else EVALUATIONS
        if max_steps(config) > 1:
            count = min(count, max_steps(config))
        if found and count <= own:
            return count, {}
        count = max(2, count)  # an `eval_steps` of 1 is no share
        return count, _settings_to_evaluate(config, count)

    def _own_evaluations(self, config: Config) -> int:
        """Return how often the file's run evaluates, or 0 if that depends on the size of its data."""
        passes = {**self.defaults, **config}.get(self.key("num_train_epochs"), DEFAULT_PASSES)
        a_pass = config.get("evals_per_epoch") or (eval_strategy(config) == "epoch")
        if a_pass and not max_steps(config):
            return math.ceil(passes * a_pass)
        every = config.get("eval_steps", 0)
        if eval_strategy(config) == "steps" and is_number(every) and every >= 1:
            return math.ceil(max_steps(config) / every)
        return 0

    def _space(
        self, config: Config, path: Path, command: str, found: Findings | None, norms: Sequence[float]
    ) -> list[str]:
        """Return the lines of `space`, after the trainer's defaults for the searched keys that the file lacks."""
        defaults = {"learning_rate": self.default_rate(config, command), "max_grad_norm": 1.0}
        defaults |= {"warmup_steps": 0.0, "warmup_ratio": 0.0} | (found.values if found else {})
        rate = config.get("learning_rate", defaults["learning_rate"])
        if not is_number(rate) or rate <= 0:
            raise InputError(
                f"{path} has no learning_rate at its top level. For another layout, see `tuner init own_command`."
            )
        ranges = {"learning_rate": rate_range(rate)} | self._warmup_range(config, found)
        if clip := config.get("max_grad_norm", defaults["max_grad_norm"]):
            ranges["max_grad_norm"] = clipping_range(clip, list(norms))
        lines = ["", "space:", *(f"  {key}: {values}" for key, values in ranges.items()), *self._rank_offer(config)]
        if unset := {key: value for key, value in defaults.items() if key in ranges and config.get(key) is None}:
            lines.insert(0, line("config_defaults", unset, comment="what the trainer takes, as the file is silent"))
        return lines

    def _warmup_range(self, config: Config, found: Findings | None) -> dict[str, str]:
        """Return the range of the key that the file's warmup goes by, if there is one to search."""
        if config.get(self.key("lr_scheduler_type")) in SCHEDULES_WITHOUT_WARMUP:
            return {}
        steps = config.get("warmup_steps")
        if is_number(steps) and steps >= 1:
            return {"warmup_steps": warmup_range(steps, found.updates if found else None)}
        goes_by_ratio = steps is None and config.get("warmup_ratio") is not None
        has_one_of_its_own = self.has_default_warmup or (found and not steps and found.values.get("warmup_steps"))
        if has_one_of_its_own and not goes_by_ratio:
            return {}
        return {self._key_of_a_warmup_share(config, found): warmup_range(0)}

    def _key_of_a_warmup_share(self, config: Config, found: Findings | None) -> str:
        if config.get("warmup_steps"):
            return "warmup_steps"
        if "warmup_ratio" in config:
            return "warmup_ratio"
        needs_a_ratio = "warmup_ratio" in found.values if found else _is_for_transformers_4(config)
        return "warmup_ratio" if needs_a_ratio else self.warmup_share_key

    def _rank_offer(self, config: Config) -> list[str]:
        """Offer LoRA's rank in a comment, as it is rarely worth one of a few trainings."""
        key = self.lora_keys.get("rank", "")
        rank = config.get(key)
        if not self.uses_lora(config) or not isinstance(rank, int):
            return []
        choices = sorted({max(1, rank // 2), rank, rank * 2})
        return [f"  # {key}: {{choices: {choices}}}  # with more trainings to spend"]


def _guessed_goal(config: Config, command: str) -> Starter:
    computed = config.get("eval_metrics") or "loss"  # as the Trainer's speech examples have it
    default = computed[0] if isinstance(computed, list) else computed
    has_rewards = _KEYS_OF_REWARDS & config.keys() or {"grpo", "rloo"} & {*command.split(), *map(str, config.values())}
    metric = str(config.get("metric_for_best_model") or ("reward" if has_rewards else default)).removeprefix("eval_")
    mode = mode_by_name(metric)
    if config.get("greater_is_better") is not None and config.get("metric_for_best_model"):
        mode = "max" if config["greater_is_better"] else "min"
    return goal(f"eval_{metric}", mode)


def _settings_to_evaluate(config: Config, count: int) -> dict[str, Any]:
    """Return the settings by which a run evaluates `count` times, and which turn off those that would clash.

    The strategy has had two names. So it is set by the hook, unless the file shows the one that its program takes.
    """
    named = [key for key in ("eval_strategy", "evaluation_strategy") if key in config]
    settings: dict[str, Any] = dict.fromkeys(named, "steps") | {"eval_steps": 1 / count}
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
