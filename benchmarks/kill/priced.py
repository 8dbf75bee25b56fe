"""A made-up training with pilots, whose loss is a bowl over the log of the rate. A seed always gives the same run."""

import math
import os
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import tuner

EPOCHS = 4
ROWS = 1600
OWN_RATE = 1e-4


def loss_of(config: dict[str, Any], epoch: int) -> float:
    floor = 2 if config["rows"] == ROWS else 3
    luck = random.Random(f"{config['seed']} {config['lr']} {config['rows']}").gauss(0, config["noise"])
    return floor + 0.3 * math.log10(config["lr"] / config["best"]) ** 2 + luck + 0.1 * (EPOCHS - epoch)


def train(config: dict[str, Any]) -> None:
    with open("started", "a") as file:
        print(config["lr"], os.getpid(), file=file)
    saved = tuner.last_checkpoint()
    done = int(Path(saved, "epoch").read_text()) if saved else 0
    for epoch in range(done + 1, config["max_epochs"] + 1):
        # Pilots that take over a second and 3/8 of a whole run are cut short, which no unbroken search would show.
        time.sleep(0.08 if config["rows"] < ROWS else 0.5)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "epoch").write_text(str(epoch))
            tuner.report(loss=loss_of(config, epoch), checkpoint=folder)
