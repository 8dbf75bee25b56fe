"""The function behind `run/`, a search with a budget of trainings and an adaptive confirmation."""

import tempfile
from pathlib import Path

import tuner


def train(config):
    with tempfile.TemporaryDirectory() as folder:
        for epoch in range(1, 5):
            Path(folder, "epoch").write_text(str(epoch))
            wer = config["level"] * (20 + 40 / epoch) + config["seed"] / 10
            tuner.report(wer=wer, learning_rate=1e-3, checkpoint=folder)
