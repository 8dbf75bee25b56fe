"""The addresses that a search prints for Ray's dashboard and metrics show its trials."""

import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

from tests.helpers.processes import WAITS, wait_for, wait_until_training
from tests.helpers.searches import write_project


def test_the_printed_addresses_show_a_running_trial(tmp_path):
    write_project(tmp_path, WAITS, search={"trials": 1})
    words = [sys.executable, "-m", "tuner", "run", "s.yaml"]
    environment = os.environ | {"RAY_metrics_report_interval_ms": "1000"}
    with (tmp_path / "out").open("w") as out:
        driver = subprocess.Popen(words, cwd=tmp_path, env=environment, stdout=out)
    try:
        wait_until_training(tmp_path, driver)
        printed = (tmp_path / "out").read_text()
        token = Path(re.search(r"its token: cat (.+)\)", printed)[1]).read_text().strip()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.addheaders = [("Authorization", f"Bearer {token}")]
        metrics = re.search(r"Prometheus metrics: (\S+)", printed)[1]
        wait_for(lambda: re.search(rb'ray_tuner_trial_epoch\{.*trial="0".*\} 1\.0', opener.open(metrics).read()))
        top, node, name = re.search(r"Trials in it: (\S+)/#\S+nodeId=(\w+)&fileName=(\S+)", printed).groups()
        listed = f"{top}/api/v0/logs/file?node_id={node}&filename={name}"
        wait_for(lambda: b"trial 0 | epoch 1 | wer 1 | running" in opener.open(listed).read())
    finally:
        (tmp_path / "go on").touch()
        code = driver.wait(120)
    assert code == 0
