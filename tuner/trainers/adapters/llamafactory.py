"""Adapt LLaMA-Factory: its config files, and its `trainer_log.jsonl`."""

import json
from pathlib import Path

from tuner.errors import InputError
from tuner.trainers.adapters import huggingface
from tuner.trainers.adapters.base import LogReader, Match, OwnKeys, Trainer, top_keys
from tuner.trainers.frontend import Frontend
from tuner.trainers.inspect.past_run import Log
from tuner.trainers.recipe import Config

_TRAINERS_NAMES = {"current_steps": "step", "lr": "learning_rate"}


def _match(flat: Config) -> Match:
    keys = top_keys(flat)
    is_its_file = "model_name_or_path" in keys and keys & {"stage", "finetuning_type", "template"}
    return Match.FILE if is_its_file else Match.NONE


def _command(config: Config, path: Path) -> str:
    launcher = "FORCE_TORCHRUN=1 " if config.get("deepspeed") else ""  # without which it refuses a single GPU
    return f"{launcher}llamafactory-cli train ${{config}}"


def _missing_dev_set(config: Config) -> str | None:
    if config.get("val_size") or config.get("eval_dataset"):
        return None
    return "Name one as `eval_dataset`, or add `val_size: 0.05`, which holds out that share."


def _is_its_log(text: str) -> bool:
    return '"current_steps"' in text.lstrip().partition("\n")[0]


def _read_log(path: Path, text: str) -> Log:
    """Read the lines as entries of the Trainer's own history. The last line may be half written."""
    lines = text.split("\n")
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip() and (entry := json.loads(line)):
                rows.append({_TRAINERS_NAMES.get(key, key): value for key, value in entry.items()})
        except (ValueError, AttributeError):
            if number < len(lines):
                raise InputError(f"{path}:{number}: the line is not a JSON object. Mend or delete it.") from None
    total = rows[-1].get("total_steps") if rows else None
    return huggingface.read_state(path, {"log_history": rows, "max_steps": total})


_FRONTEND = Frontend(
    defaults={"finetuning_type": "lora", "lora_rank": 8, "lora_dropout": 0.0},
    default_rate=lambda config, command: huggingface.DEFAULT_RATE,
    warmup_share_key="warmup_ratio",
    missing_dev_set=_missing_dev_set,
    lora_keys={"rank": "lora_rank", "alpha": "lora_alpha", "dropout": "lora_dropout", "modules": "lora_target"},
    lora_switch={"finetuning_type": "lora"},
    all_linear={"lora_target": "all"},
    list_of_modules=",".join,
)
ADAPTER = Trainer(
    "LLaMA-Factory",
    _match,
    own_keys=lambda config: OwnKeys(),
    command=_command,
    starter=_FRONTEND.starter,
    frontend=_FRONTEND,
    log_reader=LogReader("trainer_log.jsonl", _is_its_log, _read_log, huggingface.space_around),
)
