"""This module implements `tuner init --from`, which writes a space file around a trainer's own config."""

import importlib.metadata
import math
import re
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from tuner.errors import InputError
from tuner.space import yaml_io
from tuner.space.document import Document
from tuner.space.params import is_number
from tuner.trainers import axolotl, trl
from tuner.trainers.config_files import SCRIPT, frontend_of
from tuner.trainers.frontend import Config, Frontend, eval_strategy
from tuner.trainers.inspect.starter import rate_range

_EVALUATIONS = 8  # a run, unless the file's own number suits
_SUITABLE_EVALUATIONS = range(4, 21)  # enough to prune by, and not so many that saving at each takes long
_NUMBERS = ("learning_rate", "warmup_steps", "warmup_ratio", "max_grad_norm", "max_steps", "num_train_epochs")
_COUNTS_EVALUATIONS = ("early_stopping_patience", "early_stopping_steps")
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
_ASK_FOR_MODE = "mode:  # FILL IN: min if a lower value is better, and else max"


class Starter(NamedTuple):
    text: str
    notes: list[str]


def refuse_trainers_file(path: Path) -> None:
    """If this is a trainer's config and no space file, say how to make one of it."""
    try:
        config = _read(path)
    except InputError:
        return
    frontend = None if {"space", "parameters"} & config.keys() else frontend_of(config)
    if frontend:
        words = ["tuner", "init", "--from", str(path)]
        words += [] if frontend.command(config, path) else ["--command", "python YOUR_SCRIPT.py"]
        raise InputError(
            f"{path} is a config for {frontend.title}, not a space file. To search around it, run: {shlex.join(words)}"
        ) from None


def _read(path: Path) -> dict[str, Any]:
    return Document.read(path, yaml_io.pyyaml_scalar).data


def space_from(path: Path, command: str | None = None) -> Starter:
    config = _read(path)
    if {"space", "parameters"} & config.keys():
        raise InputError(f"{path} is a space file or a sweep already. Run it with `tuner run`.")
    frontend = frontend_of(config) or SCRIPT
    command = _with_config(command, path) if command else frontend.command(config, path)
    if command is None:
        raise InputError(
            f"{path} does not show which program reads it. Add the command that trains it, "
            f'as in --command "python train.py {path}".'
        )
    if advice := frontend.how_to_give_a_dev_set(config):
        raise InputError(f"{path} has no dev set, and trials are compared on one. {advice} Then run this again.")
    if isinstance(config.get("resume_from_checkpoint"), str):
        raise InputError(
            f"{path} resumes from a checkpoint, whose own learning rate would replace each trial's. "
            "Remove resume_from_checkpoint. To start from its weights, name it as the model."
        )
    if quoted := [key for key in _NUMBERS if isinstance(config.get(key), str)]:
        raise InputError(f"{path}: {quoted[0]} must be a number, but is the text {config[quoted[0]]!r}.")
    count, in_trials = _evaluations(config, frontend)
    space, defaults = _ranges(config, frontend, command, path)
    lines = [
        f"# A search around {path.name}, whose values are the baseline. It and its output folder stay as they are.",
        _line("command", command),
        _line("config", str(path)),
        *_goal(config, command),
        _line("max_epochs", count, "how many times a run evaluates"),
        *([_line("only_in_trials", in_trials, "not in the result")] if in_trials else []),
        *([_line("config_defaults", defaults, "what the trainer takes, as the file is silent")] if defaults else []),
        "",
        "space:",
        *(f"  {key}: {values}" for key, values in space.items()),
        *_lora_lines(config, frontend),
        "",
        "search: {trainings: 8}  # the most that it spends, confirmation too, in whole trainings",
        "confirm: true  # train the best again on fresh seeds, until luck is ruled out",
        "# resources: {gpus: 2}  # a trial has one GPU. Give it as many as your own runs have, or its batch differs",
    ]
    notes = ["The metric's name does not say which way is better. Fill in `mode`."] if _ASK_FOR_MODE in lines else []
    if in_trials and eval_strategy(config) in (None, "no") and (advice := _unseen_dev_set(config, frontend)):
        notes.append(f"{path} never evaluates, and trials must. {advice}")
    return Starter("\n".join([*lines, ""]), notes)


def _unseen_dev_set(config: Config, frontend: Frontend) -> str | None:
    """Say where trials will look for their dev set, unless the file shows that there is one."""
    if frontend is SCRIPT:
        return "See that your script gives the Trainer an eval_dataset."
    return trl.unseen_dev_set(config) if frontend is trl.FRONTEND else None


def _line(key: str, value: Any, comment: str = "") -> str:
    return f"{key}: {yaml_io.inline(value)}" + (f"  # {comment}" if comment else "")


def _with_config(command: str, path: Path) -> str:
    """Put the placeholder where the command names the file, or else at its end."""
    if "${config}" in command or "${args" in command:
        return command
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"--command cannot be split into words: {str(error).lower()}.") from None

    def as_typed(word: str) -> str:
        flag, equals, value = word.rpartition("=")
        return f"{flag}{equals}${{config}}" if Path(value).resolve() == path.resolve() else shlex.quote(word)

    typed = " ".join(map(as_typed, words))
    return typed if "${config}" in typed else f"{typed} ${{config}}"


def _goal(config: Config, command: str) -> list[str]:
    is_rewarded = bool({"grpo", "rloo"} & set(command.split()))
    metric = str(config.get("metric_for_best_model") or ("reward" if is_rewarded else "loss")).removeprefix("eval_")
    is_greater = config.get("greater_is_better")
    mode = _mode_by_name(metric) if is_greater is None else "max" if is_greater else "min"
    return [_line("metric", f"eval_{metric}"), _line("mode", mode) if mode else _ASK_FOR_MODE]


def _mode_by_name(metric: str) -> str | None:
    """Return the direction that the metric's name settles, if it does. The Trainer's own guess is `max` for most."""
    words = set(re.findall("[a-z]+", metric.lower())) | ({"f1"} if "f1" in metric.lower() else set())
    modes = {mode for mode, known in _WORDS_OF_MODE.items() if words & known}
    return modes.pop() if len(modes) == 1 and not words & {"neg", "negative", "minus", "inverse"} else None


def _own_evaluations(config: Config, frontend: Frontend) -> int | None:
    """Return how often the file's run evaluates, if that does not depend on the size of its data."""
    steps, every = config.get("max_steps") or -1, config.get("eval_steps")
    if eval_strategy(config) == "epoch" and steps < 0:
        return math.ceil({**frontend.defaults, **config}.get(frontend.key("num_train_epochs"), 3))
    if eval_strategy(config) == "steps" and steps > 0 and is_number(every) and every >= 1:
        return math.ceil(steps / every)
    return None


def _evaluations(config: Config, frontend: Frontend) -> tuple[int, dict[str, Any]]:
    """Return how often a trial evaluates, and the settings that make it so."""
    own = _own_evaluations(config, frontend)
    has_plateau = config.get(frontend.key("lr_scheduler_type")) == "reduce_lr_on_plateau"
    counts_them = has_plateau or any(map(config.get, _COUNTS_EVALUATIONS))
    if own and (own in _SUITABLE_EVALUATIONS or counts_them):
        return own, {}
    if counts_them:  # so trials evaluate as it does, and the hook makes at most so many epochs of that
        return _EVALUATIONS, {}
    steps = config.get("max_steps") or -1
    count = min(_EVALUATIONS, steps) if steps > 1 else _EVALUATIONS
    key = "evaluation_strategy" if "evaluation_strategy" in config else "eval_strategy"
    settings: dict[str, Any] = {key: "steps", "eval_steps": 1 / count}
    if config.get("load_best_model_at_end"):  # for which saves and evaluations must go together
        settings |= {"save_strategy": "steps", "save_steps": 1 / count}
    clashing = ["evals_per_epoch", "eval_delay", *(["saves_per_epoch"] if "save_steps" in settings else [])]
    settings |= {key: 0 if key == "eval_delay" else None for key in clashing if config.get(key)}
    if config.get("do_eval") is False:
        settings["do_eval"] = True
    return count, settings


def _ranges(config: Config, frontend: Frontend, command: str, path: Path) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the range of each searched key, and the trainer's default for those that the file does not set."""
    default_rate = frontend.defaults.get("learning_rate") if frontend.is_its_config(config) else None
    if frontend is trl.FRONTEND:
        default_rate = trl.default_rate(command)
    defaults: dict[str, Any] = {"learning_rate": default_rate, "max_grad_norm": 1.0}
    rate = config.get("learning_rate", default_rate)
    if not is_number(rate) or rate <= 0:
        raise InputError(
            f"{path} has no learning_rate at its top level. For another layout, see `tuner init own_command`."
        )
    space = {"learning_rate": rate_range(rate)}

    if config.get(frontend.key("lr_scheduler_type")) not in ("constant", "reduce_lr_on_plateau"):
        space |= _warmup_range(config, frontend)
    defaults |= {"warmup_steps": 0.0, "warmup_ratio": 0.0}
    if clip := config.get("max_grad_norm", 1.0):
        space["max_grad_norm"] = f"{{type: float, low: {clip / 5:.3g}, high: {clip * 5:.3g}, log: true}}"
    return space, {key: value for key, value in defaults.items() if key in space and config.get(key) is None}


def _warmup_range(config: Config, frontend: Frontend) -> dict[str, str]:
    """Search the key that the file's warmup goes by."""
    steps = config.get("warmup_steps")
    as_share = "{type: float, low: 0.01, high: 0.3, log: true}  # a share of the run"
    if is_number(steps) and steps >= 1:
        return {"warmup_steps": f"{{type: int, low: {max(1, steps // 4):.0f}, high: {steps * 3:.0f}, log: true}}"}
    if frontend is axolotl.FRONTEND:  # to which 0 steps override a share, and whose default is neither
        return {"warmup_ratio": as_share} if steps is None and config.get("warmup_ratio") is not None else {}
    if steps:
        return {"warmup_steps": as_share}
    has_ratio = "warmup_ratio" in config or _is_for_transformers_4(config)
    return {"warmup_ratio" if has_ratio else frontend.warmup_share_key: as_share}


def _is_for_transformers_4(config: Config) -> bool:
    """Say whether the Trainer is of version 4, whose `warmup_steps` takes no share of the run."""
    installed = next(iter(importlib.metadata.distributions(name="transformers")), None)
    return bool({"evaluation_strategy", "overwrite_output_dir"} & config.keys()) or (
        installed is not None and installed.version.startswith("4.")
    )


def _lora_lines(config: Config, frontend: Frontend) -> list[str]:
    """Offer the rank, which is rarely worth one of a few trainings."""
    key = frontend.lora_keys.get("rank", "")
    rank = config.get(key)
    if not (frontend.uses_lora(config) and isinstance(rank, int)):
        return []
    return [f"  # {key}: {{choices: {sorted({max(1, rank // 2), rank, rank * 2})}}}  # with more trainings to spend"]
