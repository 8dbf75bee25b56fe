"""Run one of our own modules in a child process."""

import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any


def start_module(module: str, *arguments: object, env: Mapping[str, str], **options: Any) -> subprocess.Popen[Any]:
    """Start `python -m module`, which imports from where this process does, whatever its working folder holds.

    Args:
        env: Variables to add to this process's own.
        options: Further arguments of `Popen`.
    """
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    words = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    return subprocess.Popen(words, env={**os.environ, "PYTHONPATH": paths, **env}, **options)
