"""Four ways to train the same model on the same text, each as a user would have it before any search."""

import csv
import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from benchmarks.cpu.material import BATCH_SIZE, BLOCK_SIZE

EPOCHS = 3
OUTPUT = "my-model"
TUNER = [sys.executable, "-m", "tuner"]
_RATE = 2e-4
_RATES = {"learning_rate": {"type": "float", "low": _RATE / 100, "high": _RATE * 100, "log": True}}

_FUNCTION = f"""
import json
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

import tuner


def tokens_of(name, tokenizer, count=None):
    lines = Path("data", name).read_text().splitlines()[:count]
    return tokenizer([json.loads(line)["text"] for line in lines], return_tensors="pt")["input_ids"]


def train(config):
    torch.manual_seed(config["seed"])
    tokenizer = AutoTokenizer.from_pretrained("model")
    model = AutoModelForCausalLM.from_pretrained("model")
    rows = tokens_of("train.jsonl", tokenizer, config["train_size"])
    dev = tokens_of("test.jsonl", tokenizer, config["dev_size"]).split({BATCH_SIZE})
    optimizer = torch.optim.AdamW(model.parameters(), config["learning_rate"], fused=True)
    updates = config["max_epochs"] * len(rows.split({BATCH_SIZE}))
    schedule = get_linear_schedule_with_warmup(optimizer, updates // 20, updates)
    losses = []
    for _ in range(config["max_epochs"]):
        model.train()
        for batch in rows[torch.randperm(len(rows))].split({BATCH_SIZE}):
            model(batch, labels=batch).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        model.eval()
        with torch.no_grad():
            losses.append(sum(model(batch, labels=batch).loss.item() for batch in dev) / len(dev))
        tuner.report(loss=losses[-1])
    return min(losses)


if __name__ == "__main__":
    Path("loss.txt").write_text(str(train(json.loads(Path("config.json").read_text()))))
"""

_SCRIPT = f"""
from datasets import load_dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForLanguageModeling
from transformers import Trainer, TrainingArguments

tokenizer = AutoTokenizer.from_pretrained("model")
model = AutoModelForCausalLM.from_pretrained("model")
data = load_dataset("data").map(lambda rows: tokenizer(rows["text"]), batched=True, remove_columns="text")
arguments = TrainingArguments(
    output_dir="{OUTPUT}",
    learning_rate={_RATE},
    num_train_epochs={EPOCHS},
    per_device_train_batch_size={BATCH_SIZE},
    eval_strategy="epoch",
    save_strategy="epoch",
    use_cpu=True,
    report_to="none",
)
collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
trainer = Trainer(model, arguments, collator, train_dataset=data["train"], eval_dataset=data["test"])
trainer.train()
trainer.save_model()
"""


@dataclass(frozen=True)
class Case:
    own_run: list[str]
    """The user's own command."""
    write_space: Callable[[bool], list[str] | None]
    """Given whether the own run is a past run, it writes space.yaml, or returns the command that does."""


def _write_space(folder: Path, keys: dict[str, Any], past_value: float | None) -> None:
    search: dict[str, Any] = {"trainings": "auto"}
    if past_value is not None:
        search["past_runs"] = [{"params": {"learning_rate": _RATE}, "value": past_value}]
    space = keys | {"max_epochs": EPOCHS, "space": _RATES, "search": search, "confirm": True}
    (folder / "space.yaml").write_text(yaml.safe_dump(space))


def _by_init(folder: Path, name: str) -> Callable[[bool], list[str]]:
    def command(has_past_run: bool) -> list[str]:
        if not has_past_run:  # or `init` would find it
            shutil.rmtree(folder / OUTPUT)
        return [*TUNER, "init", "--from", name]

    return command


def function(folder: Path) -> Case:
    train_size, dev_size = ((folder / "data" / name).read_text().count("\n") for name in ("train.jsonl", "test.jsonl"))
    config = {"learning_rate": _RATE, "train_size": train_size, "dev_size": dev_size}
    (folder / "train.py").write_text(_FUNCTION)
    (folder / "config.json").write_text(json.dumps(config | {"seed": 0, "max_epochs": EPOCHS}))
    keys = {"train": "train.py:train", "metric": "loss", "config": config}
    keys["pilot"] = {"scale": ["train_size", "dev_size"]}

    def write_space(has_past_run: bool) -> None:
        _write_space(folder, keys, float((folder / "loss.txt").read_text()) if has_past_run else None)

    return Case([sys.executable, "train.py"], write_space)


def task(folder: Path) -> Case:
    config = {
        "data": {"train": "data/train.jsonl", "dev": "data/test.jsonl", "block_size": BLOCK_SIZE},
        "model": "./model",
        "batch_size": BATCH_SIZE,
        "learning_rate": _RATE,
        "schedule": "linear",
        "warmup_ratio": 0.05,
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config | {"task": "lm", "max_epochs": EPOCHS}))

    def write_space(has_past_run: bool) -> None:
        with (folder / OUTPUT / "validations.tsv").open() as file:
            best = min(float(row["perplexity"]) for row in csv.DictReader(file, delimiter="\t"))
        _write_space(folder, {"train": "lm", "metric": "perplexity", "config": config}, best if has_past_run else None)

    return Case([*TUNER, "train", "config.yaml", "--out", OUTPUT], write_space)


def script(folder: Path) -> Case:
    (folder / "train.py").write_text(_SCRIPT)
    return Case([sys.executable, "train.py"], _by_init(folder, "train.py"))


def trl(folder: Path) -> Case:
    config = {
        "model_name_or_path": "model",
        "dataset_name": "data",
        "output_dir": OUTPUT,
        "learning_rate": _RATE,
        "num_train_epochs": EPOCHS,
        "per_device_train_batch_size": BATCH_SIZE,
        "eval_strategy": "epoch",
        "save_strategy": "epoch",
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": False,
        "report_to": "none",
    }
    (folder / "sft.yaml").write_text(yaml.safe_dump(config))
    return Case(["trl", "sft", "--config", "sft.yaml"], _by_init(folder, "sft.yaml"))


CASES = {case.__name__: case for case in (function, task, script, trl)}
