"""The trial to which a new run belongs."""

from __future__ import annotations

import inspect
import os
from typing import Any

from .. import program

of_function: program.Brief | None = None
"""What a worker sets while it runs a training function, which has no brief on disk."""


def current() -> program.Brief | None:
    """Return the brief of the running trial. There is none while a worker imports a function's file."""
    if program.BRIEF_VARIABLE in os.environ:
        return program.brief()
    return of_function


def makes_no_runs(brief: program.Brief) -> bool:
    """Whether it is a pilot or a check. Only its name shows a pilot that `pilot.scale` has shrunk."""
    return not brief.trial.startswith("trial")


def by_name(function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    """Return all the arguments of a call as keywords."""
    return dict(zip(inspect.signature(function).parameters, arguments)) | options
