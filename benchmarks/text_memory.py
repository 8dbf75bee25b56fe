"""The peak memory of reading a large text for `train: lm`, beside that of a small one, which is the libraries'."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
PREPARE = "import json, sys; from tuner.training import tasks; tasks.prepare(tasks.parse(json.loads(sys.argv[1])))"


def measure(train: Path, dev: Path, model: str | None, source: Path) -> str:
    config = {"task": "lm", "max_epochs": 1, "data": {"train": str(train), "dev": str(dev)}}
    words = [sys.executable, "-P", "-c", PREPARE, json.dumps(config | ({"model": model} if model else {}))]
    began = time.perf_counter()
    process = subprocess.Popen(words, env=os.environ | {"PYTHONPATH": str(source.absolute())})
    _, status, usage = os.wait4(process.pid, 0)
    return "failed" if status else f"{usage.ru_maxrss / 1e6:.2f} GB, {time.perf_counter() - began:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="it is repeated up to the size")
    parser.add_argument("--megabytes", type=int, default=50)
    parser.add_argument("--model", help="without one, a BPE is learnt as well")
    parser.add_argument("--against", type=Path, help="a folder that holds another version of tuner/")
    args = parser.parse_args()
    text = args.text.read_text("utf-8")
    with tempfile.TemporaryDirectory() as folder:
        small = Path(folder, "small.txt")
        large = Path(folder, "large.txt")
        small.write_text(text[:10_000], "utf-8")
        large.write_text(text * round(args.megabytes * 1e6 / args.text.stat().st_size), "utf-8")
        for source in filter(None, [ROOT, args.against]):
            for train in (small, large):
                size = train.stat().st_size / 1e6
                print(f"{source}, {size:.0f} MB: {measure(train, small, args.model, source)}", flush=True)


if __name__ == "__main__":
    main()
