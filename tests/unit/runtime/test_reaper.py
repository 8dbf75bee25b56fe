"""The reaper ends what a killed process had started."""

import subprocess
import sys

import psutil

from tuner.runtime import reaper

# The grandchild comes after the reaper has seen its parent. Neither has the marker.
FORKS_TWICE = """
import os, sys, time
from tuner.runtime import reaper

with reaper.watching([], grace=1, owns_children=True):
    if os.fork() == 0:
        time.sleep(2)
        if os.fork() == 0:
            time.sleep(3)
            print(os.getppid(), os.getpid(), flush=True)
    time.sleep(120)
"""


def test_forked_descendants_end_with_a_killed_process():
    with subprocess.Popen([sys.executable, "-c", FORKS_TWICE], stdout=subprocess.PIPE) as owner:
        descendants = [psutil.Process(int(pid)) for pid in owner.stdout.readline().split()]
        owner.kill()
        try:
            assert owner.communicate(timeout=60)[0] == b""  # the pipe closes only when both have ended
        finally:
            reaper.end(descendants)
    assert len(descendants) == 2
