"""These are shared by the tests of processes."""

import sys
import time

WAITS = """
    def train(config):
        for epoch in range(4):
            tuner.report(wer=1)
            Path("training").touch()
            while not Path("go on").exists():
                time.sleep(0.05)
"""
RUN = [sys.executable, "-m", "tuner", "run", "s.yaml", "--no-dashboard"]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def wait_until_training(folder, driver):
    while not (folder / "training").exists():
        assert driver.poll() is None
        time.sleep(0.05)
