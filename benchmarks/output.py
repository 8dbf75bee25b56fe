"""How long a program takes to print 100 MB as a trial, against the same program printing to a file."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import tuner

_EPOCHS = 10
# It does nothing but print, a line a write, so this is the worst case. It times itself, without Ray's start.
_PROGRAM = """
import sys, time
began = time.perf_counter()
size = 0
for epoch in range(1, {epochs} + 1):
    while size < epoch * {size} / {epochs}:
        line = f"2026-01-01 10:00:00 INFO step {{size}} | loss={{1 / (size + 1):.6f}} lr=1e-4 grad_norm=0.5 tokens=4096"
        print(line)
        size += len(line) + 1
    print(f"epoch {{epoch}} valid_loss={{2 / epoch:.4f}} valid_wer={{50 / epoch:.4f}}")
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - began, file=file)
"""
_READINGS = {
    "metric: wer": {"metric": "wer"},
    "metric: valid_loss, with a loss on every line": {"metric": "valid_loss"},
    "output.pattern": {"metric": "wer", "output": {"pattern": r"valid_wer=([\d.]+)"}},
}


def take_seconds(folder: Path) -> float:
    """The file is removed, so that a program which did not reach its end cannot pass for the one before."""
    seconds = float((folder / "seconds").read_text())
    (folder / "seconds").unlink()
    return seconds


def seconds_alone(folder: Path) -> float:
    with (folder / "plain.log").open("wb") as log:
        subprocess.run([sys.executable, "-u", "program.py", "seconds"], cwd=folder, stdout=log, check=True)
    return take_seconds(folder)


def seconds_as_trial(folder: Path, keys: dict[str, object]) -> float:
    space = {"command": "python program.py seconds", "max_epochs": _EPOCHS, "space": {"x": {"choices": [1]}}}
    (folder / "space.yaml").write_text(json.dumps(space | keys))
    with tempfile.TemporaryDirectory() as out:
        result = tuner.run(folder / "space.yaml", out=out, dashboard=False, quiet=True)
    if result.epochs_trained != _EPOCHS or result.best is None or result.best.epoch != _EPOCHS:
        raise RuntimeError(f"the program was misread: {result.trials}")
    return take_seconds(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    seconds: dict[str, list[float]] = {name: [] for name in ("to a file", *_READINGS)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "program.py").write_text(_PROGRAM.format(epochs=_EPOCHS, size=options.megabytes * 10**6))
        for _ in range(options.repeats):  # by turns, so that all meet the same machine
            seconds["to a file"].append(seconds_alone(folder))
            for reading, keys in _READINGS.items():
                seconds[reading].append(seconds_as_trial(folder, keys))
    for reading, times in seconds.items():
        print(f"{reading}: median {statistics.median(times):.2f} s, from {min(times):.2f} to {max(times):.2f}")


if __name__ == "__main__":
    main()
