"""This module knows the config files of TRL's command line, as in `trl sft --config sft.yaml`."""

import contextlib
import itertools
import json
import re
from pathlib import Path

from tuner.trainers.frontend import Config, Frontend

_KEYS_OF_METHOD = {
    "grpo": {"num_generations", "reward_funcs", "reward_model_name_or_path"},
    "kto": {"desirable_weight", "undesirable_weight"},
    "reward": {"center_rewards_coefficient"},
    "dpo": {"beta", "precompute_ref_log_probs", "max_prompt_length", "sync_ref_model", "f_divergence_type"},
    "sft": {"packing", "dataset_text_field", "assistant_only_loss", "completion_only_loss"},
}
_COMMANDS = {*_KEYS_OF_METHOD, "rloo"}
_OTHER_METHODS = {"orpo", "cpo", "simpo", "gkd", "ppo", "online", "xpo", "nash", "bco", "prm"}  # these have scripts
_RATES = {"sft": 2e-5, "reward": 1e-4}  # its other trainers have 1e-6
_LOSSES_OF_SFT = ("nll", "dft", "chunked_nll")
_DATA_SUFFIXES = {".jsonl", ".json", ".csv", ".parquet", ".arrow", ".txt"}
# The words by which `datasets` assigns a folder's files to a split.
_WORDS_OF_SPLIT = {"test": "test|testing|eval|evaluation", "validation": "validation|valid|dev|val"}


def _is_its_config(config: Config) -> bool:
    has_data = "dataset_name" in config or "datasets" in config
    return "model_name_or_path" in config and has_data and "do_train" not in config  # which transformers' scripts need


def _command(config: Config, path: Path) -> str | None:
    method = None if path.suffix == ".json" else _method(config, path)
    return f"trl {method} --config ${{config}}" if method in _COMMANDS else None


def _method(config: Config, path: Path) -> str | None:
    """Tell the kind of training by the file's name or its folder's, else by its keys, else by its data's columns."""
    words = (re.findall("[a-z]+", name.lower()) for name in (path.stem, path.parent.name))
    named = next(filter(None, ({*_COMMANDS, *_OTHER_METHODS}.intersection(some) for some in words)), set())
    if len(named) == 1:
        return named.pop()
    if named & _OTHER_METHODS or "teacher_model_name_or_path" in config:
        return None
    if by_keys := next((method for method, keys in _KEYS_OF_METHOD.items() if keys & config.keys()), None):
        return by_keys
    if "rejected" in _columns(config):
        return "dpo"
    return None if named or config.get("loss_type", "nll") not in _LOSSES_OF_SFT else "sft"


def _local_files(config: Config) -> list[Path]:
    folder = Path(str(config.get("dataset_name")))
    files = itertools.islice(folder.rglob("*"), 10_000)
    return (
        sorted(path.relative_to(folder) for path in files if _DATA_SUFFIXES & {*path.suffixes})
        if folder.is_dir()
        else []
    )


def _columns(config: Config) -> list[str]:
    for path in _local_files(config):
        with contextlib.suppress(OSError, ValueError, TypeError), Path(config["dataset_name"], path).open("rb") as file:
            return list(json.loads(file.readline(2**24)))
    return []


def _how_to_give_a_dev_set(config: Config) -> str | None:
    if config.get("datasets"):
        return None if config.get("test_split_size") else "Add `test_split_size: 0.05`, which holds out that share."
    split = config.get("dataset_test_split", "test")
    files = [str(path) for path in _local_files(config)]

    def has(name: str) -> bool:
        return any(re.search(rf"(?<![a-z])({_WORDS_OF_SPLIT[name]})(?![a-z])", file) for file in files)

    takes_validation = "dataset_test_split" not in config and has("validation")  # which the hook sees to
    if not files or split not in _WORDS_OF_SPLIT or has(split) or takes_validation:
        return None
    if other := next(filter(has, _WORDS_OF_SPLIT), None):
        return f"Add `dataset_test_split: {other}`, which {config['dataset_name']} has."
    return f"Move a few hundred rows out of the training data, into {config['dataset_name']}/{split}.jsonl."


def unseen_dev_set(config: Config) -> str | None:
    """Say which split is the dev set, if the dataset's files are not here to show that it has one."""
    if config.get("datasets") or _local_files(config):
        return None
    split = f"`{config['dataset_test_split']}`" if "dataset_test_split" in config else "`validation`, or else `test`,"
    return f"They use the split {split} of {config['dataset_name']}. For another, set dataset_test_split."


def default_rate(command: str) -> float:
    return next((rate for method, rate in _RATES.items() if method in command.split()), 1e-6)


FRONTEND = Frontend(
    "TRL",
    _is_its_config,
    _command,
    _how_to_give_a_dev_set,
    lora_keys={"rank": "lora_r", "alpha": "lora_alpha", "dropout": "lora_dropout", "modules": "lora_target_modules"},
    lora_switch={"use_peft": True},
    all_linear={"lora_target_modules": "all-linear"},
    defaults={"lora_r": 16, "lora_alpha": 32, "lora_dropout": 0.05},
)
