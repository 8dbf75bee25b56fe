"""The reaper ends what a killed process had started."""

import subprocess
import sys
from pathlib import Path

import psutil

from tests.helpers.processes import wait_for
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


WORKER = """
import os, subprocess, sys, time
from tuner.runtime import reaper

with reaper.watching([], grace=30, owns_children=True) as marker:
    os.environ[marker] = "1"
    program = subprocess.Popen([sys.executable, "-c", *sys.argv[1:]], stdout=subprocess.PIPE, start_new_session=True)
    print(program.stdout.readline().decode(), end="", flush=True)
    time.sleep(120)
"""
# Like W&B, it closes its run through a service in another session. Like MLflow, it prints as it does so.
PROGRAM_WITH_A_RUN = """
import subprocess, sys, time
from pathlib import Path
from tuner.hooks.trackers.closing import open_runs

service = subprocess.Popen(["sleep", "120"], start_new_session=True)

def close(has_failed):
    print("View run at", flush=True)
    time.sleep(0.5)
    Path(sys.argv[1]).write_text("closed" if service.poll() is None else "its service had gone")

open_runs.add("run", close)
print(service.pid, flush=True)
time.sleep(120)
"""


def test_the_program_of_a_killed_worker_closes_its_run_before_its_service_ends(tmp_path):
    run = tmp_path / "run"
    with subprocess.Popen([sys.executable, "-c", WORKER, PROGRAM_WITH_A_RUN, run], stdout=subprocess.PIPE) as worker:
        service = psutil.Process(int(worker.stdout.readline()))
        worker.kill()
    wait_for(lambda: not reaper._is_alive(service))
    assert run.read_text() == "closed"


WORKER_WITH_A_BRIEF = """
import tempfile, time
from pathlib import Path
from tuner.hooks.program import Brief
from tuner.runtime import reaper
from tuner.runtime.command.invocation import Invocation
from tuner.runtime.command.process import Process
from tuner.runtime.environment import short_temp_root

scratch = tempfile.mkdtemp(dir=short_temp_root())
with reaper.watching([scratch], grace=1):
    process = Process(Invocation([], {}, Path(scratch), None, Brief(".", ".", scratch, began=0)))
    process.brief_file.touch()
    print(scratch, process.brief_file, flush=True)
    time.sleep(120)
"""


def test_a_killed_worker_leaves_no_brief_in_the_temp_folder():
    with subprocess.Popen([sys.executable, "-c", WORKER_WITH_A_BRIEF], stdout=subprocess.PIPE, text=True) as worker:
        scratch, brief = map(Path, worker.stdout.readline().split())
        assert brief.exists()
        worker.kill()
    wait_for(lambda: not scratch.exists())
    assert not brief.exists()
