"""The training function of both searches. Its early order is noisy, so that trials are paused and promoted."""

import os
import random
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from ray import tune

EPOCHS = 8


def train(config: dict[str, Any]) -> None:
    x = config["x"]
    with open(Path(config["notes"], "started"), "a") as file:
        print(x, os.getpid(), file=file)
    if config["leaves_a_child"]:
        subprocess.Popen(["sleep", "600"])
    saved = tune.get_checkpoint()
    done = int(Path(saved.path, "state").read_text().split()[1]) if saved else 0
    luck = random.Random(x)
    early, late = luck.gauss(0, 0.3), luck.gauss(0, 0.2)
    for epoch in range(done + 1, EPOCHS + 1):
        time.sleep(0.1)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state").write_text(f"{x} {epoch}")
            wer = 5 + x + late + (2 + early) / epoch
            tune.report({"wer": wer, "counted": epoch}, checkpoint=tune.Checkpoint.from_directory(folder))
