"""Hook MLflow's client, its `start_run` and its store."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import program
from . import owner
from .closing import open_runs

SEARCH_TAG = "tuner.search"
TRIAL_TAG = "tuner.trial"
PARENT_TAG = "mlflow.parentRunId"
_NAME_TAG = "mlflow.runName"
_DEFAULT_EXPERIMENT = "0"


def hook_client(module: Any) -> None:
    """Hook the client, through which both `mlflow.start_run` and Lightning's logger go."""
    program.wrap(module.MlflowClient, "create_run", _create_run)
    program.wrap(module.MlflowClient, "set_terminated", _set_terminated)


def _create_run(create: Any, *arguments: Any, **options: Any) -> Any:
    brief = owner.current()
    if brief is None or owner.makes_no_runs(brief):
        return create(*arguments, **options)
    options = owner.by_name(create, arguments, options)
    client = options.pop("self")
    tags = options["tags"] = {**(options.get("tags") or {}), SEARCH_TAG: brief.search, TRIAL_TAG: brief.trial}
    if tags.get(PARENT_TAG) not in open_runs.closers:  # a run within the trial's, as of a fold, keeps its name
        options["run_name"] = tags[_NAME_TAG] = brief.trial
    run = create(client, **options)
    run_id = run.info.run_id
    open_runs.add(run_id, lambda has_failed: client.set_terminated(run_id, "FAILED" if has_failed else "FINISHED"))
    return run


def _set_terminated(terminate: Any, *arguments: Any, **options: Any) -> Any:
    options = owner.by_name(terminate, arguments, options)
    if open_runs.is_stopping():  # which is neither a failure nor the end of the training
        options["status"] = "KILLED"
    result = terminate(options.pop("self"), **options)
    open_runs.closers.pop(options["run_id"], None)
    return result


def hook_start(fluent: Any) -> None:
    """Start a new run where the trial, or `MLFLOW_RUN_ID`, names one that is not its own."""

    def is_its_own(brief: program.Brief, run_id: str) -> bool:
        if owner.makes_no_runs(brief):
            return _is_in_scratch(brief, run_id)
        tags = fluent.get_run(run_id).data.tags
        return (tags.get(SEARCH_TAG), tags.get(TRIAL_TAG)) == (brief.search, brief.trial)

    def start_run(start: Any, *arguments: Any, **options: Any) -> Any:
        options = owner.by_name(start, arguments, options)
        if brief := owner.current():
            inherited = os.environ.pop("MLFLOW_RUN_ID", None)
            asked = options.get("run_id") or inherited
            options["run_id"] = asked if asked and is_its_own(brief, asked) else None
        return start(**options)

    program.wrap(fluent, "start_run", start_run)


def hook_store(module: Any) -> None:
    """Give a side run a store to throw away, since MLflow has no mode in which it is off."""

    def get_store(get: Any, *arguments: Any, **options: Any) -> Any:
        brief = owner.current()
        if brief is None or not owner.makes_no_runs(brief):
            return get(*arguments, **options)
        os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
        return _ScratchStore(brief, get(_scratch_folder(brief).as_uri()), functools.partial(get, *arguments, **options))

    program.wrap(module, "_get_store", get_store)


def _scratch_folder(brief: program.Brief) -> Path:
    return Path(brief.scratch, "mlruns")


def _is_in_scratch(brief: program.Brief, name: Any) -> bool:
    """Whether this is the id of a run or a model that a side run has made."""
    if not (isinstance(name, str) and re.fullmatch(r"(m-)?[0-9a-f]{32}", name)):
        return False
    experiment = _scratch_folder(brief) / _DEFAULT_EXPERIMENT
    return (experiment / name).is_dir() or (experiment / "models" / name).is_dir()


class _ScratchStore:
    """A tracking store that keeps new runs and models in a temporary folder. The user's can still be read."""

    def __init__(self, brief: program.Brief, scratch: Any, open_real: Callable[[], Any]) -> None:
        self._brief = brief
        self._scratch = scratch
        self._open_real = open_real  # which makes a database where there is none

    def __getattr__(self, name: str) -> Any:
        in_scratch = getattr(self._scratch, name, None)
        if not callable(in_scratch):
            return getattr(self._open_real(), name)

        def call(*arguments: Any, **options: Any) -> Any:
            if name in ("create_run", "create_logged_model"):
                options = owner.by_name(in_scratch, arguments, options)
                return in_scratch(**options | {"experiment_id": _DEFAULT_EXPERIMENT})
            if any(_is_in_scratch(self._brief, one) for one in (*arguments, *options.values())):
                return in_scratch(*arguments, **options)
            return getattr(self._open_real(), name)(*arguments, **options)

        return call
