"""Record a task's pilots and whole runs over the learning rate.

python -m benchmarks.price.record DATA [TASK]...     The same command again goes on where it stopped.

DATA is a folder with multi30k/, griko/ and shakespeare/ (train.txt and dev.txt). The tasks are in tasks.yaml.
"""

import argparse
import contextlib
import json
import math
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import yaml

from benchmarks.price.table import PILOT, TABLES
from tuner.training import tasks
from tuner.training.plan import drawn
from tuner.training.trainer import Trainer

SEEDS = {PILOT: (0, 1, 2), 1 / 4: (0, 1), 1: (0, 1)}
DOUBLINGS = range(-6, 9)  # of the usual rate
_DEV_CHATS = 24


class Unsaved(Trainer):
    def save(self, folder):
        pass


def train_built_in(config, share, seed):
    trainer = Unsaved(tasks.parse(config | {"pilot_share": share, "seed": seed, "threads": 1}))
    trainer.fit()
    names = [name for name in dict.fromkeys(["loss", config["metric"], "grad_norm"]) if name in trainer.reports[0]]
    return trainer.plan.total, {name: [report[name] for report in trainer.reports] for name in names}


def _chats(split, count):
    """Return requests to put German captions into English."""
    sources, targets = (Path(f"multi30k/{split}.{side}").read_text().splitlines()[:count] for side in ("de", "en"))
    return [{"prompt": f"{source}\nEnglish:", "completion": f" {target}"} for source, target in zip(sources, targets)]  # noqa: B905


def train_with_trl(config, share, seed):
    import datasets
    import peft
    import transformers
    import trl

    datasets.disable_progress_bars()
    transformers.set_seed(seed)
    arguments = dict(config)
    model, has_lora, examples = (arguments.pop(key) for key in ("model", "lora", "examples"))
    train = datasets.Dataset.from_list(_chats("train", examples))
    dev = datasets.Dataset.from_list(_chats("dev", _DEV_CHATS))
    if share < 1:
        train = train.select(drawn(examples, round(examples * share)))
        dev = dev.select(drawn(_DEV_CHATS, 16))
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "logging_strategy": "epoch"}
        quick = {"use_cpu": True, "bf16": True, "gradient_checkpointing": False, "per_device_eval_batch_size": 24}
        settings = trl.SFTConfig(folder, seed=seed, eval_strategy="epoch", **quiet, **quick, **arguments)
        adapter = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear") if has_lora else None
        weights = transformers.AutoModelForCausalLM.from_pretrained(model, dtype="bfloat16" if has_lora else "float32")
        trainer = trl.SFTTrainer(weights, settings, train_dataset=train, eval_dataset=dev, peft_config=adapter)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    history = trainer.state.log_history
    names = {"loss": "eval_loss", "grad_norm": "grad_norm"}
    curves = {name: [entry[key] for entry in history if key in entry] for name, key in names.items()}
    return trainer.state.global_step, curves


class Recording:
    """One task's table, to which each run is added unless it is there already."""

    def __init__(self, name, task):
        self.path = TABLES / f"{name}.jsonl"
        self.path.touch()
        self.rows = [json.loads(line) for line in self.path.read_text().splitlines()]
        self.config = task["config"]
        self.train = train_with_trl if task.get("trainer") == "trl" else train_built_in

    def loss(self, params, share, seed):
        """Return a run's lowest dev loss."""
        key = {"params": params, "share": share, "seed": seed}
        row = next((row for row in self.rows if key.items() <= row.items()), None) or self._add(key)
        return min((value for value in row["loss"] if value is not None), default=math.inf)

    def _add(self, key):
        began = time.process_time()
        updates, curves = self.train(self.config | key["params"], key["share"], key["seed"])
        row = key | {"updates": updates, "seconds": round(time.process_time() - began, 2)}
        for name, values in curves.items():
            row[name] = [float(f"{value:.5g}") if np.isfinite(value) else None for value in values]
        self.rows.append(row)
        with self.path.open("a") as table:
            print(json.dumps(row), file=table)
        print(self.path.stem, key, updates, row["seconds"], row["loss"][-1], flush=True)
        return row


def record(name, task):
    table = Recording(name, task)

    def at(doublings):
        return {"learning_rate": float(f"{table.config['learning_rate'] * 2.0**doublings:.4g}")}

    # Whole runs lie a factor of two apart around the best rate, and a factor of four apart further out.
    best = min(DOUBLINGS, key=lambda step: table.loss(at(step), PILOT, 0))
    while (lowest := min((best, best - 1, best + 1), key=lambda step: table.loss(at(step), 1, 0))) != best:
        best = lowest
    ladder = [best + offset for offset in (-6, -4, -2, -1, 0, 1, 2, 4)]
    for seed in SEEDS[PILOT]:
        for step in range(best - 7, best + 7):
            table.loss(at(step), PILOT, seed)
    for share in (1, 1 / 4):
        for seed in SEEDS[share]:
            for step in ladder:
                table.loss(at(step), share, seed)
    for length in task.get("shorter", []):  # a shorter run wants another rate
        for seed in SEEDS[1]:
            for step in range(best - 2, best + 4):
                table.loss(at(step) | {"max_epochs": length}, 1, seed)
    for key, values in task.get("vary", {}).items():
        for value in values:
            for share in (PILOT, 1):
                for seed in SEEDS[share]:
                    table.loss(at(best) | {key: value}, share, seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="*")
    args = parser.parse_args()
    known = yaml.safe_load((TABLES / "tasks.yaml").read_text())
    torch.set_num_threads(1)
    with contextlib.chdir(args.data):
        for name in args.tasks or known:
            record(name, known[name])


if __name__ == "__main__":
    main()
