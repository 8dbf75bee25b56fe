"""This module knows LLaMA-Factory: its config files, and its `trainer_log.jsonl`."""

import json
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.trainers.frontend import Config, Frontend

LOG_FILE = "trainer_log.jsonl"
_TRAINERS_NAMES = {"current_steps": "step", "lr": "learning_rate"}


def _is_its_config(config: Config) -> bool:
    return "model_name_or_path" in config and bool({"stage", "finetuning_type", "template"} & config.keys())


def _how_to_give_a_dev_set(config: Config) -> str | None:
    if config.get("val_size") or config.get("eval_dataset"):
        return None
    return "Name one as `eval_dataset`, or add `val_size: 0.05`, which holds out that share."


FRONTEND = Frontend(
    "LLaMA-Factory",
    _is_its_config,
    lambda config, path: "llamafactory-cli train ${config}",
    _how_to_give_a_dev_set,
    lora_keys={"rank": "lora_rank", "alpha": "lora_alpha", "dropout": "lora_dropout", "modules": "lora_target"},
    lora_switch={"finetuning_type": "lora"},
    all_linear={"lora_target": "all"},
    warmup_share_key="warmup_ratio",
    defaults={"learning_rate": 5e-5, "finetuning_type": "lora", "lora_rank": 8, "lora_dropout": 0.0},
    list_of_modules=",".join,
)


def is_its_log(text: str) -> bool:
    return '"current_steps"' in text.lstrip().partition("\n")[0]


def as_trainer_state(path: Path, text: str) -> dict[str, Any]:
    """Return its log as the Trainer's `trainer_state.json` would have it. The last line may be half written."""
    lines = text.split("\n")
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            entry = json.loads(line) if line.strip() else {}
            rows += [{_TRAINERS_NAMES.get(key, key): value for key, value in entry.items()}] if entry else []
        except (ValueError, AttributeError):
            if number < len(lines):
                raise InputError(f"{path}:{number}: the line is not a JSON object. Mend or delete it.") from None
    return {"log_history": rows, "max_steps": rows[-1].get("total_steps") if rows else None}
