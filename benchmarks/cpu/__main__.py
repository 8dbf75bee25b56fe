"""Make the user's own run, then a default search of it, and compare the CPU time of all their processes."""

import argparse
import contextlib
import json
import os
import tempfile
import time
from pathlib import Path

from benchmarks.cpu import material
from benchmarks.cpu.cases import CASES, EPOCHS, TUNER
from benchmarks.cpu.meter import cpu_seconds

_SECONDS = (10, 120)
_TRAIN_ROWS_PER_DEV_ROW = 20


def write_material(folder: Path, seconds: float) -> int:
    """Write the model, and as much text as takes that many seconds to train on. Return the number of updates."""
    material.write_model(folder / "model")
    updates_per_epoch = max(1, round(seconds / EPOCHS / material.seconds_per_update(folder / "model")))
    rows = updates_per_epoch * material.BATCH_SIZE
    material.write_text(folder / "data/train.jsonl", rows)
    material.write_text(folder / "data/test.jsonl", max(material.BATCH_SIZE, rows // _TRAIN_ROWS_PER_DEV_ROW))
    return updates_per_epoch * EPOCHS


def measure(name: str, folder: Path, seconds: float, has_past_run: bool) -> None:
    updates = write_material(folder, seconds)
    case = CASES[name](folder)
    logs = folder / "runs"
    logs.mkdir()
    own = sum(cpu_seconds(case.own_run, folder, logs / "own.log").values())
    print(f"{name}, {updates} updates: the own run takes {own:.1f} CPU seconds", flush=True)
    if init := case.write_space(has_past_run):
        spent = sum(cpu_seconds(init, folder, logs / "init.log").values())
        print(f"  tuner init, counted apart: {spent:.1f} s", flush=True)

    began = time.monotonic()
    by_kind = cpu_seconds([*TUNER, "run", "space.yaml"], folder, logs / "search.log")
    elapsed = time.monotonic() - began  # what Ray uses while it waits grows with it
    total = sum(by_kind.values())
    summary = json.loads((folder / "runs/space/summary.json").read_text())
    trainings = summary["trainings"]["total"]
    print(f"  the search: {total:.1f} s, for {trainings:.2f} trainings with {len(summary['pilots'])} pilots")
    print(f"  it lasted {elapsed:.0f} s, under a load of {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")
    for kind, spent in sorted(by_kind.items(), key=lambda item: -item[1]):
        print(f"    {spent:7.1f} s  {kind}")
    print(f"  {total / (trainings * own):.2f} times its trainings; {total / own:.2f} own runs", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpu", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; all by default")
    parser.add_argument(
        "--seconds", type=float, action="append", help=f"that the own run's updates take; {_SECONDS} by default"
    )
    parser.add_argument("--past-run", action="store_true", help="give the search the own run as a past run")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep all files and logs in this new folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}. Choose from {', '.join(CASES)}.")
    if arguments.keep and arguments.keep.exists():
        parser.error(f"{arguments.keep} exists. Give a new folder.")
    with contextlib.nullcontext(arguments.keep) if arguments.keep else tempfile.TemporaryDirectory() as root:
        for seconds in arguments.seconds or _SECONDS:
            for name in arguments.cases or CASES:
                folder = Path(root, f"{name}-{seconds:g}").absolute()
                folder.mkdir(parents=True)
                measure(name, folder, seconds, arguments.past_run)


if __name__ == "__main__":
    main()
