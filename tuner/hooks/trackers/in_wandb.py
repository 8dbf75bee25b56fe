"""Hook `wandb.init`."""

from __future__ import annotations

import contextlib
import hashlib
import os
import uuid
from typing import Any

from .. import program
from . import owner
from .closing import open_runs


def hook_init(wandb: Any) -> None:
    program.wrap(wandb, "init", _init)


def setting(options: dict[str, Any], name: str) -> Any:
    """Return one of the `settings` among the arguments of `wandb.init`."""
    settings = options.get("settings")
    return settings.get(name) if isinstance(settings, dict) else getattr(settings, name, None)


def _init(init: Any, *arguments: Any, **options: Any) -> Any:
    options = owner.by_name(init, arguments, options)
    brief = owner.current()
    if brief is None:
        return init(**options)
    if owner.makes_no_runs(brief):
        return init(**options | {"mode": "disabled"})
    options.pop("resume_from", None)  # which would rewind the user's run
    os.environ.pop("WANDB_RESUME_FROM", None)
    asked = options.get("id") or setting(options, "run_id") or os.environ.get("WANDB_RUN_ID")
    if asked or options.get("resume") or setting(options, "resume") or os.environ.get("WANDB_RESUME"):
        options["resume"] = "allow"  # `must` would find no run, and `auto` another trial's
    options |= {"id": _own_id(brief, asked or uuid.uuid4().hex), "name": brief.trial, "group": brief.search}
    run = init(**options)
    with contextlib.suppress(Exception):
        open_runs.add(run.id, lambda has_failed: run.finish(exit_code=int(has_failed)))
    return run


def _own_id(brief: program.Brief, asked: str) -> str:
    """Return the id of this trial's run that stands for the one asked for. All its processes get the same."""
    prefix = _digest(f"{brief.began} {brief.run_folder} {brief.trial}")
    return asked if asked.startswith(prefix) else prefix + _digest(asked)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
