"""Show one search, or several side by side, for `tuner status`."""

import dataclasses
import os
import sys
from pathlib import Path

from tuner.errors import InputError
from tuner.files import strict_json
from tuner.lock import is_locked
from tuner.record.folder import RUN_FILE, RunFolder
from tuner.views.comparison import Row
from tuner.views.status import Status
from tuner.views.terminal import Terminal


def show_status(paths: list[Path], as_json: bool) -> None:
    runs = [run for path in paths for run in _runs_in(path) or [path]]
    if len(paths) == 1 and runs == paths:
        _show_one(runs[0], as_json)
        return
    rows = [_row(run) for run in {run.resolve(): run for run in runs}.values()]
    if as_json:
        sys.stdout.write(strict_json([dataclasses.asdict(row) for row in rows]))
    else:
        Terminal().compare(rows)


def _is_a_run(path: Path) -> bool:
    return os.path.isfile(path / RUN_FILE)


def _runs_in(path: Path) -> list[Path]:
    """Return the run folders directly inside a folder that is none itself."""
    return [] if _is_a_run(path) else sorted(filter(_is_a_run, path.glob("*")))


def _show_one(path: Path, as_json: bool) -> None:
    run = RunFolder.read(path)
    status = Status.of(run, is_locked(path))
    if as_json:
        sys.stdout.write(strict_json(status.as_json()))
    else:
        Terminal().status(run, status)


def _row(path: Path) -> Row:
    """Describe a search. One that is damaged, or a colleague's own, must not hide the others."""
    try:
        run = RunFolder.read(path)
        return Row.of(run, Status.of(run, is_locked(path)))
    except (InputError, OSError) as error:
        if not _is_a_run(path):
            raise
        return Row.unreadable(path, str(error))
