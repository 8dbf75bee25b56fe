"""The addresses that a search prints for Ray's dashboard and metrics show its trials."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from tests.helpers.processes import WAITS, wait_for, wait_until_training
from tests.helpers.searches import write_project


def text_at(address, token):
    """What the address serves, or nothing while the part of Ray behind it is still starting."""
    request = urllib.request.Request(address, headers={"Authorization": f"Bearer {token}"})
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read().decode()
    except OSError:
        return ""


@pytest.fixture
def agents_port_taken():
    """Any other Ray on the machine holds the port that Ray's dashboard agent has by default."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # then one does
            stack.enter_context(socket.create_server(("127.0.0.1", 52365)))
        yield


def test_the_printed_addresses_show_a_running_trial_beside_another_ray(tmp_path, agents_port_taken):
    write_project(tmp_path, WAITS, search={"trials": 1})
    words = [sys.executable, "-m", "tuner", "run", "s.yaml"]
    environment = os.environ | {"RAY_metrics_report_interval_ms": "1000"}
    with (tmp_path / "out").open("w") as out:
        driver = subprocess.Popen(words, cwd=tmp_path, env=environment, stdout=out)
    try:
        wait_until_training(tmp_path, driver)
        printed = (tmp_path / "out").read_text()
        token = Path(re.search(r"its token: cat (.+)\)", printed)[1]).read_text().strip()
        metrics = re.search(r"Prometheus metrics: (\S+)", printed)[1]
        wait_for(lambda: re.search(r'ray_tuner_trial_epoch\{.*trial="0".*\} 1\.0', text_at(metrics, token)))
        top, node, name = re.search(r"Trials in it: (\S+)/#\S+nodeId=(\w+)&fileName=(\S+)", printed).groups()
        listed = f"{top}/api/v0/logs/file?node_id={node}&filename={name}"
        wait_for(lambda: "trial 0 | epoch 1 | wer 1 | running" in text_at(listed, token))
    finally:
        (tmp_path / "go on").touch()
        code = driver.wait(120)
    assert code == 0
