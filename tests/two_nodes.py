"""Run by a test, in a network of loopback alone: two Ray nodes, a search on them, and the second one's death."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

START = [Path(sys.executable).with_name("ray"), "start", "--block", "--num-cpus=1", "--node-ip-address=127.0.0.1"]
RUN = [sys.executable, "-m", "tuner", "run", "project/s.yaml"]
ADDRESS = "127.0.0.1:6390"


def start(words, **variables):
    node = psutil.Popen(
        words, env=os.environ | variables | {"PYTHONUNBUFFERED": "1"}, stdout=subprocess.PIPE, text=True
    )
    assert any("--block" in line for line in node.stdout)
    return node


def kill(node):
    for process in [*node.children(recursive=True), node] if node.poll() is None else []:
        if process.is_running():
            process.kill()


with tempfile.TemporaryDirectory(dir="/tmp") as temp:
    Path(temp, "python").symlink_to(sys.prefix)  # `ray start` fails if Python's path has a space
    ray = [Path(temp, "python", Path(sys.executable).relative_to(sys.prefix)), *START]
    nodes = [start([*ray, "--head", "--port=6390", "--include-dashboard=false", f"--temp-dir={temp}"])]
    try:
        # The second node has an empty folder in place of the project.
        hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none project && exec "$@"', "sh"]
        nodes.append(start([*hidden, *ray, f"--address={ADDRESS}"], SECOND_NODE="1"))
        with open("refusal", "w") as file:
            assert subprocess.run([*RUN, "--address", ADDRESS, "--out", "project/out"], stderr=file).returncode == 2
        search = subprocess.Popen([*RUN, "--out", "out"], env=os.environ | {"RAY_ADDRESS": ADDRESS})
        while not Path("signal").exists() and search.poll() is None:
            time.sleep(0.1)
        kill(nodes[1])
        sys.exit(search.wait(200))
    finally:
        for node in nodes:
            kill(node)
