"""These are shared by the tests of processes."""

import os
import subprocess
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


def run_two_ranks(words, cwd, timeout, variables_of):
    """Run a command as both ranks of a group, each with its `variables_of`, and give their exit codes."""
    environments = [os.environ | {"WORLD_SIZE": "2", "RANK": rank} | variables_of(rank) for rank in "01"]
    processes = [subprocess.Popen(words, cwd=cwd, env=environment) for environment in environments]
    try:
        return [process.wait(timeout) for process in processes]
    finally:
        for process in processes:
            process.kill()
