"""Look after the runs that a program makes in W&B or MLflow.

Each is named after its trial and grouped by the search, and is closed with its data when the trial is stopped.
No trial writes into a run that is not its own. A pilot or a check makes no run at all.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import inspect
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from .. import session
from . import program

SEARCH_TAG = "tuner.search"
TRIAL_TAG = "tuner.trial"
PARENT_TAG = "mlflow.parentRunId"
_NAME_TAG = "mlflow.runName"
_DEFAULT_EXPERIMENT = "0"
_IDS_JOURNAL = "wandb_runs"
_HOLD_LOCKS = ("wandb.sdk.", "mlflow.tracking.", "mlflow.store.")  # the modules that must not be entered twice
_OWN_HANDLER_SECONDS = 3  # of the five that a stopped program has


def _is_a_side_run() -> bool:
    brief = program.brief()
    return brief.is_a_check or brief.pilot_share < 1 or brief.trial.startswith("pilot")


def _by_name(function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(inspect.signature(function).parameters, arguments)) | options


# Closing


class _OpenRuns:
    """The runs of this process. SIGTERM would end it without the trackers' exit handlers, so it closes them first."""

    def __init__(self) -> None:
        self.closers: dict[str, Callable[[], None]] = {}
        self._has_had_sigterm = False
        self._pid: int | None = None

    def add(self, run_id: str, close: Callable[[], None]) -> None:
        if self._pid != os.getpid():  # a forked process has its parent's
            self._pid = os.getpid()
            self.closers.clear()
        self.closers[run_id] = close
        handler = signal.getsignal(signal.SIGTERM)
        is_ours = isinstance(handler, functools.partial) and handler.func == self._on_sigterm
        if threading.current_thread() is threading.main_thread() and not is_ours:
            signal.signal(signal.SIGTERM, functools.partial(self._on_sigterm, handler))

    def is_stopping(self) -> bool:
        # By name, since a program that imports tuner has a second copy of the class.
        return self._has_had_sigterm or type(sys.exc_info()[1]).__name__ == session.TrialStopped.__name__

    def _on_sigterm(self, earlier_handler: Any, number: int, frame: FrameType | None) -> None:
        is_first = not self._has_had_sigterm
        self._has_had_sigterm = True
        if earlier_handler == signal.SIG_DFL:
            _outside_the_trackers(frame, self._close_and_die)
            return
        if is_first:  # the program ends in its own way, and may log until then
            atexit.register(self._close)
            timer = threading.Timer(_OWN_HANDLER_SECONDS, self._close)
            timer.daemon = True
            timer.start()
        if callable(earlier_handler):
            earlier_handler(number, frame)

    def _close(self) -> None:
        while self.closers and self._pid == os.getpid():
            with contextlib.suppress(Exception):
                self.closers.popitem()[1]()

    def _close_and_die(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a launcher passes it on a second time
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # torch would raise here, as its loaders' workers die
        self._close()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTERM)


def _outside_the_trackers(frame: FrameType | None, act: Callable[[], None]) -> None:
    """Act now, or as soon as the tracker's call that a signal has interrupted returns, since that may hold a lock."""
    outermost = None
    while frame:
        if frame.f_globals.get("__name__", "").startswith(_HOLD_LOCKS):
            outermost = frame
        frame = frame.f_back

    def on_event(current: FrameType, event: str, _: Any) -> None:
        if current is outermost and event == "return":
            act()

    if outermost is None:
        act()
    else:
        sys.setprofile(on_event)


_open_runs = _OpenRuns()


# W&B


def hook_wandb(wandb: Any) -> None:
    program.wrap(wandb, "init", _init_wandb)


def _init_wandb(init: Any, *arguments: Any, **options: Any) -> Any:
    options = _by_name(init, arguments, options)
    if _is_a_side_run():
        return init(**options | {"mode": "disabled"})
    brief = program.brief()
    options |= {"name": brief.trial, "group": brief.search}
    options.pop("resume_from", None)  # which would rewind the user's run
    os.environ.pop("WANDB_RESUME_FROM", None)
    if asked := options.get("id") or wandb_setting(options, "run_id") or os.environ.get("WANDB_RUN_ID"):
        options["id"] = _own_id(asked)
    if options.get("resume") or wandb_setting(options, "resume") or os.environ.get("WANDB_RESUME"):
        options["resume"] = "allow"  # `must` would find no run, and `auto` another trial's
    run = init(**options)
    with contextlib.suppress(Exception):
        program.append(_IDS_JOURNAL, run.id)
        _open_runs.add(run.id, run.finish)
    return run


def wandb_setting(options: dict[str, Any], name: str) -> Any:
    """Return one of the `settings` among the arguments of `wandb.init`."""
    settings = options.get("settings")
    return settings.get(name) if isinstance(settings, dict) else getattr(settings, name, None)


def _own_id(asked: str) -> str:
    """Return the id of this attempt's run that stands for the one asked for. All its processes get the same."""
    journal = program.journal(_IDS_JOURNAL)
    if journal.exists() and f'"{asked}"' in journal.read_text():
        return asked
    return hashlib.sha256(f"{journal} {asked}".encode()).hexdigest()[:16]


# MLflow


def hook_mlflow_client(module: Any) -> None:
    """Hook the client, through which both `mlflow.start_run` and Lightning's logger go."""
    if not _is_a_side_run():
        program.wrap(module.MlflowClient, "create_run", _create_run)
        program.wrap(module.MlflowClient, "set_terminated", _set_terminated)


def _create_run(create: Any, *arguments: Any, **options: Any) -> Any:
    options = _by_name(create, arguments, options)
    client = options.pop("self")
    brief = program.brief()
    tags = options["tags"] = {**(options.get("tags") or {}), SEARCH_TAG: brief.search, TRIAL_TAG: brief.trial}
    if tags.get(PARENT_TAG) not in _open_runs.closers:  # a run within the trial's, as of a fold, keeps its name
        options["run_name"] = tags[_NAME_TAG] = brief.trial
    run = create(client, **options)
    _open_runs.add(run.info.run_id, functools.partial(client.set_terminated, run.info.run_id))
    return run


def _set_terminated(terminate: Any, *arguments: Any, **options: Any) -> Any:
    options = _by_name(terminate, arguments, options)
    if _open_runs.is_stopping():  # which is neither a failure nor the end of the training
        options["status"] = "KILLED"
    result = terminate(options.pop("self"), **options)
    _open_runs.closers.pop(options["run_id"], None)
    return result


def hook_mlflow_start(fluent: Any) -> None:
    """Start a new run where the program, or `MLFLOW_RUN_ID`, names one that is not this trial's."""

    def is_the_trials(run_id: str) -> bool:
        if _is_a_side_run():
            return _ScratchStore.holds(run_id)
        tags = fluent.get_run(run_id).data.tags
        return (tags.get(SEARCH_TAG), tags.get(TRIAL_TAG)) == (program.brief().search, program.brief().trial)

    def start_run(start: Any, *arguments: Any, **options: Any) -> Any:
        options = _by_name(start, arguments, options)
        inherited = os.environ.pop("MLFLOW_RUN_ID", None)
        asked = options.get("run_id") or inherited
        options["run_id"] = asked if asked and is_the_trials(asked) else None
        return start(**options)

    program.wrap(fluent, "start_run", start_run)


def hook_mlflow_store(module: Any) -> None:
    """Give a side run a store to throw away, since MLflow has no mode in which it is off."""

    def get_store(get: Any, *arguments: Any, **options: Any) -> Any:
        return _ScratchStore(get(_ScratchStore.folder().as_uri()), get(*arguments, **options))

    if _is_a_side_run():
        os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
        program.wrap(module, "_get_store", get_store)


class _ScratchStore:
    """A tracking store that keeps new runs and models in a temporary folder. The user's can still be read."""

    def __init__(self, scratch: Any, real: Any) -> None:
        self._scratch = scratch
        self._real = real

    @staticmethod
    def folder() -> Any:
        return program.journal("mlruns")

    @classmethod
    def holds(cls, name: Any) -> bool:
        """Whether this is the id of one of its runs or models."""
        experiment = cls.folder() / _DEFAULT_EXPERIMENT
        is_an_id = isinstance(name, str) and name.replace("-", "").isalnum() and len(name) in range(32, 40)
        return is_an_id and ((experiment / name).is_dir() or (experiment / "models" / name).is_dir())

    def __getattr__(self, name: str) -> Any:
        real = getattr(self._real, name)

        def call(*arguments: Any, **options: Any) -> Any:
            if name in ("create_run", "create_logged_model"):
                options = _by_name(real, arguments, options) | {"experiment_id": _DEFAULT_EXPERIMENT}
                return getattr(self._scratch, name)(**options)
            if any(map(self.holds, [*arguments, *options.values()])):
                return getattr(self._scratch, name)(*arguments, **options)
            return real(*arguments, **options)

        return call if callable(real) else real
