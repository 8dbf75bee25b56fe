"""The function behind `run/`, a search that was stopped in its last trial."""

import os
import tempfile
import time
from pathlib import Path

import tuner


def train(config):
    level, saved = config["level"], tuner.last_checkpoint()
    if level == 9:
        os._exit(1)
    with tempfile.TemporaryDirectory() as folder:
        for epoch in range(int((saved / "epoch").read_text()) + 1 if saved else 1, 5):
            if (level, epoch) == (0.9, 3) and "HANG" in os.environ:
                time.sleep(600)
            Path(folder, "epoch").write_text(str(epoch))
            tuner.report(wer=level * (20 + 40 / epoch), learning_rate=1e-3, checkpoint=folder)
