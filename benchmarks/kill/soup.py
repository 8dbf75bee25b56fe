"""Faults in a whole search of a built-in task: in its trials, in confirmation, in the scoring and in the soup."""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

import psutil

import tuner
from benchmarks.kill import faults
from benchmarks.kill.rounds import strays
from benchmarks.kill.subjects import Tuner

_FAULTS = {kind: fault for kind, fault in faults.OF_BOTH.items() if kind != "worker"} | {
    "torn write": faults.tear_write
}
_TRAININGS, _EPOCHS, _BLOCK = 8, 3, 32
# A fault comes soon after the driver has printed one of these.
_MOMENTS = {
    "trials": " epoch 2: ",
    "confirmation": " seed 1 epoch 1: ",
    "scoring": "Scoring the",
    "soup": "Averaging the",
}


def prepare(folder: Path) -> None:
    """Pretrain a tiny language model on some pages of the manual, and write a search that fine-tunes it on another."""
    docs = Path(__file__).parents[2] / "docs"
    old, new = (docs / "tasks.md").read_text(), (docs / "space-file.md").read_text()
    # With so little to train on, runs overfit in their own ways, and a soup of them is likely to be kept.
    texts = {"old": old, "train": new[:2000], "dev": new[2000:6000], "test": new[6000:10000]}
    for name, text in texts.items():
        (folder / f"{name}.txt").write_text(text)
    data = {"train": "old.txt", "dev": "dev.txt", "block_size": _BLOCK, "vocab_size": 300}
    base = {"task": "lm", "data": data, "model": {"width": 64, "layers": 1}, "max_epochs": 4, "learning_rate": 3e-3}
    (folder / "base.yaml").write_text(json.dumps(base))
    subprocess.run([sys.executable, "-m", "tuner", "train", "base.yaml", "--out", "base"], cwd=folder, check=True)
    data = {split: f"{split}.txt" for split in ("train", "dev", "test")} | {"block_size": _BLOCK}
    space = {"train": "lm", "metric": "perplexity", "max_epochs": _EPOCHS, "soup": True}
    space |= {"confirm": {"top": 1, "seeds": 2}}  # with `true`, so plain a gain would get no fresh seeds
    space |= {"config": {"model": "base/best_checkpoint", "data": data, "batch_size": 1, "learning_rate": 1e-5}}
    space |= {"space": {"learning_rate": {"type": "float", "low": 1e-5, "high": 3e-2, "log": True}}}
    (folder / "s.yaml").write_text(json.dumps(space | {"search": {"trainings": _TRAININGS}}))


def run_once(folder: Path, draw: random.Random, moment: str | None, counts: Counter[str]) -> None:
    """Run the search until a fault at this moment, or else to its end."""
    marker = f"KILL_{uuid.uuid4().hex}"
    output = folder / "output"
    output.write_text("")
    # Through a pipe, which the limit on the size of files does not touch.
    copier = subprocess.Popen(["sh", "-c", "cat > output"], stdin=subprocess.PIPE, cwd=folder)
    words = [sys.executable, "-m", "tuner", "run", "s.yaml", "--out", "out", "--no-dashboard"]
    environment = os.environ | {marker: "1"}
    options = {"stdout": copier.stdin, "stderr": subprocess.STDOUT, "start_new_session": True}
    driver = psutil.Popen(words, cwd=folder, env=environment, **options)
    copier.stdin.close()
    target = faults.Target(driver, folder, draw)
    expected = 0
    if moment and target.wait_for(lambda: _MOMENTS[moment] in output.read_text() or time.sleep(0.05), 600):
        time.sleep(draw.uniform(0, 0.5 if moment in ("trials", "confirmation") else 3))
        kind = draw.choice(list(_FAULTS))
        expected = Tuner.exit_codes[_FAULTS[kind](target)]
        counts[f"faults in the {moment}"] += 1
    if (code := driver.wait(300)) != expected:
        counts["wrong exit codes"] += 1
        print(f"The exit code was {code} and not {expected}:\n{output.read_text()[-2000:]}", flush=True)
    counts["processes left"] += strays(marker, set())
    copier.wait()


def perplexity_of(model_folder: Path, text: str) -> float:
    """Score a model with transformers alone."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(model_folder)
    ids = torch.tensor(transformers.AutoTokenizer.from_pretrained(model_folder)(text)["input_ids"])
    blocks = [block[None] for block in ids.split(_BLOCK) if len(block) > 1]
    loss = sum(model(block, labels=block).loss.item() * (block.numel() - 1) for block in blocks)
    return math.exp(loss / sum(block.numel() - 1 for block in blocks))


def take_stock(folder: Path, counts: Counter[str]) -> None:
    out = folder / "out"
    result = tuner.load_result(out)
    rows = [json.loads(line) for line in (out / "events.jsonl").read_text().splitlines()]
    events = [row["event"] for row in rows]
    runs = [str(row["trial"]) for row in rows if row["event"] == "report"]
    epochs = sum(result.pilots[0].share if run.startswith("pilot") else 1 for run in runs)
    counts["epochs"] += round(epochs)
    counts["epochs beyond the budget"] += math.ceil(max(0, epochs - _TRAININGS * _EPOCHS))
    counts["epochs miscounted"] += round(abs(result.trainings.total * _EPOCHS - epochs))
    counts["scorings and soups missing or repeated"] += abs(events.count("scores") - 1) + abs(events.count("soup") - 1)
    for name, score in {"best_checkpoint": result.scores.best, "soup": result.scores.soup}.items():
        if score:
            found = perplexity_of(out / name, (folder / "test.txt").read_text())
            counts[f"{name} scored again"] += 1
            counts["models without their stated score"] += not math.isclose(found, score.test, rel_tol=0.01)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    draw = random.Random(options.seed)
    counts: Counter[str] = Counter()
    for _ in range(options.searches):
        with tempfile.TemporaryDirectory() as name:
            prepare(folder := Path(name))
            for moment in ("trials", "trials", "confirmation", "scoring", "soup", "soup", None):
                run_once(folder, draw, moment, counts)
            take_stock(folder, counts)
        print(dict(counts), flush=True)


if __name__ == "__main__":
    main()
