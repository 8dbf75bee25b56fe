"""How long the `whisper` template takes to reach the final dev WER of Seq2SeqTrainer's own search.

One after the other, each side has all the cores, and the same clips, batches, epochs and ranges.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tuner.record.folder import RUN_FILE, RunFolder
from tuner.space import dotted, yaml_io
from tuner.space.document import Document

TEMPLATE = Path(__file__).parents[2] / "search_spaces/whisper.yaml"


class Point(NamedTuple):
    seconds: float
    """Since the command was given."""
    wer: float


def peer(space: Path) -> tuple[list[Point], float]:
    began = time.time()
    output = subprocess.check_output([sys.executable, "-m", "benchmarks.speech.peer", space], text=True)
    rows = [json.loads(line) for line in output.splitlines() if line.startswith('{"time"')]
    return [Point(row["time"] - began, row["wer"]) for row in rows], time.time() - began


def ours(space: Path, goal: float, limit: float, overrides: list[str]) -> list[Point]:
    """Until it reaches the goal, or has had this many seconds."""
    out = Path(tempfile.mkdtemp(dir=space.parent))
    words = [sys.executable, "-m", "tuner", "run", space, "--out", out, "--trials", "1000"]
    points: list[Point] = []
    began = time.time()
    with subprocess.Popen([*words, *(f"--set={item}" for item in overrides)], stdout=subprocess.DEVNULL) as process:
        while time.time() - began < limit and not first_to_reach(goal, points):
            if process.poll() is not None:
                sys.exit("The search ended by itself")
            time.sleep(2)
            trials = RunFolder.read(out).record.trials if (out / RUN_FILE).exists() else []
            reports = (pair for trial in trials for pair in zip(trial.times, trial.reports, strict=True))
            points = sorted(Point(when - began, report["wer"]) for when, report in reports)
        process.terminate()
    return points


def first_to_reach(goal: float, points: list[Point]) -> Point | None:
    return next((point for point in points if point.wer <= goal + 1e-9), None)


def show(name: str, points: list[Point]) -> None:
    print(f"{name}:", ", ".join(f"{point.wer:.1f} at {point.seconds:.0f} s" for point in points), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("dev", type=Path)
    parser.add_argument("--language", default="it")
    parser.add_argument("--clips", type=int, help="to train on")
    parser.add_argument("--dev-clips", type=int)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--trials", type=int, default=8, help="of the peer")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--windows", nargs="+", choices=["short", "30s"], default=["short", "30s"], help="ours")
    args = parser.parse_args()
    data = {"train": str(args.train.absolute()), "dev": str(args.dev.absolute())}
    changes = {
        "config.data": data | {"train_limit": args.clips, "dev_limit": args.dev_clips},
        "config.language": args.language,
        "config.batch_size": args.batch,
        "max_epochs": args.epochs,
        "search": {"trials": args.trials, "seed": args.seed},
        "confirm": None,
    }
    with tempfile.TemporaryDirectory() as folder:
        space = Path(folder, "space.yaml")
        space.write_text(yaml_io.dump(dotted.overlay(Document.read(TEMPLATE).data, changes)))
        theirs, whole = peer(space)
        best = min(theirs, key=lambda point: point.wer)
        show("peer", theirs)
        print(f"Its best, {best.wer:.1f}, came after {best.seconds:.0f} s of {whole:.0f} s", flush=True)
        for window in args.windows:
            points = ours(space, best.wer, whole, [f"config.short_window={window == 'short'}"])
            show(f"tuner, {window} window", points)
            if reached := first_to_reach(best.wer, points):
                shares = f"{reached.seconds / whole:.2f} of the peer's search, {reached.seconds / best.seconds:.2f}"
                print(f"It got there in {reached.seconds:.0f} s: {shares} of the time to its best", flush=True)
            else:
                print(f"It did not get there in {whole:.0f} s", flush=True)


if __name__ == "__main__":
    main()
