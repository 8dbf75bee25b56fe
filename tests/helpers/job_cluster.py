"""Run by a test, in a network of loopback alone: two jobs on a head, to which a node with a GPU comes when asked.

Only that node sees `data/`. No GPU is there: Ray is told of one, by a number that no machine has.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.helpers.nodes import RAY, kill, start

ADDRESS = "127.0.0.1:6390"


def submit(trials, *flags):
    run = [sys.executable, "-m", "tuner", "run", "s.yaml", "--out", Path("out").absolute(), "--no-dashboard"]
    job = [*RAY, "job", "submit", "--address", "http://127.0.0.1:8290", "--working-dir", "project"]
    job += ["--runtime-env-json", '{"env_vars": {"HF_TOKEN": "hf_0123456789"}}']
    return subprocess.Popen([*job, "--", *run, "--trials", trials, *flags], stdout=subprocess.PIPE, text=True)


with tempfile.TemporaryDirectory(dir="/tmp") as temp:
    os.environ["PYTHONUNBUFFERED"] = "1"
    nodes = [start(["--head", "--port=6390", "--dashboard-port=8290", f"--temp-dir={temp}"], hidden="data")]
    try:
        for line in (first := submit("1")).stdout:
            print(line, end="")
            if "waiting for its autoscaler" in line:
                ports = ["--dashboard-agent-listen-port=0"]
                nodes.append(start([f"--address={ADDRESS}", "--num-gpus=1", *ports], CUDA_VISIBLE_DEVICES="99"))
        with open("project/train.tsv", "a") as file:
            file.write("ab\tb a\n")
        print(submit("2").communicate()[0])
        print((second := submit("2", "--accept-changes")).communicate()[0])
        sys.exit(first.wait() or second.returncode)
    finally:
        for node in nodes:
            kill(node)
