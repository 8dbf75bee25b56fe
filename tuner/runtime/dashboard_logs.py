"""Our folder among Ray's logs. The Ray dashboard shows any file in it."""

from pathlib import Path

from tuner.runtime import ray_private

NAME = "tuner"


def folder() -> Path:
    """It appears under Logs, for this node."""
    path = ray_private.logs_folder() / NAME
    path.mkdir(exist_ok=True)
    return path
