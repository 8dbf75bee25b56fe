"""Keep a folder among Ray's logs, since the Ray dashboard shows any file there."""

from pathlib import Path

from tuner.runtime import ray_private

NAME = "tuner"


def folder() -> Path:
    """Create the folder and return it. The dashboard shows it under Logs, for this node."""
    path = ray_private.logs_folder() / NAME
    path.mkdir(exist_ok=True)
    return path
