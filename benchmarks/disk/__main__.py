"""Run real searches that fine-tune all of a model's weights, and print the disk that each took.

A model's size is that of its weights, and hard links count once.
The data are a few lines, since they change no checkpoint's size. Trials run one at a time, each to its end.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from tuner.files import bytes_in

PASSES = 2
_WORDS = ["a", "the", "dog", "cat", "bird", "runs", "sleeps", "sings", "in", "on", "snow", "grass", "and", "red"]
_TRAINER = {"num_train_epochs": PASSES, "per_device_train_batch_size": 4}
_TRAINER |= {"eval_strategy": "epoch", "save_strategy": "epoch", "output_dir": "out"}  # type: ignore[dict-item]
_DATA = {"train": "train.txt", "dev": "dev.txt", "block_size": 16}
SUBJECTS: dict[str, dict[str, Any]] = {
    "task": {"train": "lm", "config": {"model": "model", "data": _DATA, "batch_size": 4, "schedule": "constant"}},
    "trainer": {"command": "python trainer_script.py ${args}", "config": _TRAINER},
    "lightning": {"command": "python lightning_script.py ${args}", "config": {"passes": PASSES}},
}


def write_project(folder: Path, model: str) -> int:
    """Write the model, the data and the scripts, and return the size of the weights."""
    import transformers

    transformers.AutoModelForCausalLM.from_pretrained(model, dtype="float32").save_pretrained(folder / "model")
    transformers.AutoTokenizer.from_pretrained(model).save_pretrained(folder / "model")
    draw = random.Random(0)
    for name, count in (("train.txt", 8), ("dev.txt", 4)):
        (folder / name).write_text("".join(f"{' '.join(draw.choices(_WORDS, k=16))}\n" for _ in range(count)))
    for script in Path(__file__).parent.glob("*_script.py"):
        shutil.copy(script, folder)
    return sum(file.stat().st_size for file in folder.glob("model/*.safetensors"))


def measure(folder: Path, subject: str, trials: int, model_size: int) -> str:
    space = SUBJECTS[subject] | {"metric": "loss", "max_epochs": PASSES, "pilot": False, "asha": False}
    space["search"] = {"trials": trials, "concurrency": 1}
    space["config"] = space["config"] | {"learning_rate": 1e-5}
    space["space"] = {"learning_rate": {"type": "float", "low": 1e-6, "high": 1e-3, "log": True}}
    (folder / "s.yaml").write_text(json.dumps(space))
    out = folder / "runs" / subject
    command = [sys.executable, "-m", "tuner", "run", "s.yaml", "--out", str(out), "--no-dashboard"]
    peak = 0
    with subprocess.Popen(command, cwd=folder, stdout=sys.stderr) as search:
        while search.poll() is None:
            peak = max(peak, bytes_in(out))
            time.sleep(0.1)
    if search.returncode:
        raise RuntimeError(f"the search of {subject} ended with status {search.returncode}")
    end = bytes_in(out)
    parts = {name: bytes_in(out / name) for name in ("checkpoints", "trials", "best_checkpoint")}
    shutil.rmtree(out)
    in_parts = ", ".join(f"{name}/ {size / model_size:.2f}" for name, size in parts.items())
    return f"{subject}, {trials} trials: {end / model_size:.2f} at the end ({in_parts}), peak {peak / model_size:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a causal language model")
    parser.add_argument("--trials", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        model_size = write_project(Path(name), arguments.model)
        print(f"In sizes of {arguments.model}, which is {model_size / 1e6:.0f} MB")
        for subject in arguments.subjects:
            print(measure(Path(name), subject, arguments.trials, model_size), flush=True)


if __name__ == "__main__":
    main()
