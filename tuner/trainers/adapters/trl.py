"""Adapt TRL: the config files of its command line, as in `trl sft --config sft.yaml`."""

import contextlib
import itertools
import json
import re
from pathlib import Path

from tuner.trainers.adapters.base import Match, OwnKeys, Trainer, top_keys
from tuner.trainers.frontend import Frontend
from tuner.trainers.recipe import Config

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
_WORDS_OF_SPLIT = {
    "test": {"test", "testing", "eval", "evaluation"},
    "validation": {"validation", "valid", "dev", "val"},
}


def _match(flat: Config) -> Match:
    keys = top_keys(flat)
    has_model_and_data = "model_name_or_path" in keys and keys & {"dataset_name", "datasets"}
    is_its_file = has_model_and_data and "do_train" not in keys  # which transformers' own scripts need
    return Match.FILE if is_its_file else Match.NONE


def _command(config: Config, path: Path) -> str | None:
    method = None if path.suffix == ".json" else _method(config, path)
    return f"trl {method} --config ${{config}}" if method in _COMMANDS else None


def _method(config: Config, path: Path) -> str | None:
    """Tell the kind of training by the file's name or its folder's, else by its keys, else by its data's columns."""
    named = _methods_in(path.stem) or _methods_in(path.parent.name)
    if len(named) == 1:
        return named.pop()
    if named & _OTHER_METHODS or "teacher_model_name_or_path" in config:
        return None
    for method, keys in _KEYS_OF_METHOD.items():
        if keys & config.keys():
            return method
    if "rejected" in _columns(config):
        return "dpo"
    has_loss_of_sft = config.get("loss_type", "nll") in _LOSSES_OF_SFT
    return "sft" if has_loss_of_sft and not named else None


def _methods_in(name: str) -> set[str]:
    return (_COMMANDS | _OTHER_METHODS).intersection(re.findall("[a-z]+", name.lower()))


def _local_files(config: Config) -> list[Path]:
    folder = Path(str(config.get("dataset_name")))
    if not folder.is_dir():
        return []
    files = itertools.islice(folder.rglob("*"), 10_000)
    return sorted(path.relative_to(folder) for path in files if _DATA_SUFFIXES & {*path.suffixes})


def _columns(config: Config) -> list[str]:
    for path in _local_files(config):
        with contextlib.suppress(OSError, ValueError, TypeError), Path(config["dataset_name"], path).open("rb") as file:
            return list(json.loads(file.readline(2**24)))
    return []


def _missing_dev_set(config: Config) -> str | None:
    if config.get("datasets"):
        return None if config.get("test_split_size") else "Add `test_split_size: 0.05`, which holds out that share."
    split = config.get("dataset_test_split", "test")
    files = _local_files(config)
    if not files or split not in _WORDS_OF_SPLIT:
        return None
    words = set(re.findall("[a-z]+", " ".join(map(str, files))))
    splits = [name for name, known in _WORDS_OF_SPLIT.items() if words & known]
    takes_validation = "dataset_test_split" not in config and "validation" in splits  # which the hook sees to
    if split in splits or takes_validation:
        return None
    if splits:
        return f"Add `dataset_test_split: {splits[0]}`, which {config['dataset_name']} has."
    return f"Move a few hundred rows out of the training data, into {config['dataset_name']}/{split}.jsonl."


def _unseen_dev_set(config: Config) -> str | None:
    """Return a note on which split is the dev set, if the dataset's files are not here to show that it has one."""
    if config.get("datasets") or _local_files(config):
        return None
    split = f"`{config['dataset_test_split']}`" if "dataset_test_split" in config else "`validation`, or else `test`,"
    return f"They use the split {split} of {config['dataset_name']}. For another, set dataset_test_split."


def _default_rate(config: Config, command: str) -> float:
    return next((rate for method, rate in _RATES.items() if method in command.split()), 1e-6)


_FRONTEND = Frontend(
    defaults={"lora_r": 16, "lora_alpha": 32, "lora_dropout": 0.05},
    default_rate=_default_rate,
    missing_dev_set=_missing_dev_set,
    unseen_dev_set=_unseen_dev_set,
    lora_keys={"rank": "lora_r", "alpha": "lora_alpha", "dropout": "lora_dropout", "modules": "lora_target_modules"},
    lora_switch={"use_peft": True},
    all_linear={"lora_target_modules": "all-linear"},
)
ADAPTER = Trainer(
    "TRL", _match, own_keys=lambda config: OwnKeys(), command=_command, starter=_FRONTEND.starter, frontend=_FRONTEND
)
