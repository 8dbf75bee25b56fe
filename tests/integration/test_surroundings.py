"""A search outlives its terminal, a suspension and an odd temp folder, and notices a worker that never starts."""

import contextlib
import os
import pty
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.helpers.processes import RUN, WAITS, wait_until_training
from tests.helpers.searches import events_of, summary_of, write_project
from tuner.record.folder import RunFolder


def send(number, processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):  # some of Ray's are short-lived
            process.send_signal(number)


@pytest.mark.slow
def test_a_search_outlives_its_terminal_and_a_suspension(tmp_path):
    write_project(tmp_path, WAITS, asha=False, search={"trials": 2, "trial_timeout": 6, "concurrency": 1})
    terminal, its_end = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), its_end)
    driver = psutil.Popen(RUN, cwd=tmp_path, start_new_session=True, **streams)
    os.close(its_end)
    wait_until_training(tmp_path, driver)
    os.close(terminal)
    os.killpg(driver.pid, signal.SIGHUP)
    family = [driver, *driver.children(recursive=True)]
    send(signal.SIGSTOP, family)
    time.sleep(8)
    send(signal.SIGCONT, family)
    time.sleep(0.5)
    (tmp_path / "go on").touch()
    assert driver.wait(120) == 0
    run = tmp_path / "runs/s"
    assert [trial["state"] for trial in summary_of(run)["trials"]] == ["completed"] * 2
    events = events_of(run)
    assert "lost" not in {event["event"] for event in events}
    assert RunFolder.read(run).record.seconds < events[-1]["time"] - events[0]["time"] - 5


def test_a_search_outlives_its_reader_in_an_odd_temp_folder(tmp_path):
    write_project(tmp_path, "def train(config): tuner.report(wer=1)", search={"trials": 2})
    odd = f"/tmp/é '{os.getpid()}"
    os.mkdir(odd)
    try:
        with subprocess.Popen(RUN, cwd=tmp_path, env=os.environ | {"TMPDIR": odd}, stdout=subprocess.PIPE) as driver:
            driver.stdout.readline()
            driver.stdout.close()
    finally:
        shutil.rmtree(odd)
    assert driver.returncode == 0
    assert summary_of(tmp_path / "runs/s")["best"]["value"] == 1


@pytest.mark.slow
def test_a_worker_that_never_starts_ends_the_search_and_blames_no_trial(tmp_path):
    hangs_in_a_worker = "if 'TUNER_IMPORTING' not in os.environ: time.sleep(600)\ndef train(config): pass"
    write_project(tmp_path, hangs_in_a_worker, search={"concurrency": 1})
    limits = "e._SLOW_START_SECONDS = 3; e._MOST_START_SECONDS = 5"
    impatient = f"import tuner.cli, tuner.runtime.driver.engine as e; {limits}; tuner.cli.main()"
    done = subprocess.run([sys.executable, "-c", impatient, *RUN[3:]], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "is still starting" in done.stdout
    assert "has not started" in done.stderr
    assert [event["event"] for event in events_of(tmp_path / "runs/s")] == ["open", "start"]
