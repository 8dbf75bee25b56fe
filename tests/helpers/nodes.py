"""Nodes of a Ray cluster, for scripts that run in a network of loopback alone."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

_links = tempfile.TemporaryDirectory(dir="/tmp")
Path(_links.name, "python").symlink_to(sys.prefix)  # `ray start` fails if Python's path has a space
_python = Path(_links.name, "python", Path(sys.executable).relative_to(sys.prefix))
RAY = [_python, Path(sys.executable).with_name("ray")]


def start(options, hidden=None, **variables):
    """The node finds an empty folder in place of `hidden`."""
    words = [*RAY, "start", "--block", "--num-cpus=1", "--node-ip-address=127.0.0.1", *options]
    if hidden:
        words = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs none {hidden} && exec "$@"', "sh", *words]
    environment = os.environ | variables | {"PYTHONUNBUFFERED": "1"}
    node = psutil.Popen(words, env=environment, stdout=subprocess.PIPE, text=True)
    assert any("--block" in line for line in node.stdout)
    return node


def kill(node):
    for process in [*node.children(recursive=True), node] if node.poll() is None else []:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
