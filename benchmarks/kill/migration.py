"""A kill while a run folder of format 1 is being taken over."""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tuner.record.folder import RunFolder

_FIXTURE = Path(__file__).parents[2] / "tests/format_1"


def losses_in_migration(draw: random.Random) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(shutil.copytree(_FIXTURE, name, dirs_exist_ok=True))
        run = folder / "run"
        before = [(trial.state, trial.epochs) for trial in RunFolder.read(run).record.trials if trial.has_ended]
        checkpoints = set(run.glob("checkpoints/*/*"))
        (run / ".lock").unlink(missing_ok=True)
        words = [sys.executable, "-m", "tuner", "run", "space.yaml", "--out", "run", "--no-dashboard"]
        with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL) as driver:
            while not (run / ".lock").exists() and driver.poll() is None:
                time.sleep(0.0005)
            time.sleep(draw.uniform(0, 0.02))  # about as long as it takes
            driver.kill()
        after = [(trial.state, trial.epochs) for trial in RunFolder.read(run).record.trials if trial.has_ended]
        return {
            "finished trials lost": sum(row not in after for row in before),
            "checkpoints lost": sum(not file.exists() for file in checkpoints),
        }
