"""Run by a test, in a network of loopback alone: two Ray nodes, a search on them, and the second one's death."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.helpers.nodes import kill, start

RUN = [sys.executable, "-m", "tuner", "run", "project/s.yaml"]
ADDRESS = "127.0.0.1:6390"

with tempfile.TemporaryDirectory(dir="/tmp") as temp:
    nodes = [start(["--head", "--port=6390", "--include-dashboard=false", f"--temp-dir={temp}"])]
    try:
        nodes.append(start([f"--address={ADDRESS}"], hidden="project", SECOND_NODE="1"))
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
