"""Kill a search at random moments, resume it each time, and count what was lost, repeated or left running."""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil

from tuner.record.folder import RunFolder

EPOCHS = 4
EXIT_CODES = {None: 0, signal.SIGKILL: -9, signal.SIGINT: 130, signal.SIGTERM: 143}
FUNCTION = """
import subprocess, tempfile, time
from pathlib import Path
import tuner

def train(config):
    with open("started", "a") as file:
        print(config["x"], file=file)
    subprocess.Popen(["sleep", "600"])
    saved = tuner.last_checkpoint()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        for epoch in range(int((saved / "epoch").read_text()) + 1 if saved else 1, config["max_epochs"] + 1):
            time.sleep(0.1)
            Path(folder, "epoch").write_text(str(epoch))
            tuner.report(wer=config["x"] + 1 / epoch, counted=epoch, checkpoint=folder)
"""


def strays(marker: str, seen: set[psutil.Process]) -> int:
    """Processes of the search that are still there ten seconds after it."""
    deadline = time.monotonic() + 10
    while True:
        alive = [
            p for p in psutil.process_iter(["environ", "status"]) if p in seen or marker in (p.info["environ"] or {})
        ]
        count = sum(process.info["status"] != psutil.STATUS_ZOMBIE for process in alive)
        if not count or time.monotonic() > deadline:
            return count
        time.sleep(0.2)


def torture(folder: Path, signals: list[int], seed: int, early_share: float = 0.25) -> dict[str, int]:
    """Most signals come while trials run, and `early_share` of them while the search is starting."""
    draw = random.Random(seed)
    marker = f"KILL_{uuid.uuid4().hex}"
    out = folder / "out"
    space = {
        "train": "f.py:train",
        "metric": "wer",
        "max_epochs": EPOCHS,
        "space": {"x": {"type": "float", "low": 0, "high": 1}},
    }
    (folder / "f.py").write_text(FUNCTION)
    (folder / "s.yaml").write_text(json.dumps(space))
    (started := folder / "started").touch()
    finished: dict[float, tuple[str, int, int]] = {}  # by x: its state, its epochs and how often it had started
    counts = dict.fromkeys(("stray processes", "wrong exit codes"), 0)
    trials = 0
    for number in [*signals, None]:
        words = ["-m", "tuner", "run", "s.yaml", "--out", "out", "--trials", str(10**4 if number else trials + 2)]
        process = psutil.Popen(
            [sys.executable, *words],
            cwd=folder,
            env=os.environ | {marker: "1"},
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        seen = set()
        if number:
            size = started.stat().st_size
            is_early = draw.random() < early_share
            while not is_early and started.stat().st_size == size and process.poll() is None:
                time.sleep(0.05)
            time.sleep(draw.uniform(1, 6) if is_early else draw.uniform(0.2, 2.5))
            seen = set(process.children(recursive=True))
            # Ctrl-C and a scheduler's SIGTERM reach Ray's processes too. kill -9 leaves them behind.
            (os.kill if number == signal.SIGKILL else os.killpg)(process.pid, number)
        if process.wait() != EXIT_CODES[number]:
            counts["wrong exit codes"] += 1
        counts["stray processes"] += strays(marker, seen)
        now = RunFolder.read(out).record.trials if (out / "run.json").exists() else []
        starts = list(map(float, started.read_text().split()))
        trials = len(now)
        states = {t.params["x"]: (t.state, t.epochs, starts.count(t.params["x"])) for t in now if t.has_ended}
        finished = states | finished
    return counts | {
        "finished trials": len(finished),
        "lost": sum(states.get(x, ())[:2] != facts[:2] for x, facts in finished.items()),
        "repeated": sum(x in states and states[x][2] != facts[2] for x, facts in finished.items()),
        "miscounted epochs": sum(r["counted"] != n for t in now for n, r in enumerate(t.reports, 1)),
        "failed or unfinished": sum(t.state not in ("completed", "pruned") for t in now),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(torture(Path(folder), [signal.SIGKILL] * args.kills, args.seed))


if __name__ == "__main__":
    main()
