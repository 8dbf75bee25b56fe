"""The cost of an epoch of whisper-tiny, with its validation and checkpoint: in full, with LoRA, and frozen."""

import argparse
import csv
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def measure(name: str, config: dict[str, Any]) -> None:
    """Run `tuner train`, and print the median seconds of the epochs after the first."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out")
        Path(folder, "config.json").write_text(json.dumps(config | {"keep_checkpoints": config["max_epochs"]}))
        words = [sys.executable, "-m", "tuner", "train", "config.json", "--out", out]
        began = time.time()
        process = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{name} failed")
        checkpoints = sorted(out.glob("checkpoints/epoch_*"))
        ends = [(checkpoint / "tuner_state.json").stat().st_mtime for checkpoint in checkpoints]
        seconds = statistics.median(end - start for start, end in itertools.pairwise(ends))
        size = sum(file.stat().st_size for file in checkpoints[0].iterdir())
        with (out / "validations.tsv").open() as table:
            wers = ", ".join(f"{float(row['wer']):.1f}" for row in csv.DictReader(table, delimiter="\t"))
    print(
        f"{name}: first epoch done after {ends[0] - began:.0f} s, then {seconds:.1f} s each; "
        f"peak {usage.ru_maxrss / 1e6:.2f} GB; a checkpoint {size / 1e6:.0f} MB; WER {wers}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("dev", type=Path)
    parser.add_argument("--short-window", action="store_true")
    parser.add_argument("--language", default="it")
    parser.add_argument("--clips", type=int, help="to train on")
    parser.add_argument("--dev-clips", type=int)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    data = {"train": str(args.train.absolute()), "dev": str(args.dev.absolute())}
    config = {
        "task": "asr",
        "model": "openai/whisper-tiny",
        "language": args.language,
        "data": data | {"train_limit": args.clips, "dev_limit": args.dev_clips},
        "short_window": args.short_window,
        "max_epochs": args.epochs,
        "learning_rate": 1e-4,
        "warmup_ratio": 0.1,
        "beam_size": 1,
        "threads": args.threads,
    }
    measure("full", config)
    measure("LoRA", config | {"lora": {"rank": 16}, "learning_rate": 1e-3})
    measure("frozen encoder", config | {"freeze_encoder": True})


if __name__ == "__main__":
    main()
