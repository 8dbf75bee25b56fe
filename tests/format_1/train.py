"""The function behind `run/`, a search that was stopped in its last trial."""

import math
import os
import tempfile
import time
from pathlib import Path

import tuner


def train(config):
    rate, saved = config["learning_rate"], tuner.last_checkpoint()
    if rate == 0.5:
        raise MemoryError("too large")
    with tempfile.TemporaryDirectory() as folder:
        for epoch in range(int((saved / "epoch").read_text()) + 1 if saved else 1, 5):
            if (rate, epoch) == (4e-3, 3) and "HANG" in os.environ:
                time.sleep(600)
            Path(folder, "epoch").write_text(str(epoch))
            wer = math.nan if rate == 1 else 40 - 4000 * rate + 10 / epoch + config["seed"] / 10
            tuner.report(wer=wer, learning_rate=rate, checkpoint=folder)
