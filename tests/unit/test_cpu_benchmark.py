import sys

import pytest

from benchmarks.cpu.meter import cpu_seconds

# The grandchild outlives both its parent and the command, so nobody's `getrusage` has its time.
ORPHAN = """
import os, time

if os.fork() == 0:
    if os.fork() == 0:
        os.setsid()
        while time.process_time() < 0.5:
            pass
        time.sleep(0.5)
    os._exit(0)
"""


def test_the_meter_counts_a_process_that_nobody_waits_for(tmp_path):
    seconds = cpu_seconds([sys.executable, "-c", ORPHAN], tmp_path, tmp_path / "log")
    assert sum(seconds.values()) >= 0.45


def test_the_meter_gives_no_figure_for_a_command_that_fails(tmp_path):
    with pytest.raises(RuntimeError, match="status 1:\nno data"):
        cpu_seconds([sys.executable, "-c", "exit('no data')"], tmp_path, tmp_path / "log")
