"""Decide where an operation on a file goes, by whose file it is and whose call, and list what is read."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any, NoReturn

from ... import session
from .. import program
from .overlay import Overlay, is_within

USES_JOURNAL = "uses"
_MOST_USES = 20_000  # that one process lists
_SYSTEM = ("/dev", "/etc", "/proc", "/run", "/sys", "/usr")
_CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "XDG_CACHE_HOME", "TRITON_CACHE_DIR")
# What these packages write is meant to be shared.
_SHARERS = {"filelock", "wandb", "mlflow", "comet_ml", "clearml", "aim", "neptune", "swanlab", "trackio", "optuna"}
_SHARERS |= {"sqlalchemy"}  # through which some of them write
_TEMPORARY = ("tmp", "pymp-", "torchinductor")  # how such a folder's name begins
_SAVERS = {"save_pretrained", "save_checkpoint"}
_PYTHON = os.path.dirname(os.__file__)
_TUNER = os.path.dirname(os.path.abspath(session.__file__))
_HUB_FILE = re.compile(r"/models--([^/]+)/snapshots/([0-9a-f]{40})/")

hub_commits: dict[str, str] = {}
"""The commit of each model that this process has read from the Hub's cache."""
earlier_outputs: list[str] = []
"""The folders in which the user's own runs leave their checkpoints."""
view: Overlay
_state = threading.local()
_listed: set[tuple[str, str]] = set()
has_an_optimizer = False


def begin() -> None:
    global view
    brief = program.brief()
    view = Overlay(brief.project, str(session.trial_dir()), brief.began, shares_new_files=not brief.is_a_probe)
    for asked, own in brief.outputs.items():
        replace_output(asked, own)
    program.journal(USES_JOURNAL).open("a").close()
    tempfile.gettempdir()  # which tries a file the first time


def is_unhooked() -> bool:
    return getattr(_state, "is_unhooked", False)


@contextlib.contextmanager
def unhooked(is_on: bool = True) -> Iterator[None]:
    """Let this thread see the disk as it is, or with False, as the program does."""
    before = is_unhooked()
    _state.is_unhooked = is_on
    try:
        yield
    finally:
        _state.is_unhooked = before


# Which paths, and whose calls


def _is_library(path: str) -> bool:
    is_installed = "/site-packages/" in path or "/dist-packages/" in path
    return is_installed or path.startswith((_PYTHON + os.sep, _TUNER + os.sep, "<frozen"))


def _is_left_alone(path: str) -> bool:
    """Whether a path belongs to the search, the system, a cache or a temporary folder."""
    if is_within(path, view.trial_dir) or os.sep + session.DRAFT_PREFIX in path:
        return True
    if view.output_around(path):
        return False
    folders = [*_shared_folders(), *(os.environ[name] for name in _CACHE_VARIABLES if os.environ.get(name))]
    for parent, prefixes in ((os.path.expanduser("~"), (".",)), (tempfile.gettempdir(), _TEMPORARY)):
        top = path[len(parent) :].strip(os.sep).partition(os.sep)[0]
        if is_within(path, parent) and top.startswith(prefixes):
            folders.append(os.path.join(parent, top))
    is_in_the_project = is_within(path, view.project)  # which may itself lie in one of them
    return any(is_within(path, one) and not (is_in_the_project and is_within(view.project, one)) for one in folders)


@functools.cache
def _shared_folders() -> list[str]:
    brief = program.brief()
    of_the_search = [brief.run_folder, brief.scratch, str(program.journal(USES_JOURNAL).parent)]
    return [os.path.realpath(folder) for folder in (*_SYSTEM, *of_the_search, sys.prefix, sys.base_prefix)]


def in_view(path: Any, dir_fd: int | None = None, follows: bool = True) -> str | None:
    """Return the path as the overlay names it, or None if the overlay has nothing to do with it."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        return None
    name = os.fsdecode(path)
    if not name or "\0" in name or _is_library(name):
        return None
    if dir_fd is not None:
        name = os.path.join(os.path.realpath(f"/proc/self/fd/{dir_fd}"), name)
    if _is_left_alone(os.path.abspath(name)):  # before it is resolved, as a cache is often a link
        return None
    name = view.resolve(name if os.path.isabs(name) else os.path.join(os.getcwd(), name), follows)
    return None if _is_library(name) or _is_left_alone(name) else name


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _libraries_calling() -> Iterator[str]:
    """Yield the installed packages that stand between this call and the user's own code."""
    for frame in _frames():
        file = frame.f_code.co_filename
        if not _is_library(file):
            return
        if "-packages/" in file and not file.startswith(_TUNER):
            yield frame.f_globals.get("__name__", "").partition(".")[0]


def _is_a_sharers_call() -> bool:
    """Whether a tracker makes this call itself, and does not merely wrap the library that does.

    A probe shares nothing, as it must leave no file.
    """
    return next(_libraries_calling(), None) in _SHARERS and not program.brief().is_a_probe


def may_redirect() -> bool:
    return not (program.writes_freely() or _is_a_sharers_call())


def is_saving_a_model() -> bool:
    return any(frame.f_code.co_name in _SAVERS for frame in _frames())


def list_use(kind: str, path: str) -> None:
    """Tell the worker of a `file` that is read, a `pattern` that is looked for, or an `output`."""
    if (kind, path) in _listed or len(_listed) >= _MOST_USES:
        return
    if kind == "pattern" and view.output_around(path):  # where a program looks for its last checkpoint
        return
    _listed.add((kind, path))
    if not _is_a_sharers_call():
        program.append(USES_JOURNAL, [kind, path])


def list_pattern(pattern: str) -> None:
    name = in_view(pattern)
    if name and not any(_libraries_calling()):
        list_use("pattern", name)


# Where an operation goes


def to_read(path: Any, dir_fd: int | None = None, follows: bool = True) -> Any:
    name = in_view(path, dir_fd, follows)
    return path if name is None else _as_given(path, _find(name))


def _as_given(path: Any, target: str) -> Any:
    """Keep the program's own spelling where it means the same, since a file object shows it."""
    return path if target == os.path.abspath(os.fsdecode(path)) else target


def _find(name: str) -> str:
    return name if program.writes_freely() else view.find(name)


def to_open(path: Any, mode: str, dir_fd: int | None = None, may_link: bool = False) -> Any:
    """Return the path to open in this mode, which is one of `open`'s, or `save` for a file of tensors."""
    name = in_view(path, dir_fd)
    if isinstance(path, (str, os.PathLike)) and (of_the_hub := _HUB_FILE.search(os.fsdecode(path))):
        hub_commits[of_the_hub[1].replace("--", "/")] = of_the_hub[2]
    if name is None:
        return path
    target = _find(name)
    is_a_file = os.path.isfile(target)
    keeps_content = not ("w" in mode or mode == "save")
    if keeps_content and target == name and is_a_file and view.is_users(name) and not mode.startswith(("a", "x")):
        list_use("file", name)
    is_special = os.path.exists(target) and not is_a_file
    if is_special or not re.search("[wax+]", mode):
        return _as_given(path, target)
    if program.writes_freely() or (mode != "save" and _is_a_sharers_call()):
        return path
    if keeps_content:
        target = view.for_update(name)
    else:
        is_model = is_saving_a_model() or (mode == "save" and has_an_optimizer)  # sooner, tensors are a cache
        target = view.for_writing(name, is_model, may_link)
    if "r" not in mode:
        note_change(name, path)
    return _as_given(path, target)


def note_change(name: str, path: Any) -> None:
    """List a file as the program's output, and tell the user if it is one of theirs."""
    list_use("output", name)
    if os.path.isfile(name) and view.is_users(name) and ("changed", "") not in _listed:
        _listed.add(("changed", ""))
        session.note(
            "moved output",
            f"The program changes {os.fsdecode(path)}. A trial does so in its own folder, and yours stay as they are.",
        )


def is_the_programs_own_listing() -> bool:
    """Whether the user's code lists a folder, itself or by `os.walk` or `Path.iterdir`."""
    for frame in _frames():
        file = frame.f_code.co_filename
        if not _is_library(file):
            return True
        if not file.startswith(_TUNER) and frame.f_code.co_name not in ("iterdir", "walk", "_walk"):
            return False
    return False


def to_change(path: Any, dir_fd: int | None) -> str | None:
    """Return the overlay's name for an entry that is made, moved or removed, or None if it has no say in that."""
    name = in_view(path, dir_fd, follows=False)
    if name is None and dir_fd is None and os.path.realpath(os.fsdecode(path)) == view.trial_dir:
        name = view.trial_dir
    return name if name and may_redirect() else None


# For the trainers' hooks


def replace_output(asked: Any, own: Any) -> None:
    """Let a folder of the trial's stand for one of the program's output folders, in all its processes from now on."""
    with unhooked():
        folder = os.path.realpath(os.path.expanduser(asked))
        earlier_outputs.append(folder)
        if not is_within(folder, view.trial_dir):
            view.add_output(folder, os.fspath(own))


def refuse_checkpoint(path: Any) -> NoReturn:
    program.refuse(
        f"it resumes from {os.fspath(path)}, whose own learning rate and schedule would replace each trial's. "
        "Move that away, or to start from its weights, load them as the model and resume nothing"
    )


def own_checkpoint(path: Any) -> str | None:
    """Return where a checkpoint lies that the program wants to resume from, if this trial has saved it.

    One in the program's output folder is of an earlier run, and is passed over. Any other may be meant as the model to
    start from, so the search cannot go on.
    """
    with unhooked():
        found = os.path.realpath(to_read(os.path.expanduser(path)))
        if is_within(found, view.trial_dir) or is_within(found, os.path.realpath(program.brief().scratch)):
            return found
        is_an_output = view.output_around(found) or any(is_within(found, folder) for folder in earlier_outputs)
    if not (is_an_output and program.is_on_one_machine()):
        refuse_checkpoint(path)
    session.note("not resumed", f"The program would resume from {os.fspath(path)}. A trial starts afresh instead.")
    return None
